package api_test

import (
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/rig"
	"pve-operator/internal/status"
)

func TestCommandsThatMakeNoSenseChangeNothing(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + vm("db", withData))
		writes := r.Writes()
		type request = bus.ActionRequest
		for _, c := range []struct {
			verb    bus.Verb
			request request
			code    int
			says    string
		}{
			{bus.VerbDelete, request{}, bus.CodeInvalid, "a kind and a name"},
			{bus.VerbDelete, request{All: true}, bus.CodeInvalid, "not all"},
			{bus.VerbDelete, request{Kind: "vm", Name: "db", KeepData: true, DeleteData: true}, bus.CodeInvalid, "exclude each other"},
			{bus.VerbDelete, request{Kind: "vm", Name: "db"}, bus.CodeRefused, "--keep-data or --delete-data"},
			{bus.VerbDelete, request{Kind: "vm", Name: "dv"}, bus.CodeNotFound, "no vm dv"},
			{bus.VerbDelete, request{Kind: "container", Name: "db"}, bus.CodeNotFound, "no container db"},
			{bus.VerbDelete, request{Kind: "image", Name: "os"}, bus.CodeRefused, "in use by vm db"},
			{bus.VerbDelete, request{Kind: "volume", Name: "data:100/vm-100-disk-1.raw"}, bus.CodeNotFound, "not a detached volume"},
			{bus.VerbPause, request{Kind: "vm", Name: "db", All: true}, bus.CodeInvalid, "not both"},
			{bus.VerbRestart, request{Kind: "image", Name: "os"}, bus.CodeInvalid, "does not apply"},
			{bus.VerbRestart, request{Kind: "vm", Name: "db", Recreate: true}, bus.CodeInvalid, "does not take"},
			{bus.VerbRebuild, request{Kind: "pod", Name: "db"}, bus.CodeInvalid, "pod"},
			{bus.VerbRollback, request{Kind: "vm", Name: "db"}, bus.CodeRefused, "no previous boot disk"},
			{bus.VerbAbort, request{Kind: "vm", Name: "db"}, bus.CodeRefused, "to abort"},
		} {
			_, err := r.TryDo(c.verb, c.request)
			refusal(r, err, c.code, c.says)
		}
		_, err := rig.Call[bus.ActionReply](r, bus.VerbDelete, map[string]string{"kind": "vm", "name": "db", "keep_data": "yes"})
		refusal(r, err, bus.CodeInvalid, "keep_data")
		r.Settle()
		if len(writes()) > 0 {
			t.Errorf("wrote %q", writes())
		}
	})
}

// heldDelete returns with a delete that a lock keeps from going ahead.
func heldDelete(r *rig.Rig) (unlock func()) {
	r.AddImage("pve1", "os-1.raw", "v1")
	r.Converge(image + vm("db", withData))
	r.Mark("vm db", "scsi1", "precious")
	vmid := r.Status("vm db").VMID
	r.Must(r.Sim.SetLock(vmid, "backup"))
	r.Do(bus.VerbDelete, bus.ActionRequest{Kind: "vm", Name: "db", DeleteData: true})
	r.Await("vm db", status.Locked)
	return func() { r.Must(r.Sim.SetLock(vmid, "")) }
}

func TestAnApplyDuringADeleteComesAfterIt(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		unlock := heldDelete(r)
		r.Apply(vm("db", withData))
		r.Restart()
		unlock()
		r.Await("vm db", status.Converged)
		if len(r.Marked("precious")) > 0 || !r.Guest("vm db").Running || len(r.Sim.Guests()) != 1 {
			t.Errorf("the guests are %v", r.Sim.Guests())
		}
	})
}

func TestAnAbortCancelsADelete(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		unlock := heldDelete(r)
		writes := r.Writes()
		r.Do(bus.VerbAbort, rig.On("vm db"))
		unlock()
		time.Sleep(time.Minute)
		r.Await("vm db", status.Converged)
		if r.Marker("vm db", "scsi1") != "precious" || len(writes()) > 0 {
			t.Errorf("wrote %q", writes())
		}
	})
}

func TestReleasingEverythingLeavesGuestsThatRunWithoutUs(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + `{kind: Profile, name: small, config: {cores: 1}}
---
{kind: Disk, name: data, node: pve1, storage: data, size: 1G}
---
{kind: VM, name: db, node: pve1, profile: small, config: {description: mine, scsi0: {image: os, storage: data, size: 1G}, scsi1: {disk: data}}}
`)
		r.Mark("vm db", "scsi1", "precious")
		vmid := r.Status("vm db").VMID
		r.Do(bus.VerbPause, bus.ActionRequest{All: true})
		if reply := r.Do(bus.VerbRelease, bus.ActionRequest{All: true}); len(reply.Notes) == 0 {
			t.Error("the reply does not say that the Disk's holder remains")
		}
		r.Until("nothing is stored", func() bool { return len(r.Get("").Resources) == 0 })
		for _, guest := range r.Sim.Guests() {
			if guest.VMID == vmid && (guest.Config["description"] != "mine" || !guest.Running) {
				t.Errorf("the guest is %+v", guest)
			}
		}
		if len(r.Sim.Guests()) != 2 || len(r.Marked("precious")) != 1 {
			t.Errorf("the guests are %v", r.Sim.Guests())
		}
	})
}
