package pve_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pve-operator/internal/pve"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
)

func TestFailuresHaveKinds(t *testing.T) {
	onBothReleases(t, pvesim.Options{Nodes: 3, Storages: pvesim.BlockStorages()}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		set := func(guest pve.Address, key, value string) error {
			return errorOf(c.Update(ctx, guest, pve.Update{Set: options{key: value}}))
		}
		const script = "local:snippets/h.sh"
		if err := errors.Join(w.WriteFile("pve1", script, nil), os.Chmod(get(w.VolumePath("pve1", script))(t), 0o755)); err != nil {
			t.Fatal(err)
		}
		for _, guest := range []pve.Address{vm, container} {
			wantFailure(t, errorOf(c.Config(ctx, guest)), pve.NotFound, didNothing, guest.String())
			wantFailure(t, errorOf(c.Status(ctx, guest)), pve.NotFound, didNothing, guest.String())
			wantFailure(t, errorOf(c.Destroy(ctx, guest)), pve.NotFound, didNothing, guest.String())
			w.create(guest, pvesim.WordNoShutdown+" "+pvesim.WordNoAgent, options{"protection": "1"})
			wantFailure(t, errorOf(c.Destroy(ctx, guest)), pve.Protected, didNothing, "protection off")
			wantFailure(t, set(guest, "hookscript", script), pve.RootOnly, inDoubt, "as root")

			finish := get(w.BeginBackup(guest.VMID))(t)
			wantFailure(t, set(guest, "cores", "2"), pve.Locked, didNothing, "backup")
			get(finish())(t)

			get(c.Start(ctx, guest))(t)
			wantFailure(t, errorOf(c.Start(ctx, guest)), pve.AlreadyRunning, didNothing, "already running")
			wantFailure(t, errorOf(c.Shutdown(ctx, guest, time.Second, false)), pve.Timeout, inDoubt, "more time")
			wantFailure(t, errorOf(w.ClientFor(w.Token(pvesim.AuditorToken)).Stop(ctx, guest)), pve.Forbidden, didNothing, "VM.PowerMgmt")
		}
		wantFailure(t, errorOf(c.Create(ctx, vm, nil)), pve.Exists, didNothing, "already exists")
		wantFailure(t, errorOf(c.Create(ctx, otherVM, options{"pool": "nope"})), pve.Invalid, didNothing, "pool 'nope' does not exist")
		wantFailure(t, c.Ping(ctx, vm), pve.AgentDown, didNothing, "qemu-guest-agent")
		wantFailure(t, set(vm, "scsi0", "data:1"), pve.Hotplug, inDoubt, "stays pending")
		wantFailure(t, errorOf(w.ClientFor(pvesim.AdminToken+"=wrong").Version(ctx)), pve.Unauthorized, didNothing, "expired")

		// What a call refers to must never read as a guest that is gone.
		wantFailure(t, set(vm, "scsi1", "nope:1"), pve.Invalid, inDoubt, "storage 'nope'")
		wantFailure(t, errorOf(c.Config(ctx, pve.Address{Node: "pve9", Type: option.VM, VMID: 100})), pve.Unreachable, didNothing, "pve9")
		wantFailure(t, errorOf(c.Config(ctx, pve.Address{Type: option.VM, VMID: 100})), pve.Invalid, didNothing, "no node")

		for storage, name := range map[string]string{"data": "vm-9000-a.raw", "local-lvm": "vm-9000-a", "local-zfs": "vm-9000-a", "ceph": "vm-9000-a"} {
			volid := get(c.Allocate(ctx, "pve1", storage, 9000, name, 4*option.MiB))(t)
			same(t, sizeOf(t, c, volid), 4*option.MiB)
			wantFailure(t, errorOf(c.Allocate(ctx, "pve1", storage, 9000, name, option.MiB)), pve.Exists, didNothing, name)
		}

		w.AllowInvalid()
		refused := wantFailure(t, set(vm, "cores", "many"), pve.Invalid, didNothing, "cores: type check")
		same(t, len(refused.Params), 1)
	})
}

func TestAStaleDigestChangesNothing(t *testing.T) {
	onBothReleases(t, pvesim.Options{}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		for guest, slot := range map[pve.Address]string{vm: "scsi0", container: "rootfs"} {
			w.create(guest, "", nil)
			stale := w.config(guest).Digest
			get(c.Update(ctx, guest, pve.Update{Set: options{"cores": "2"}, Digest: stale}))(t)
			before := w.config(guest)
			for _, err := range []error{
				errorOf(c.Update(ctx, guest, pve.Update{Set: options{"cores": "3"}, Digest: stale})),
				errorOf(c.Update(ctx, guest, pve.Update{Set: options{"cores": "3"}, Digest: stale, Slow: true})),
				errorOf(c.Resize(ctx, guest, slot, 2*option.GiB, stale)),
				errorOf(c.MoveToStorage(ctx, guest, pve.Move{Slot: slot, Storage: "fast", Digest: stale})),
			} {
				wantFailure(t, err, pve.StaleDigest, didNothing, "read the config again")
			}
			same(t, w.config(guest), before)
		}
	})
}

