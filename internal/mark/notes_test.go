package mark_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/spec"
)

const fence = "```"

// Guests carry these version 1 blocks for as long as they live. Never edit
// them: a change that fails here has lost track of someone's disks.
var version1 = map[mark.Role]string{
	mark.RoleGuest: `version: 1
installation: "home"
role: "guest"
kind: "VM"
name: "db-1"
vmid: 120
uuid: "b3247ab1-1fe6-428e-965b-08a1b64a8746"
boot: {"image":"debian","file":"debian-1.qcow2","digest":"sha256:aa","since":"2026-03-01T03:00:00Z"}
media: {"ide2":{"image":"tools","file":"tools.iso"}}
home: "pve1"
managed: "@pool cores net0(bridge,model)"
volumes: [{"name":"pgdata","slot":"scsi1","id":"data:vm-120-disk-1","movedFrom":"fast","boots":true}]
blocked: [{"digest":"sha256:bb","at":"2026-03-01T03:00:00Z","halts":true}]
failure: {"reason":"RolledBack","message":"no answer","at":"2026-03-01T03:00:00Z","digest":"sha256:bb","down":true}
operations: 3
served: "2026-03-01T03:00:00Z"
operation: {"type":"replace","phase":"undo","started":"2026-03-01T03:00:00Z","running":true,"haState":"started","protected":true,"slot":"scsi0","old":{"volume":"data:vm-120-disk-0","options":"discard=on"},"new":{"volume":"data:vm-120-disk-2"},"staging":9001,"inbox":"unused255"}`,
	mark.RoleStaging: `version: 1
installation: "home"
role: "staging"
kind: "VM"
name: "db-1"
vmid: 120
previous: {"volume":"data:vm-9001-disk-0","since":"2026-03-01T03:00:00Z","discarded":true}
staged: {"origin":{"image":"debian","file":"debian-2.qcow2"},"source":{"volume":"local:import/debian-2.qcow2","stamp":"1"},"storage":"data"}`,
	mark.RoleParking: `version: 1
installation: "home"
role: "parking"
kind: "VM"
name: "db-1"
vmid: 120
recreation: {"phase":"build","guest":{"version":1,"installation":"home","role":"guest","kind":"VM","name":"db-1","vmid":120,"operation":{"type":"recreate","phase":"forward","started":"2026-03-01T03:00:00Z"}},"config":{"cores":"2"},"parked":[{"key":"scsi1","volume":"data:vm-120-disk-1","at":"scsi0","stays":true}]}`,
	mark.RoleHolder: `version: 1
installation: "home"
role: "holder"
kind: "VM"
name: "db-1"
vmid: 120
held: {"volume":"data:vm-8000-disk-0","sizeBytes":1024,"from":{"kind":"VM","name":"db-0"}}`,
}

func block(lines string) string { return fence + "pve-operator\n" + lines + "\n" + fence }

func header(role mark.Role) *mark.Mark {
	return &mark.Mark{Version: 1, Installation: "home", Role: role, Kind: spec.KindVM, Name: "db-1", VMID: 120}
}

func TestVersion1BlocksAlwaysOpen(t *testing.T) {
	at := time.Date(2026, 3, 1, 3, 0, 0, 0, time.UTC)
	for role, fill := range map[mark.Role]func(*mark.Mark){
		mark.RoleGuest: func(m *mark.Mark) {
			m.UUID, m.Home, m.Operations, m.Served = "b3247ab1-1fe6-428e-965b-08a1b64a8746", "pve1", 3, at
			m.Boot = &mark.Origin{Image: "debian", File: "debian-1.qcow2", Digest: "sha256:aa", Since: at}
			m.Media = map[string]mark.Origin{"ide2": {Image: "tools", File: "tools.iso"}}
			m.Managed = mark.Managed{mark.ManagedPool: nil, "cores": nil, "net0": {"bridge", "model"}}
			m.Volumes = []mark.Volume{{Name: "pgdata", Slot: "scsi1", ID: "data:vm-120-disk-1", MovedFrom: "fast", Boots: true}}
			m.Blocked = []mark.Block{{Digest: "sha256:bb", At: at, Halts: true}}
			m.Failure = &mark.Failure{Reason: status.RolledBack, Message: "no answer", At: at, Digest: "sha256:bb", Down: true}
			m.Operation = &mark.Operation{
				Type: mark.Replace, Phase: mark.Undo, Started: at, Running: true, HAState: "started", Protected: true, Slot: "scsi0",
				Old: mark.Boot{Volume: "data:vm-120-disk-0", Options: "discard=on"}, New: mark.Boot{Volume: "data:vm-120-disk-2"},
				Staging: 9001, Inbox: "unused255",
			}
		},
		mark.RoleStaging: func(m *mark.Mark) {
			m.Previous = &mark.Previous{Boot: mark.Boot{Volume: "data:vm-9001-disk-0"}, Since: at, Discarded: true}
			m.Staged = &mark.Staged{
				Origin: mark.Origin{Image: "debian", File: "debian-2.qcow2"}, Storage: "data",
				Source: mark.Source{Volume: "local:import/debian-2.qcow2", Stamp: "1"},
			}
		},
		mark.RoleParking: func(m *mark.Mark) {
			m.Recreation = &mark.Recreation{
				Phase: mark.Build, Guest: header(mark.RoleGuest), Config: map[string]string{"cores": "2"},
				Parked: []mark.Parked{{Key: "scsi1", Volume: "data:vm-120-disk-1", At: "scsi0", Stays: true}},
			}
			m.Recreation.Guest.Operation = &mark.Operation{Type: mark.Recreate, Phase: mark.Forward, Started: at}
		},
		mark.RoleHolder: func(m *mark.Mark) {
			m.Held = &mark.Held{Volume: "data:vm-8000-disk-0", SizeBytes: 1024, From: spec.Ref{Kind: spec.KindVM, Name: "db-0"}}
		},
	} {
		want := header(role)
		fill(want)
		notes := "Ask the DBA first.\n\n" + block(version1[role])
		// The web UI and editors add line ends of their own, and text below ours.
		for _, saved := range []string{notes, notes + "\n", strings.ReplaceAll(notes, "\n", " \r\n"), notes + "\nAnd the CFO."} {
			text, got, err := mark.Split(saved)
			if diff := cmp.Diff(want, got); diff != "" || err != nil || !strings.HasPrefix(text, "Ask the DBA first.") || strings.Contains(text, fence) {
				t.Errorf("%s: text %q, error %v (-want +got):\n%s", role, text, err, diff)
			}
		}
	}
}

