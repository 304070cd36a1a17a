package qemu

import (
	"encoding/json"
	"time"
)

// Agent runs a command of the guest agent, such as guest-ping. An answer that is an error is a *Refusal.
//
// A command that gets no answer in time may still run once an agent starts, so ping before any other.
func (m *Machine) Agent(limit time.Duration, command string, args map[string]any) (json.RawMessage, error) {
	return m.agent.call(limit, command, args)
}
