package pve_test

import (
	"slices"
	"testing"
	"time"

	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
)

func TestAnAccountIsSetUpAndLimited(t *testing.T) {
	onBothReleases(t, pvesim.Options{}, func(t *testing.T, w world) {
		ctx, admin := t.Context(), w.Client
		w.create(vm, "", nil)
		w.create(otherVM, "", nil)
		role := pve.Role{Name: "Operator", Privileges: []string{"VM.Audit"}}
		steps := []func() error{
			func() error { return admin.CreatePool(ctx, "prod", "ours") },
			func() error { return admin.CreateRole(ctx, role) },
			func() error { return admin.CreateUser(ctx, "op@pve", "ours") },
		}
		for _, step := range steps {
			check(t, step())
			wantFailure(t, step(), pve.Exists, didNothing, "already exists")
		}
		role.Privileges = []string{"VM.Audit", "VM.PowerMgmt"}
		check(t, admin.UpdateRole(ctx, role))
		roles := get(admin.Roles(ctx))(t)
		same(t, roles[slices.IndexFunc(roles, func(r pve.Role) bool { return r.Name == role.Name })], role)
		same(t, get(admin.Users(ctx))(t)[0], pve.User{ID: "op@pve", Comment: "ours", Enabled: true})

		info := pve.TokenInfo{Name: "main", Separated: true, Expires: time.Now().Add(time.Hour)}
		limited := w.ClientFor(string(get(admin.CreateToken(ctx, "op@pve", info))(t)))
		wantFailure(t, errorOf(admin.CreateToken(ctx, "op@pve", info)), pve.Exists, didNothing, "already exists")
		same(t, get(admin.Tokens(ctx, "op@pve"))(t), []pve.TokenInfo{info})

		for range 2 {
			check(t, admin.AddToPool(ctx, "prod", 100))
		}
		toToken := pve.ACL{Path: "/pool/prod", Role: "Operator", Type: pve.SubjectToken, Subject: "op@pve!main", Propagate: true}
		check(t, admin.Grant(ctx, toToken))
		same(t, get(limited.Resources(ctx))(t).Guests, nil) // its user has nothing yet
		check(t, admin.Grant(ctx, pve.ACL{Path: "/", Role: "Operator", Type: pve.SubjectUser, Subject: "op@pve", Propagate: true}))
		same(t, slices.Contains(get(admin.ACLs(ctx))(t), toToken), true)

		same(t, len(get(limited.Resources(ctx))(t).Guests), 1)
		same(t, get(limited.VMIDFree(ctx, 101))(t), false)
		wantFailure(t, errorOf(limited.Config(ctx, otherVM)), pve.Forbidden, didNothing, "VM.Audit")
		own := get(limited.Permissions(ctx))(t)
		same(t, []bool{own.Has("/vms/100", "VM.PowerMgmt"), own.Has("/pool/prod/a", "VM.Audit"), own.Has("/vms/101", "VM.Audit")}, []bool{true, true, false})

		for range 2 {
			check(t, admin.RemoveFromPool(ctx, "prod", 100))
		}
		same(t, get(limited.PermissionsOn(ctx, "/vms/100"))(t).Has("/vms/100", "VM.Audit"), false)
		time.Sleep(2 * time.Hour)
		wantFailure(t, errorOf(limited.Version(ctx)), pve.Unauthorized, didNothing, "expired")
		check(t, admin.DeleteToken(ctx, "op@pve", "main"))
		wantFailure(t, admin.DeleteToken(ctx, "op@pve", "main"), pve.NotFound, didNothing, "no such token")
	})
}

func TestHAOnGroupsAndOnRules(t *testing.T) {
	onBothReleases(t, pvesim.Options{Nodes: 2}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		for _, guest := range []pve.Address{vm, otherVM, container} {
			w.create(guest, "", nil)
			check(t, c.AddToHA(ctx, guest, pve.HAResource{State: pve.HAStopped, MaxRestart: new(0)}))
		}
		wantFailure(t, c.AddToHA(ctx, vm, pve.HAResource{}), pve.Exists, didNothing, "already defined")
		check(t, w.AddHAGroup("rack-a", "pve1", 101))
		check(t, w.AddHAGroup("rack-b", "pve1,pve2", 200))

		for _, group := range []string{"rack-a", "rack-a", "rack-b", "", "rack-b"} {
			check(t, c.SetHAGroup(ctx, vm, group))
			same(t, get(c.HAResources(ctx))(t)[0], pve.HAResource{VMID: 100, State: pve.HAStopped, Group: group, MaxRestart: new(0)})
		}
		wantFailure(t, c.SetHAGroup(ctx, vm, "rack-z"), pve.Invalid, didNothing, "ha-manager")

		get(c.Start(ctx, vm))(t)
		same(t, get(c.Status(ctx, vm))(t).Running, false)
		w.SettleHA()
		status := get(c.Status(ctx, vm))(t)
		same(t, []bool{status.Running, status.HAManaged}, []bool{true, true})
		check(t, c.SetHAState(ctx, vm, pve.HAIgnored))
		same(t, get(c.Status(ctx, vm))(t).HAManaged, false)

		check(t, c.RemoveFromHA(ctx, otherVM, true))
		check(t, c.AddToHA(ctx, otherVM, pve.HAResource{State: pve.HAStopped}))
		check(t, c.SetHAGroup(ctx, otherVM, "rack-a")) // It has outlasted its only guest.
		check(t, c.RemoveFromHA(ctx, otherVM, false))
		wantFailure(t, c.RemoveFromHA(ctx, otherVM, false), pve.NotFound, didNothing, "not HA managed")
		wantFailure(t, c.SetHAState(ctx, otherVM, pve.HAStarted), pve.NotFound, didNothing, "no such resource")
	})
}

func TestVersionAndStorage(t *testing.T) {
	simulate(t, pvesim.Options{Release: pvesim.Release8}, func(t *testing.T, w world) {
		version := get(w.Client.Version(t.Context()))(t)
		same(t, []bool{version.AtLeast(7, 9), version.AtLeast(8, 4), version.AtLeast(8, 5), version.AtLeast(9, 0)}, []bool{true, true, false, false})

		shared := get(w.Client.Resources(t.Context()))(t).Storages[3]
		same(t, []string{shared.Node, shared.Name}, []string{"pve1", "pve-shared"})
		same(t, []bool{shared.Shared, shared.Available, shared.Holds("images"), shared.Holds("rootdir"), shared.Free > 0}, []bool{true, true, true, false, true})
	})
}