// hostileText is made of what could open, close or pass for our block.
var hostileText = rapid.Map(rapid.SliceOf(rapid.OneOf(
	rapid.SampledFrom([]string{
		"\n", "\r\n", "\r", " ", "\t", "\v", "\f", "\u00a0", "\u0085", "\u2028", "\u3000", `\`, fence, fence + "pve-operator", block(version1[mark.RoleHolder]),
	}),
	rapid.StringN(0, 5, -1),
)), func(parts []string) string { return strings.Join(parts, "") })

func TestNoTextForgesOrBreaksABlock(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := hostileText.Draw(t, "text")
		var want *mark.Mark
		if rapid.Bool().Draw(t, "marked") {
			want = header(mark.RoleGuest)
			want.Boot = &mark.Origin{File: hostileText.Draw(t, "file")}
		}
		gotText, got, err := mark.Split(mark.Join(text, want))
		if diff := cmp.Diff(want, got); diff != "" || err != nil || gotText != strings.TrimRight(text, " \t\r\n") {
			t.Fatalf("text %q, error %v (-want +got):\n%s", gotText, err, diff)
		}
	})
}

func TestDamagedBlockIsAnErrorAndKeepsTheText(t *testing.T) {
	guest := version1[mark.RoleGuest]
	damaged := map[string]string{
		"not closed":      fence + "pve-operator\n" + guest,
		"twice":           block(guest) + "\n" + block(guest),
		"empty":           block(""),
		"line cut short":  block(guest[:len(guest)-5]),
		"prose inside":    block(guest + "\nplease do not reboot"),
		"wrong type":      block(strings.Replace(guest, "vmid: 120", `vmid: "120"`, 1)),
		"line twice":      block(guest + "\nvmid: 121"),
		"unknown role":    block(strings.Replace(guest, `"guest"`, `"butler"`, 1)),
		"role left empty": block(strings.Replace(guest, `"guest"`, `"holder"`, 1)),
	}
	for name, edit := range map[string][3]string{
		"unknown operation":     {guest, `"type":"replace"`, `"type":"rewind"`},
		"unknown phase":         {guest, `"phase":"undo"`, `"phase":"redo"`},
		"phase of another type": {guest, `"type":"replace"`, `"type":"create"`},
		"no start":              {guest, `"started"`, `"x"`},
		"no slot to replace":    {guest, `"slot":"scsi0"`, `"slot":""`},
		"nameless volume":       {guest, `"name":"pgdata"`, `"name":""`},
		"unknown parking phase": {version1[mark.RoleParking], `"phase":"build"`, `"phase":"built"`},
		"restored for nothing":  {version1[mark.RoleParking], `"phase":"build"`, `"phase":"restore"`},
		"parked nowhere":        {version1[mark.RoleParking], `"at":"scsi0"`, `"at":""`},
		"parked guest damaged":  {version1[mark.RoleParking], `"phase":"forward"`, `"phase":""`},
	} {
		damaged[name] = block(strings.Replace(edit[0], edit[1], edit[2], 1))
	}
	for _, field := range []string{"version", "installation", "role", "kind", "name", "vmid"} {
		damaged["no "+field] = block(strings.Replace(guest, field+":", "x"+field+":", 1))
	}
	for name, notes := range damaged {
		if text, m, err := mark.Split("Mine.\n" + notes); err == nil || m != nil || !strings.HasPrefix(text, "Mine.") {
			t.Errorf("%s: got text %q, mark %v, error %v", name, text, m, err)
		}
	}
}

func TestLaterReleases(t *testing.T) {
	if _, m, err := mark.Split(block("version: 999\nvmid: {}")); m != nil || !errors.Is(err, mark.ErrNewer) {
		t.Errorf("a newer version gives %v, %v", m, err)
	}
	if _, m, err := mark.Split(block(version1[mark.RoleGuest] + "\nadded: true")); m == nil || err != nil {
		t.Errorf("an added field gives %v, %v", m, err)
	}
}

func TestCloneSharesNothingThatChanges(t *testing.T) {
	_, original, _ := mark.Split(block(version1[mark.RoleGuest]))
	before := original.String()
	clone := original.Clone()
	clone.Media["ide2"], clone.Managed["memory"] = mark.Origin{}, nil
	clone.Volumes[0].Slot, clone.Blocked[0].Digest, clone.Operation.Phase = "", image.Digest(""), mark.Commit
	if after := original.String(); after != before {
		t.Errorf("the original changed:\n%s", cmp.Diff(before, after))
	}
}
