package restore

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const precious = "precious"

type site struct {
	*rig.Rig
	export  atomic.Pointer[orchestrator.Export]
	pending store.Tables
}

func run(t *testing.T, test func(*site)) {
	s := &site{}
	rig.Run(t, rig.Options{Configure: func(c *orchestrator.Config) {
		c.Leading = func(export orchestrator.Export) { s.export.Store(&export) }
		if tables := s.pending; tables != nil {
			c.Prepare = func(ctx context.Context, st *store.Store) error {
				_, err := state.Restore(ctx, st, tables)
				return err
			}
		}
	}}, func(r *rig.Rig) {
		s.Rig = r
		s.publish(1)
		s.Converge("{kind: Image, name: os, match: os-*}\n---\n{kind: Image, name: root, match: root-*}")
		test(s)
	})
}

func (s *site) publish(version int) {
	s.AddImage("pve1", fmt.Sprintf("os-%d.raw", version), fmt.Sprint("os ", version))
	s.AddImage("pve1", fmt.Sprintf("root-%d.tar", version), fmt.Sprint("root ", version))
}

func (s *site) backUp() store.Tables {
	tables, err := (*s.export.Load())(s.T.Context())
	s.Must(err)
	return tables
}

// restore moves to a new host, and resumes without a look. That must write nothing.
func (s *site) restore(tables store.Tables) (dropped []string) {
	s.T.Helper()
	dropped, err := state.Disarm(tables)
	s.Must(err)
	s.pending = tables
	writes := s.Writes()
	s.RestartEmpty()
	if s.Settle(); !s.Get("").Paused {
		s.T.Error("the restored store is not paused")
	}
	s.Do(api.VerbResume, api.ActionRequest{All: true})
	if s.Settle(); len(writes()) > 0 {
		s.T.Errorf("the restored store wrote %q\n%s", writes(), s.Statuses())
	}
	return dropped
}

func vm(name, more string) string {
	return fmt.Sprintf("---\n{kind: VM, name: %s, node: pve1, onNewImage: replace, config: {scsi0: {image: os, storage: data, size: 1G}, %s}}\n", name, more)
}

const (
	data = "scsi1: {storage: data, size: 1G}"
	disk = "---\n{kind: Disk, name: pg, node: pve1, storage: data, size: 1G}\n"
	dns  = "---\n{kind: Container, name: dns, node: pve1, onNewImage: replace, config: {rootfs: {image: root, storage: data, size: 1G}, mp0: {storage: data, size: 1G, mp: /srv}}}\n"
)

func TestACommandThatWasAbortedSinceIsNotServed(t *testing.T) {
	run(t, func(s *site) {
		s.Converge(vm("a", data) + vm("b", data) + disk)
		s.Mark("vm a", "scsi1", precious)
		s.Do(api.VerbPause, api.ActionRequest{All: true})
		s.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "a", DeleteData: true})
		s.Do(api.VerbRebuild, api.ActionRequest{Kind: "vm", Name: "b", Recreate: true})
		s.Do(api.VerbDelete, api.ActionRequest{Kind: "disk", Name: "pg", DeleteData: true})
		tables := s.backUp()
		for _, ref := range []string{"vm a", "vm b", "disk pg"} {
			s.Do(api.VerbAbort, rig.On(ref))
		}
		s.Do(api.VerbResume, api.ActionRequest{All: true})
		s.Settle()

		if dropped := s.restore(tables); !slices.Equal(dropped, []string{"delete disk pg", "delete vm a", "recreate vm b"}) {
			s.T.Errorf("it dropped %q", dropped)
		}
		if s.Await("disk pg", status.Converged); !s.Holds("vm a", "scsi0", "os 1") || s.Marker("vm a", "scsi1") != precious {
			s.T.Error("a disk is gone")
		}
	})
}

func TestWhatWasDeletedSinceIsMadeOnlyByAnApply(t *testing.T) {
	run(t, func(s *site) {
		s.Converge(vm("stateless", "") + vm("db", data) + vm("released", data) + disk)
		tables := s.backUp()
		for _, ref := range []string{"vm stateless", "vm db", "disk pg"} {
			request := rig.On(ref)
			request.DeleteData = true
			s.Do(api.VerbDelete, request)
			s.AwaitGone(ref)
		}
		s.Do(api.VerbRelease, rig.On("vm released"))
		s.AwaitGone("vm released")

		s.restore(tables)
		s.Await("vm released", status.MarkLost)
		s.Await("vm db", status.GuestGone)
		s.Await("vm stateless", status.GuestGone)
		s.Apply(vm("stateless", ""))
		s.Await("vm stateless", status.Converged)
		for _, ref := range []string{"vm db", "disk pg"} {
			s.Do(api.VerbRelease, rig.On(ref))
			s.AwaitGone(ref)
		}
	})
}