func TestAWriteInDoubtIsNeverRepeated(t *testing.T) {
	for name, answer := range map[string]pvesim.Response{
		"no answer":             {Drop: true},
		"a forwarding timeout":  pvesim.Failure(596, "Connection timed out"),
		"a proxy's error":       pvesim.Failure(504, "Gateway Timeout"),
		"a storage's busy lock": pvesim.Failure(500, "cfs-lock 'storage-data' error: got lock request timeout"),
		"another guest's lock":  pvesim.Failure(500, "can't lock file '/var/lock/qemu-server/lock-1100.conf' - got timeout"),
		"half an answer":        ok(`{"data":"UPID:pve1:00`),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, pvesim.Options{Nodes: 3}, func(t *testing.T, w world) {
				w.create(vm, "", nil)
				sent := w.spoil("POST", "/config", 1, afterActing(answer))
				_, err := w.Client.Update(t.Context(), vm, pve.Update{Set: options{"scsi1": "data:1"}, Slow: true})
				if !pve.MayHaveActed(err) || sent.Load() != 1 {
					t.Errorf("sent %d times, and got %v", sent.Load(), err)
				}
				same(t, len(get(w.Client.Volumes(t.Context(), "pve1", "data", 100))(t)), 2)
			})
		})
	}
}

func TestReadsAreRepeated(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		var calls []string
		client := w.client(func(o *pve.Options) {
			o.Observe = func(call pve.Call) { calls = append(calls, call.Method+" "+call.Endpoint+" "+call.Result) }
		})
		w.create(vm, "", nil)
		w.spoil("GET", "/current", 2, instead(pvesim.Response{Drop: true}))
		get(client.Status(t.Context(), vm))(t)
		const call = "GET /nodes/{node}/qemu/{vmid}/status/current "
		same(t, calls, []string{call + "unreachable", call + "unreachable", call + "ok"})
	})
}

func TestASnapshotsNameIsInNoEndpoint(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		var endpoints []string
		client := w.client(func(o *pve.Options) {
			o.Observe = func(call pve.Call) { endpoints = append(endpoints, call.Endpoint) }
		})
		w.create(vm, "", options{"scsi0": "data:1,format=qcow2"})
		get(client.TakeSnapshot(t.Context(), vm, "monday", ""))(t)
		get(client.RollBack(t.Context(), vm, "monday"))(t)
		get(client.DeleteSnapshot(t.Context(), vm, "monday", false))(t)
		if all := strings.Join(endpoints, " "); strings.Contains(all, "monday") || strings.Count(all, "{snapname}") != 2 {
			t.Errorf("each endpoint is a label of a metric, and they are %s", all)
		}
	})
}

func TestAWriteOutlastsTheLockAfterAQuickRestart(t *testing.T) {
	for _, slow := range []bool{false, true} {
		onBothReleases(t, pvesim.Options{QuickRestartLock: true}, func(t *testing.T, w world) {
			ctx, c := t.Context(), w.Client
			w.create(vm, "", nil)
			get(c.Start(ctx, vm))(t)
			get(c.Stop(ctx, vm))(t)
			get(c.Start(ctx, vm))(t)
			time.Sleep(time.Second)
			update := pve.Update{Set: options{"name": "after"}, Slow: slow}
			hasty := w.client(func(o *pve.Options) { o.Waits.Busy = time.Second })
			wantFailure(t, errorOf(hasty.Update(ctx, vm, update)), pve.Busy, didNothing, "lock-100.conf")
			get(c.Update(ctx, vm, update))(t)
			same(t, w.config(vm).Current["name"], "after")
		})
	}
}

func TestNodesThatAreDownOrCutOff(t *testing.T) {
	simulate(t, pvesim.Options{Nodes: 3}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		w.create(vm, "", nil)

		w.StopNode("pve1")
		check(t, c.CreatePool(ctx, "a", ""))
		wantFailure(t, errorOf(c.Start(ctx, vm)), pve.Unreachable, didNothing, "node is up")
		wantFailure(t, errorOf(c.Config(ctx, vm)), pve.Unreachable, didNothing, "node is up")
		all := get(c.Resources(ctx))(t)
		same(t, []bool{all.Nodes[0].Online(), all.Nodes[1].Online(), all.Guests[0].Status == pve.PowerUnknown}, []bool{false, true, true})

		w.ReturnNode("pve1")
		w.IsolateNode("pve2")
		same(t, get(c.Quorate(ctx))(t), false)
		same(t, get(c.Quorate(ctx))(t), true)

		w.StopNode("pve3")
		wantFailure(t, errorOf(c.Create(ctx, otherVM, nil)), pve.NoQuorum, inDoubt, "pvecm status")
		w.StopNode("pve2")
		wantFailure(t, errorOf(c.Update(ctx, vm, pve.Update{Set: options{"cores": "2"}})), pve.NoQuorum, inDoubt, "pvecm status")
	})
}

