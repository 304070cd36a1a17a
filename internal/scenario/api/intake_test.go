// Package api_test tries the NATS API as a client without pvectl would use it.
package api_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
	"pve-operator/internal/spec"
)

const image = "kind: Image\nname: os\nmatch: os-*.raw\n---\n"

func vm(name, config string) string {
	return fmt.Sprintf("kind: VM\nname: %s\nnode: pve1\nconfig:\n  scsi0: {image: os, storage: data, size: 1G}\n  %s\n---\n", name, config)
}

const withData = "scsi1: {storage: data, size: 2G}"

func refusal(r *rig.Rig, err error, code int, words ...string) []spec.Problem {
	r.T.Helper()
	refused, ok := errors.AsType[*api.Error](err)
	if !ok || refused.Code != code {
		r.T.Fatalf("got %v, want a refusal with code %d", err, code)
	}
	for _, word := range words {
		if !strings.Contains(refused.Message, word) {
			r.T.Errorf("%q does not say %q", refused.Message, word)
		}
	}
	return refused.Problems
}

func TestEveryMistakeIsListedAndNothingIsStored(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		_, err := r.TryApply(image+vm("sound", "cores: 1")+vm("a", "memroy: 512")+vm("b", "cores: many"), false)
		problems := refusal(r, err, api.CodeInvalid, `did you mean "memory"`)
		if len(problems) != 2 || problems[0].Line != 17 || problems[1].Field != "config.cores" {
			t.Errorf("the problems are %+v", problems)
		}
		if stored := r.Get("").Resources; len(stored) > 0 {
			t.Errorf("stored %v", stored)
		}
	})
}

func TestOneRefusedDocumentKeepsTheOthersOut(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + vm("db", withData))
		writes := r.Writes()
		_, err := r.TryApply(vm("new", "cores: 1")+vm("db", "scsi1: {storage: data, size: 1G}"), false)
		problem := refusal(r, err, api.CodeRefused, "never shrinks")[0]
		if problem.Line != 13 || problem.Field != "config.scsi1.size" {
			t.Errorf("the problem is placed at %+v", problem)
		}
		r.Settle()
		if r.Has("vm new") || len(writes()) > 0 {
			t.Errorf("wrote %q", writes())
		}
	})
}

func TestBodiesThatAreNoDocuments(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		for _, body := range []string{"", "# only a comment", "{}", "[]", "null", "\x00\xff", `{"sources": 1}`, `{"sources": [], "adpot": true}`, "kind: [VM"} {
			for _, verb := range []api.Verb{api.VerbApply, api.VerbPlan} {
				reply, err := r.Conn.Request(verb.Subject(), []byte(body), time.Minute)
				r.Must(err)
				var refused api.Error
				if json.Unmarshal(reply.Data, &refused) != nil || refused.Code != api.CodeInvalid || refused.Message == "" {
					t.Errorf("%s of %q got %s", verb, body, reply.Data)
				}
			}
		}
	})
}

func TestAPublishGetsItsVerdictAsAnEventAndBlocksNoLaterOne(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.Must(r.Conn.Publish(api.DesiredSubject, []byte(vm("bad", "memroy: 512"))))
		r.Must(r.Conn.Publish(api.DesiredSubject, []byte("\uFEFF"+strings.ReplaceAll(image+vm("good", "cores: 1"), "\n", "\r\n"))))
		if !r.Has("vm good") || r.Has("vm bad") {
			t.Fatalf("right after the publishes, there is:\n%s", r.Statuses())
		}
		r.Await("vm good", status.ImageMissing)
		r.Until("an event tells of the rejection", func() bool {
			return slices.ContainsFunc(r.Audits(), func(a api.Audit) bool { return a.Type == api.AuditRejected && a.Problems[0].Name == "bad" })
		})
	})
}

func TestAPublishWaitsForAnOrchestrator(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Crash()
		_, err := r.Conn.Request(api.DesiredSubject, []byte(image+vm("web", "cores: 1")), time.Minute)
		r.Must(err)
		r.Restart()
		r.Await("vm web", status.Converged)
	})
}

func TestStatusIsNeverReadyForAChangeThatIsNotMade(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + vm("web", "tags: t0"))
		for i := 1; i <= 20; i++ {
			tag := fmt.Sprint("t", i)
			r.Apply(vm("web", "tags: "+tag))
			time.Sleep(time.Duration(i%4) * time.Millisecond)
			if r.Status("vm web").Phase == status.Ready && r.Guest("vm web").Config["tags"] != tag {
				t.Fatalf("it is Ready without the tag %s", tag)
			}
		}
	})
}

func TestADumpAppliesBackUnchangedAndHoldsNoPassword(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + vm("web", "cipassword: correct-horse\n  ide2: {cloudinit: data}"))
		dump, err := rig.Call[api.DocumentsReply](r, api.VerbDump, struct{}{})
		r.Must(err)
		if strings.Contains(dump.YAML, "correct-horse") || len(dump.Notes) != 1 {
			t.Errorf("the dump is %+v", dump)
		}
		writes := r.Writes()
		reply, err := r.TryApply(dump.YAML, false)
		r.Must(err)
		if slices.ContainsFunc(reply.Results, func(a api.Applied) bool { return a.Result != api.Unchanged }) {
			t.Errorf("the results are %v", reply.Results)
		}
		r.RestartEmpty()
		r.Converge(dump.YAML)
		if len(writes()) > 0 {
			t.Errorf("wrote %q", writes())
		}
	})
}

func TestDocumentsAreStoredWhileProxmoxIsAway(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + vm("web", "tags: old"))
		r.Sim.StopNode("pve1")
		r.Apply(vm("web", "tags: new"))
		r.Await("vm web", status.Unreachable)
		_, err := r.TryPlan(vm("web", "tags: new"), false)
		refusal(r, err, api.CodeUnavailable, "Proxmox cannot be read")

		r.Sim.ReturnNode("pve1")
		r.Await("vm web", status.Converged)
		if tags := r.Guest("vm web").Config["tags"]; tags != "new" {
			t.Errorf("the tags are %q", tags)
		}
	})
}
