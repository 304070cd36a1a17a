package api_test

import (
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

func TestCommandsThatMakeNoSenseChangeNothing(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + vm("db", withData))
		writes := r.Writes()
		type request = api.ActionRequest
		for _, c := range []struct {
			verb    api.Verb
			request request
			code    int
			says    string
		}{
			{api.VerbDelete, request{}, api.CodeInvalid, "a kind and a name"},
			{api.VerbDelete, request{All: true}, api.CodeInvalid, "not all"},
			{api.VerbDelete, request{Kind: "vm", Name: "db", KeepData: true, DeleteData: true}, api.CodeInvalid, "exclude each other"},
			{api.VerbDelete, request{Kind: "vm", Name: "db"}, api.CodeRefused, "--keep-data or --delete-data"},
			{api.VerbDelete, request{Kind: "vm", Name: "dv"}, api.CodeNotFound, "no vm dv"},
			{api.VerbDelete, request{Kind: "container", Name: "db"}, api.CodeNotFound, "no container db"},
			{api.VerbDelete, request{Kind: "image", Name: "os"}, api.CodeRefused, "in use by vm db"},
			{api.VerbDelete, request{Kind: "volume", Name: "data:100/vm-100-disk-1.raw"}, api.CodeNotFound, "not a detached volume"},
			{api.VerbPause, request{Kind: "vm", Name: "db", All: true}, api.CodeInvalid, "not both"},
			{api.VerbRestart, request{Kind: "image", Name: "os"}, api.CodeInvalid, "does not apply"},
			{api.VerbRestart, request{Kind: "vm", Name: "db", Recreate: true}, api.CodeInvalid, "does not take"},
			{api.VerbRebuild, request{Kind: "pod", Name: "db"}, api.CodeInvalid, "pod"},
			{api.VerbRollback, request{Kind: "vm", Name: "db"}, api.CodeRefused, "no previous boot disk"},
			{api.VerbAbort, request{Kind: "vm", Name: "db"}, api.CodeRefused, "to abort"},
		} {
			_, err := r.TryDo(c.verb, c.request)
			refusal(r, err, c.code, c.says)
		}
		_, err := rig.Call[api.ActionReply](r, api.VerbDelete, map[string]string{"kind": "vm", "name": "db", "keep_data": "yes"})
		refusal(r, err, api.CodeInvalid, "keep_data")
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
	r.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "db", DeleteData: true})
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
		r.Do(api.VerbAbort, rig.On("vm db"))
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
		r.Do(api.VerbPause, api.ActionRequest{All: true})
		if reply := r.Do(api.VerbRelease, api.ActionRequest{All: true}); len(reply.Notes) == 0 {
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
