package pve_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
)

// endsWith makes the next task seem to end with this status and log.
func (w world) endsWith(exit string, log ...string) {
	var lines []string
	for i, line := range log {
		lines = append(lines, fmt.Sprintf(`{"n":%d,"t":%q}`, i+1, line))
	}
	w.spoil("GET", ":/status", 1, instead(ok(fmt.Sprintf(`{"data":{"status":"stopped","exitstatus":%q}}`, exit))))
	w.spoil("GET", ":/log", 1, instead(ok(`{"data":[`+strings.Join(lines, ",")+`]}`)))
}

func TestWarningsAreASuccess(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		w.create(vm, "", options{"bios": "ovmf"})
		result := get(w.Client.Start(t.Context(), vm))(t)
		if len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], "no efidisk") {
			t.Errorf("got %q", result.Warnings)
		}

		w.endsWith("WARNINGS: 2", "nothing that looks like one")
		result = get(w.Client.Stop(t.Context(), vm))(t)
		same(t, result.Warnings, []string{"task " + string(result.Task) + " ended with WARNINGS: 2"})
	})
}

func TestAFailedTaskBringsTheEndOfItsLog(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		var log []string
		for i := range 100 {
			log = append(log, fmt.Sprint("line ", i))
		}
		log = append(log, "qemu-img: No space left on device")
		w.endsWith("command 'qemu-img convert' failed: exit code 1", log...)
		result, err := w.Client.Create(t.Context(), vm, nil)
		failure := wantFailure(t, err, pve.NoSpace, inDoubt, "qemu-img convert")
		same(t, failure.Log, log[len(log)-20:])
		same(t, failure.Task, result.Task)

		w.endsWith("unexpected status")
		wantFailure(t, errorOf(w.Client.Start(t.Context(), vm)), pve.Other, inDoubt, "killed, or its node went down; see `pvenode task log")
	})
}

func TestAFailedMigrationNamesItsCause(t *testing.T) {
	simulate(t, pvesim.Options{Nodes: 2}, func(t *testing.T, w world) {
		foreign := get(w.Client.Allocate(t.Context(), "pve1", "data", 9000, "vm-9000-a.raw", 1<<20))(t)
		w.create(vm, "", options{"scsi1": foreign})
		wantFailure(t, errorOf(w.Client.Migrate(t.Context(), vm, pve.Migration{Node: "pve2"})), pve.Other, inDoubt, "owned by other VM")
	})
}

func TestATaskIsFollowedThroughAnOutage(t *testing.T) {
	simulate(t, pvesim.Options{TaskTime: 10 * time.Second}, func(t *testing.T, w world) {
		w.spoil("GET", ":/status", 100, instead(pvesim.Response{Drop: true}))
		w.create(vm, "", nil)

		w.spoil("GET", ":/status", 1<<30, instead(pvesim.Failure(595, "No route to host")))
		failure := wantFailure(t, errorOf(w.Client.Start(t.Context(), vm)), pve.Unreachable, inDoubt, "may still run")
		same(t, get(failure.Task.Parse())(t).Type, "qmstart")
	})
}

func TestAForgottenTaskIsNotAMissingGuest(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		upid := pve.UPID("UPID:pve1:00000001:00000001:00000001:qmstart:100:root@pam:")
		wantFailure(t, errorOf(w.Client.Await(t.Context(), upid)), pve.Other, inDoubt, "no such task")
	})
}

func TestATaskOutlivesItsCaller(t *testing.T) {
	simulate(t, pvesim.Options{TaskTime: time.Hour}, func(t *testing.T, w world) {
		ctx, c := t.Context(), w.Client
		abandon := func(guest pve.Address) (upid pve.UPID) {
			brief, cancel := context.WithCancel(ctx)
			defer cancel()
			_, err := c.Create(pve.WithTaskStarted(brief, func(started pve.UPID) { upid = started; cancel() }), guest, nil)
			wantFailure(t, err, pve.Other, inDoubt, "may still run")
			return upid
		}
		kept, stopped := abandon(vm), abandon(otherVM)
		check(t, c.StopTask(ctx, stopped))
		wantFailure(t, errorOf(c.Await(ctx, stopped)), pve.Other, inDoubt, "interrupt")

		active := get(c.ActiveTasks(ctx, "pve1"))(t)
		if len(active) != 1 || active[0].UPID != kept || !active[0].Concerns(100) || active[0].User != c.TokenID() {
			t.Errorf("got %+v", active)
		}
		time.Sleep(59 * time.Minute)
		get(c.Await(ctx, kept))(t)
		same(t, get(c.ActiveTasks(ctx, "pve1"))(t), nil)
	})
}

func TestAUPIDNamesItsGuests(t *testing.T) {
	for id, want := range map[string][]int{
		"100": {100}, "900-scsi0>100-unused9": {900, 100}, "200-rootfs>200-mp0": {200}, "100@data": {100}, "": nil, "13.iso": nil,
	} {
		task := get(pve.UPID("UPID:pve1:0000174E:100042CF8:6B2DF2AE:qmmove:" + id + ":a@pve!b:").Parse())(t)
		same(t, task.VMIDs, want)
	}
	if _, err := pve.UPID("OK").Parse(); err == nil {
		t.Error("OK passed for a UPID")
	}
}
