package pve_test

import (
	"strings"
	"testing"
	"time"

	"pve-operator/internal/pve"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
)

func TestAGuestsWholeLife(t *testing.T) {
	onBothReleases(t, pvesim.Options{Nodes: 2}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		for guest, slot := range map[pve.Address]string{vm: "scsi0", container: "rootfs"} {
			const notes = "a & b; c = 100% \"d\"\n+é"
			w.create(guest, "", options{"description": notes, "tags": "b;a"})
			same(t, strings.TrimSpace(w.config(guest).Current["description"]), notes)
			for range 2 {
				get(c.Resize(ctx, guest, slot, 2*option.GiB, w.config(guest).Digest))(t)
			}
			get(c.MoveToStorage(ctx, guest, pve.Move{Slot: slot, Storage: "fast", DeleteSource: true}))(t)
			same(t, get(c.Volumes(ctx, "pve1", "fast", guest.VMID))(t), []pve.Volume{{
				ID: w.volid(guest, slot), Format: "raw", Size: 2 * option.GiB, Owner: guest.VMID,
				Content: map[string]string{"scsi0": "images", "rootfs": "rootdir"}[slot],
			}})

			get(c.Start(ctx, guest))(t)
			get(c.Migrate(ctx, guest, pve.Migration{Node: "pve2", Running: true, Timeout: time.Minute}))(t)
			wantFailure(t, errorOf(c.Status(ctx, guest)), pve.NotFound, didNothing, "pve1")
			guest.Node = "pve2"
			same(t, get(c.Status(ctx, guest))(t).Running, true)
			same(t, get(c.IPAddresses(ctx, guest))(t)[0].Addr.String(), "192.0.2.7")
			w.RefreshResources()
			listed := get(c.Resources(ctx))(t).Guests[0]
			same(t, listed, pve.Guest{Address: guest, Name: listed.Name, Status: pve.PowerRunning})

			for range 2 {
				get(c.Shutdown(ctx, guest, time.Minute, true))(t)
				get(c.Stop(ctx, guest))(t)
			}
			get(c.MakeTemplate(ctx, guest, ""))(t)
			clone := pve.Address{Node: "pve2", Type: guest.Type, VMID: 300}
			get(c.Clone(ctx, guest, pve.Clone{VMID: 300, Node: "pve2", Name: "copy", Full: true, Storage: "data", BandwidthLimit: 1 << 20}))(t)
			same(t, get(c.VMIDFree(ctx, 300))(t), false)
			get(c.Destroy(ctx, clone))(t)
			get(c.Destroy(ctx, guest))(t)
			same(t, get(c.VMIDFree(ctx, 300))(t), true)
			same(t, get(c.NextID(ctx))(t), 100)
		}
	})
}

func TestPendingChangesStayApart(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		w.create(vm, "", options{"cores": "1", "sockets": "2"})
		get(c.Start(ctx, vm))(t)
		get(c.Update(ctx, vm, pve.Update{Set: options{"cores": "4"}, Delete: []string{"sockets"}}))(t)
		config := w.config(vm)
		same(t, config.Pending, options{"cores": "4"})
		same(t, config.Deleted, []string{"sockets"})
		same(t, []string{config.Current["cores"], config.Current["sockets"]}, []string{"1", "2"})

		get(c.Update(ctx, vm, pve.Update{Revert: []string{"cores", "sockets"}}))(t)
		reverted := w.config(vm)
		same(t, reverted.Current, config.Current)
		same(t, len(reverted.Pending)+len(reverted.Deleted), 0)
	})
}

func TestAVolumeIsHandedOver(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		otherContainer := pve.Address{Node: "pve1", Type: option.Container, VMID: 201}
		for _, test := range []struct {
			from, to     pve.Address
			slot, volume string
		}{{vm, otherVM, "scsi1", "data:1"}, {container, otherContainer, "mp0", "data:1,mp=/srv"}} {
			w.create(test.from, "", options{test.slot: test.volume})
			w.create(test.to, "", nil)
			handover := pve.Reassignment{Slot: test.slot, Digest: w.config(test.from).Digest, ToVMID: test.to.VMID, ToSlot: test.slot}
			handover.ToDigest = handover.Digest
			wantFailure(t, errorOf(w.Client.Reassign(t.Context(), test.from, handover)), pve.StaleDigest, didNothing, "modified")
			handover.ToDigest = w.config(test.to).Digest
			get(w.Client.Reassign(t.Context(), test.from, handover))(t)
			same(t, w.volid(test.from, test.slot), "")
			same(t, sizeOf(t, w.Client, w.volid(test.to, test.slot)), option.GiB)
		}
	})
}

func TestTheGuestAgentRunsAProgram(t *testing.T) {
	onBothReleases(t, pvesim.Options{}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		w.create(vm, pvesim.WordExecFails, nil)
		wantFailure(t, c.Ping(ctx, vm), pve.NotRunning, didNothing, "not running")
		get(c.Start(ctx, vm))(t)
		check(t, c.Ping(ctx, vm))
		pid := get(c.Exec(ctx, vm, []string{"test", "-e", "/a b"}))(t)
		status := get(c.ExecStatus(ctx, vm, pid))(t)
		same(t, []bool{status.Exited, status.ExitCode == 1}, []bool{true, true})
	})
}

func TestWhatARecreateWouldLoseIsVisible(t *testing.T) {
	simulate(t, pvesim.Options{Nodes: 2, Storages: pvesim.BlockStorages()}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		w.create(vm, "", options{"scsi0": "local-zfs:1"})
		same(t, get(c.Firewall(ctx, vm))(t).Empty(), true)
		same(t, get(c.Snapshots(ctx, vm))(t), nil)

		check(t, w.AddFirewallRule(100))
		check(t, w.AddReplication(100, "pve2"))
		same(t, get(c.Firewall(ctx, vm))(t), pve.Firewall{Rules: 1})
		same(t, get(c.ReplicationJobs(ctx))(t), []pve.ReplicationJob{{ID: "100-2", VMID: 100, Target: "pve2"}})
		if _, err := c.Destroy(ctx, vm); err == nil || !strings.Contains(err.Error(), "replication job") {
			t.Errorf("got %v", err)
		}
	})
}