func TestLaterChangesStayUntilTodaysDocumentsAreApplied(t *testing.T) {
	run(t, func(s *site) {
		s.Converge(vm("changed", "onboot: false") + vm("added", "") + vm("grown", data) + disk)
		tables := s.backUp()
		today := vm("changed", "onboot: true") + vm("added", data) + strings.ReplaceAll(vm("grown", data)+disk, "1G", "2G") + vm("new", "")
		s.Converge(today)

		s.restore(tables)
		for _, ref := range []string{"vm changed", "vm added", "vm grown", "disk pg"} {
			if got := s.Status(ref); got.Phase != status.Waiting {
				s.T.Errorf("%s is %+v", ref, got)
			}
		}
		writes := s.Writes()
		if s.Converge(today); len(writes()) > 0 {
			s.T.Errorf("today's documents wrote %q", writes())
		}
	})
}

func TestGuestsThatWereRebuiltSinceAreReadyAndFollowTheNextImage(t *testing.T) {
	run(t, func(s *site) {
		s.Converge(vm("web", data+", scsi2: {disk: pg}") + dns + disk)
		s.Mark("vm web", "scsi1", precious)
		s.Mark("container dns", "mp0", precious)
		rollOut := func(version int) {
			s.publish(version)
			s.Until("both run it", func() bool {
				return s.Status("vm web").File == fmt.Sprintf("os-%d.raw", version) && s.Status("container dns").File == fmt.Sprintf("root-%d.tar", version)
			})
			s.Settle()
		}
		tables := s.backUp()
		rollOut(2)
		rollOut(3)
		oldHost := s.backUp()

		s.restore(tables)
		s.Await("vm web", status.Converged)
		s.Await("container dns", status.Converged)
		rollOut(4)
		if s.Marker("vm web", "scsi1") != precious || s.Marker("container dns", "mp0") != precious {
			s.T.Error("data is lost")
		}

		// The old host comes back, and leaves alone what the new one has changed.
		s.pending = oldHost
		s.RestartEmpty()
		s.Await("vm web", status.OtherStore)
		s.Await("container dns", status.OtherStore)
	})
}

func TestABackupFromTheMiddleOfARebuildWritesNothing(t *testing.T) {
	run(t, func(s *site) {
		s.Converge(vm("web", data) + dns)
		var mu latch.Mutex
		var backups []store.Tables
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if request.Method != http.MethodGet {
				tables := s.backUp()
				mu.Lock()
				backups = append(backups, tables)
				mu.Unlock()
			}
			return next()
		})
		s.publish(2)
		s.Until("both run it", func() bool {
			return s.Status("vm web").File == "os-2.raw" && s.Status("container dns").File == "root-2.tar"
		})
		if s.Settle(); len(backups) < 10 {
			s.T.Fatalf("only %d backups were taken", len(backups))
		}
		for _, tables := range backups {
			s.restore(tables)
			s.Await("vm web", status.Converged)
			s.Await("container dns", status.Converged)
		}
	})
}

func TestAStoreThatOutlivedTheHostIsKept(t *testing.T) {
	run(t, func(s *site) {
		s.pending = s.backUp()
		_, err := state.Disarm(s.pending)
		s.Must(err)
		s.Converge(vm("later", ""))
		s.Restart()
		if s.Await("vm later", status.Converged); s.Get("").Paused {
			s.T.Error("the backup's settings replaced the store's")
		}
	})
}

func TestAnEarlierPromotionTakesNoGuestBack(t *testing.T) {
	run(t, func(s *site) {
		s.Apply("{kind: Image, name: prod, from: os}\n---\n{kind: VM, name: db, node: pve1, onNewImage: replace, config: {agent: true, scsi0: {image: prod, storage: data, size: 1G}}}")
		promote := func() {
			s.Do(api.VerbPromote, rig.On("image prod"))
			s.Until("db has the file", func() bool { return s.Status("vm db").Digest == s.Status("image os").Digest })
			s.Settle()
		}
		promote()
		tables := s.backUp()
		s.publish(2)
		s.Settle()
		promote()
		if s.restore(tables); !s.Holds("vm db", "scsi0", "os 2") {
			s.T.Errorf("it went back:\n%s", s.Statuses())
		}
	})
}
