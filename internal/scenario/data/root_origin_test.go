package data_test

import (
	"net/http"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func rootOn(storage string, lines ...string) string {
	return container("c", append(lines, "^vmid: 200", "^onNewImage: replace", "^keepPrevious: 1s", "rootfs: {image: ct, storage: "+storage+", size: 1G}")...)
}

// withOriginalInASnapshot adopts a container on local-zfs whose root holds
// "original", and gives it a new root on a storage after a snapshot.
func (s site) withOriginalInASnapshot(storage string) (rollBack func()) {
	s.T.Helper()
	s.Must(s.Sim.Seed(pvesim.Seed{VMID: 200, Container: true, Volumes: true,
		Config: "hostname: c\nostype: debian\narch: amd64\nunprivileged: 1\nrootfs: local-zfs:subvol-200-disk-0,size=1G\n"}))
	s.Adopt(rootOn("local-zfs"))
	s.is(ct, status.Converged)
	s.Mark(ct, "rootfs", "original")
	c := s.Guest(ct)
	s.snapshot(c)
	s.Apply(rootOn(storage))
	s.do(api.VerbRebuild, rig.On(ct))
	s.expect(s.Holds(ct, "rootfs", "version 1"), "it has no new root")
	return func() {
		s.rollBack(c)
		s.byHand(c, http.MethodDelete, "/snapshot/before")
	}
}

// keepsItsRoot checks that no new template takes the root, and that both pieces of advice keep it.
func (s site) keepsItsRoot(document string) {
	s.T.Helper()
	s.release(2, "")
	s.Settle()
	time.Sleep(time.Minute)
	s.only("original")
	s.is(ct, status.OriginMismatch, "--adopt", "pvectl rebuild")
	s.Adopt(document)
	s.is(ct, status.Converged)
	s.has(ct, "rootfs", "original")
	s.do(api.VerbRebuild, rig.On(ct))
	time.Sleep(time.Minute)
	s.expect(s.detached()["the original boot disk"] == s.only("original").VolID, "detached: %v", s.detached())
}

func TestAnOriginalRootThatCameBackStaysDataOnAnotherNode(t *testing.T) {
	for name, act := range map[string]func(s site, rollBack, migrate func()){
		"each step seen": func(s site, rollBack, migrate func()) {
			rollBack()
			s.is(ct, status.OriginMismatch)
			migrate()
		},
		"no step seen": func(s site, rollBack, migrate func()) {
			s.unseen(func() { rollBack(); migrate() })
		},
		"under the id of our root": func(s site, rollBack, migrate func()) {
			ours := s.Guest(ct).Volumes["rootfs"]
			rollBack()
			s.is(ct, status.OriginMismatch)
			s.configure(s.Guest(ct), "delete", "unused0")
			s.AsRoot(http.MethodPost, "/nodes/pve2/storage/local-zfs/content", "vmid", "200", "filename", "subvol-200-disk-0", "size", "4M", "format", "subvol")
			migrate()
			s.expect(s.only("original").VolID == ours, "the original is %s, and not %s", s.only("original").VolID, ours)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onNodes(t, 2, func(s site) {
				act(s, s.withOriginalInASnapshot("local-zfs"), func() { s.Must(s.Sim.Migrate(200, "pve2")) })
				s.keepsItsRoot(rootOn("local-zfs"))
			})
		})
	}
}

func TestAnOriginalRootThatCameBackIsNotTakenForOneThatWeMoved(t *testing.T) {
	run(t, func(s site) {
		rollBack := s.withOriginalInASnapshot("local-lvm")
		s.Do(api.VerbPause, rig.On(ct))
		s.Apply(rootOn("local-zfs"))
		rollBack()
		s.Do(api.VerbResume, rig.On(ct))
		s.keepsItsRoot(rootOn("local-zfs"))
	})
}

func TestARootThatWeMoveOrMigrateStaysOurs(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.Converge(rootOn("local-zfs", "^restart: auto"))
		s.Converge(rootOn("local-lvm", "^restart: auto"))
		before := s.Guest(ct).Volumes["rootfs"]
		s.AsRoot(http.MethodPost, "/nodes/pve2/storage/local-lvm/content", "vmid", "200", "filename", "vm-200-disk-0", "size", "4M")
		s.Converge(rootOn("local-lvm", "^restart: auto", "^node: pve2"))
		s.expect(s.Guest(ct).Volumes["rootfs"] != before, "the root kept its id")
		s.release(2, "")
		s.Until("it has the new template", func() bool { return s.Holds(ct, "rootfs", "version 2") })
	})
}

func TestARootThatSomeoneLeftPendingIsNotTakenForOurs(t *testing.T) {
	run(t, func(s site) {
		s.Converge(rootOn("local-lvm") + container("other", "^state: stopped"))
		c, other := s.Guest(ct), s.Guest("container other")
		s.configure(other, "mp0", "local-lvm:1,mp=/x")
		s.Mark("container other", "mp0", "original")
		s.configure(other, "delete", "mp0")
		s.byHand(other, http.MethodPost, "/move_volume", "volume", "unused0", "target-vmid", "200", "target-volume", "unused0")
		s.configure(c, "rootfs", s.only("original").VolID+",size=1G")
		s.Settle()
		s.stop(c)
		s.keepsItsRoot(rootOn("local-lvm"))
	})
}

// Two disks from one file have one serial.
func TestAnOriginalBootDiskThatCameBackIsNotTakenForOursByItsSerial(t *testing.T) {
	for name, seen := range map[string]bool{"each step seen": true, "no step seen": false} {
		t.Run(name, func(t *testing.T) {
			onNodes(t, 2, func(s site) {
				document := vm("a", "^vmid: 100", optedIn, "^keepPrevious: 1s")
				s.Converge(document)
				s.do(api.VerbRelease, rig.On("vm a"))
				s.Adopt(document)
				s.is("vm a", status.Converged)
				s.Mark("vm a", "scsi0", "original")
				a := s.Guest("vm a")
				s.snapshot(a)
				s.do(api.VerbRebuild, rig.On("vm a"))

				s.Crash()
				s.rollBack(a)
				s.byHand(a, http.MethodDelete, "/snapshot/before")
				if seen {
					s.Restart()
					s.Settle()
					s.configure(a, "delete", "unused0")
				}
				s.start(a)
				s.Must(s.Sim.Migrate(a.VMID, "pve2"))
				s.Restart()
				s.release(2, "")
				time.Sleep(time.Minute)
				s.only("original")
				s.is("vm a", status.OriginMismatch)
				s.Adopt(document)
				s.is("vm a", status.Converged)
				s.has("vm a", "scsi0", "original")
			})
		})
	}
}
