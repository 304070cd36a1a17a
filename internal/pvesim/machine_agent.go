package pvesim

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"time"

	"pve-operator/internal/qemu"
)

// agentCommandWait is how long an agent that has answered a ping may take over a command.
const agentCommandWait = 5 * time.Second

// askBootedAgent passes a command to the agent of a booted VM.
func askBootedAgent(r *request, m *qemu.Machine, command string) (any, error) {
	var args object
	switch command {
	case "exec":
		words := r.lists["command"]
		args = object{"path": words[0], "arg": words[1:], "capture-output": true}
		if r.params.has("input-data") {
			args["input-data"] = []byte(r.params["input-data"])
		}
	case "exec-status":
		args = object{"pid": r.params.integer("pid")}
	}
	var answer json.RawMessage
	var silence, err error
	r.unlocked(func() {
		if answer, silence = m.Agent(agentWait, "guest-ping", nil); silence == nil && command != "ping" {
			answer, err = m.Agent(agentCommandWait, "guest-"+command, args)
		}
	})
	switch _, refused := errors.AsType[*qemu.Refusal](err); {
	case silence != nil:
		return nil, fail("QEMU guest agent is not running")
	case refused:
		return nil, fail("Agent error: %w", err)
	case err != nil:
		return nil, fail("VM %d qga command 'guest-%s' failed - got timeout", r.vmid, command)
	case command == "exec":
		return answer, nil
	case command == "exec-status":
		return execStatusOf(answer)
	}
	return object{"result": answer}, nil
}

// execStatusOf decodes a program's output, and turns booleans into numbers.
func execStatusOf(answer json.RawMessage) (object, error) {
	var status object
	err := json.Unmarshal(answer, &status)
	for name, value := range status {
		switch value := value.(type) {
		case bool:
			status[name] = bit(value)
		case string:
			output, problem := base64.StdEncoding.DecodeString(value)
			status[name], err = string(output), cmp.Or(err, problem)
		}
	}
	return status, err
}