func TestOurOwnTimeoutIsNotTheCallers(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		w.spoil("POST", "/pools", 2, func(next func() pvesim.Response) pvesim.Response { time.Sleep(time.Minute); return next() })
		err := w.Client.CreatePool(t.Context(), "a", "")
		wantFailure(t, err, pve.Unreachable, inDoubt, "no answer")
		same(t, errors.Is(err, context.DeadlineExceeded), false)

		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err = w.Client.CreatePool(brief, "b", "")
		wantFailure(t, err, pve.Other, inDoubt, "deadline")
		same(t, errors.Is(err, context.DeadlineExceeded), true)
		wantFailure(t, w.Client.CreatePool(brief, "c", ""), pve.Other, didNothing, "deadline")

		time.Sleep(time.Minute)
		same(t, get(w.Client.Pools(t.Context()))(t), []string{"a", "b"})
	})
}

func TestSlowWritesLeaveRoomForReads(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		var inFlight atomic.Int32
		release := make(chan struct{})
		w.spoil("POST", "/pools", 9, func(next func() pvesim.Response) pvesim.Response { inFlight.Add(1); <-release; return next() })
		var writers sync.WaitGroup
		for i := range 9 {
			writers.Go(func() { same(t, w.Client.CreatePool(t.Context(), fmt.Sprint("p", i), ""), nil) })
		}
		synctest.Wait()
		same(t, inFlight.Load(), 2)
		same(t, get(w.Client.Pools(t.Context()))(t), nil)
		close(release)
		writers.Wait()
	})
}

func TestSecretsStayOutOfErrors(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		token := w.Token(pvesim.AdminToken)
		w.spoil("PUT", "/config", 1, instead(pvesim.Failure(500, "cannot use hunter2 with "+token)))
		_, err := w.Client.Update(t.Context(), vm, pve.Update{Set: options{"cipassword": "hunter2"}})
		wantFailure(t, err, pve.Other, inDoubt, "cannot use <hidden> with "+pvesim.AdminToken+"=<hidden>")
	})
}

func TestAnOptionCannotSteerTheCall(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		for _, key := range []string{"force", "delete", "skiplock", "vmid"} {
			wantFailure(t, errorOf(w.Client.Update(t.Context(), vm, pve.Update{Set: options{key: "1"}})), pve.Invalid, didNothing, key)
			wantFailure(t, errorOf(w.Client.Create(t.Context(), vm, options{key: "1"})), pve.Invalid, didNothing, key)
		}
		same(t, w.Requests(), nil)
	})
}

func TestACallThatLosesARaceInProxmoxIsRepeated(t *testing.T) {
	onBothReleases(t, pvesim.Options{}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		w.Race(2)
		for _, guest := range []pve.Address{vm, otherVM} {
			get(c.Create(ctx, guest, nil))(t)
			get(c.Update(ctx, guest, pve.Update{Set: options{"scsi0": "data:1"}}))(t)
			same(t, get(c.Status(ctx, guest))(t).Running, false)
		}
		same(t, len(w.Volumes()), 2)
		wantFailure(t, errorOf(c.Status(ctx, pve.Address{Node: "pve1", Type: option.VM, VMID: 999})), pve.NotFound, didNothing, "VM 999")
	})
}

func TestATaskThatProxmoxFailedToForkIsAskedForAgain(t *testing.T) {
	onBothReleases(t, pvesim.Options{}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		get(c.Create(ctx, vm, nil))(t)
		w.Race(2)
		for range 2 {
			get(c.Start(ctx, vm))(t)
			get(c.Stop(ctx, vm))(t)
		}
		get(c.Destroy(ctx, vm))(t)
	})
}

func TestACreateWhoseTaskWasNotForkedMayHaveLeftALock(t *testing.T) {
	onBothReleases(t, pvesim.Options{}, func(t *testing.T, w world) {
		w.Intercept(func(pvesim.Request, func() pvesim.Response) pvesim.Response {
			return pvesim.Failure(http.StatusInternalServerError, "got no worker upid - start worker failed\n")
		})
		wantFailure(t, errorOf(w.Client.Create(t.Context(), vm, nil)), pve.Other, inDoubt, "got no worker upid")
	})
}
