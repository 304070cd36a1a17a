package acceptance

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
)

// usersSnapshot is the name of the one that a person takes.
const usersSnapshot = "mine"

func snapshot(s *scenario, g *guest) {
	data := g.createWithSnapshots()
	first, firstBoot := g.image.latest, g.volume(g.bootSlot)

	s.step("a rebuild takes a snapshot with the old boot disk, which stays on the guest")
	second := g.rollOut()
	ours, secondBoot := g.latestSnapshot(), g.volume(g.bootSlot)
	g.hasSnapshots(ours)
	then := g.snapshotConfig(ours)
	expect(s, "the snapshot's boot disk", strings.Split(then[g.bootSlot], ",")[0], firstBoot)
	expect(s, "the snapshot's data volume", then[g.dataSlot()], g.option(g.dataSlot()))
	g.hasUnused(firstBoot)
	s.holds(firstBoot, first.marker)
	s.applyAgain(g)

	s.step("it goes with that disk, and a person's snapshot stays")
	mine, pid := g.snapshotByHand(), g.pid()
	g.fields["keepPrevious"] = "0s"
	s.apply(g)
	g.hasSnapshots(usersSnapshot)
	g.hasUnused()
	s.freed(firstBoot)
	expect(s, "the process", g.pid(), pid)
	s.refuses("has no snapshot", "", "rollback", g.ref(), "--data", "--yes")

	s.step("the boot disk in a person's snapshot outlasts ours")
	g.rollOut()
	g.hasSnapshots(usersSnapshot)
	s.apply(g)
	s.holds(secondBoot, second.marker)
	g.holds(g.dataSlot(), data)
	g.deleteWithSnapshot(mine)
}

func rewind(s *scenario, g *guest) {
	data := g.createWithSnapshots()
	first, boot, identity, mine := g.image.latest, g.volume(g.bootSlot), g.identity(), g.snapshotByHand()
	rewound := func() {
		s.Helper()
		g.hasSnapshots(usersSnapshot)
		g.hasUnused()
		g.runs(first)
		g.holds(g.dataSlot(), data)
		expect(s, "the boot disk", g.volume(g.bootSlot), boot)
		expect(s, "the identity", g.identity(), identity)
	}
	fails := func() release {
		s.Helper()
		bad := g.releaseMigrating(broken)
		s.exits(1, "", "wait", g.ref(), "--digest", string(bad.digest))
		s.await(g, status.RolledBack)
		expect(s, "the digest that failed", s.status(g).FailedDigest, bad.digest)
		return bad
	}

	s.step("a new image changes the data")
	second := g.releaseMigrating(good)
	s.pvectl("wait", g.ref(), "--digest", string(second.digest))
	g.runs(second)
	g.holds(g.dataSlot(), second.marker)
	displaced := g.volume(g.bootSlot)

	s.step("rollback --data brings back the boot disk and the data, and keeps a later option")
	g.config["tags"] = "later"
	s.apply(g)
	s.do("rollback", g, "--data")
	rewound()
	expect(s, "tags", g.option("tags"), "later")
	s.eventually(displaced+" is freed", func() bool { return !s.isStored(displaced) })

	s.step("a failed check leaves the data as the bad image wrote it, until a person asks")
	bad := fails()
	g.runs(first)
	g.holds(g.dataSlot(), bad.marker)
	s.do("rollback", g, "--data")
	rewound()

	s.step("with snapshot: rewind, a failed check rewinds it")
	g.fields["snapshot"] = "rewind"
	s.exits(0, s.text(g), "apply", "-f", "-")
	fails()
	rewound()
	expect(s, "status telling of it", strings.Contains(s.status(g).Message, "its data was rewound"), true)
	g.deleteWithSnapshot(mine)
}

func noSnapshot(s *scenario, g *guest) {
	storage := s.storageOfType("dir", "nfs", "cifs", "lvm")
	g.addData(storage)
	if g.address.Type == option.VM {
		g.config["scsi1"] = "{storage: " + storage + ", size: 8M, format: raw}"
	}
	refused := func() {
		s.Helper()
		g.fields["snapshot"] = "true"
		s.refuses("a snapshot needs every volume, and storage", s.text(g), "apply", "-f", "-")
		delete(g.fields, "snapshot")
	}

	s.step("a new guest is refused")
	refused()
	expect(s, "being there", g.exists(), false)

	s.step("so is one that exists, of which Proxmox too says that it can have none")
	s.apply(g)
	var answer struct{ HasFeature int }
	s.must(s.admin.get(s.ctx, guestPath(g.address)+"/feature?feature=snapshot", &answer))
	expect(s, "hasFeature", answer.HasFeature, 0)
	refused()
	s.applyAgain(g)
	s.do("delete", g, "--delete-data")
}

// storageOfType skips the scenario on a site that has none.
func (s *scenario) storageOfType(types ...string) string {
	s.Helper()
	for _, name := range s.storages() {
		if slices.Contains(types, s.storageType(name)) {
			return name
		}
	}
	s.Skipf("none of %v is of a type in %v", s.storages(), types)
	return ""
}

// createWithSnapshots makes the guest on a storage that takes snapshots of it, and marks its data.
func (g *guest) createWithSnapshots() marker {
	s := g.s
	s.Helper()
	types := []string{"zfspool", "lvmthin", "rbd", "btrfs"}
	if g.address.Type == option.VM {
		types = append(types, "dir", "nfs", "cifs")
	}
	storage := s.storageOfType(types...)
	s.step("create, on storage " + storage)
	g.addData(storage)
	if g.address.Type == option.VM {
		g.config["ide0"], g.config["ciuser"] = "{cloudinit: "+storage+"}", "admin"
	}
	g.config[g.bootSlot] = strings.Replace(g.config[g.bootSlot], "$STORAGE", storage, 1)
	g.fields["onNewImage"], g.fields["snapshot"] = "replace", "true"
	s.apply(g)
	g.hasSnapshots()
	return g.mark(g.dataSlot())
}

// releaseMigrating releases a version that changes the data. A simulated guest
// runs no code, so there the test writes for it, at its next start.
func (g *guest) releaseMigrating(q quality) release {
	s, m := g.s, newMarker()
	s.Helper()
	if s.simulator != nil {
		at, _ := s.locate(g.volume(g.dataSlot()))
		starts, once := pvesim.Matching(guestPath(g.address)+"/status/start"), new(sync.Once)
		s.Cleanup(s.simulator.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if starts(request) {
				once.Do(func() {
					if err := writeAtStart(at.Path, m); err != nil {
						s.Error(err)
					}
				})
			}
			return next()
		}))
	}
	return g.image.releaseMarked(q|migrating, m)
}

func writeAtStart(path string, m marker) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(string(m))
	return err
}

func (g *guest) latestSnapshot() string {
	g.s.Helper()
	latest := g.s.status(g).Snapshot
	if latest == nil {
		g.s.Fatalf("the status of %s has no snapshot", g.ref())
	}
	return latest.Name
}

// hasSnapshots waits until Proxmox lists just these.
func (g *guest) hasSnapshots(want ...string) {
	g.s.Helper()
	g.s.eventually(fmt.Sprintf("the snapshots of %s are %v", g.ref(), want), func() bool {
		names, err := g.s.admin.Snapshots(g.s.ctx, g.address)
		g.s.must(err)
		return slices.Equal(names, want)
	})
}

// hasUnused waits until the config's unusedN entries are just these.
func (g *guest) hasUnused(want ...string) {
	g.s.Helper()
	g.s.eventually(fmt.Sprintf("the unused volumes of %s are %v", g.ref(), want), func() bool {
		config := g.read().Current
		maps.DeleteFunc(config, func(key, _ string) bool { return !strings.HasPrefix(key, "unused") })
		return slices.Equal(slices.Sorted(maps.Values(config)), want)
	})
}

// snapshotConfig leaves out the parent, which changes when an older snapshot goes.
func (g *guest) snapshotConfig(name string) map[string]string {
	g.s.Helper()
	config, err := g.s.admin.SnapshotConfig(g.s.ctx, g.address, name)
	g.s.must(err)
	delete(config, "parent")
	return config
}

// snapshotByHand takes a person's snapshot, and returns its config.
func (g *guest) snapshotByHand() map[string]string {
	g.s.Helper()
	if g.address.Type == option.VM {
		// Only Proxmox's own build of QEMU takes one of a running VM.
		g.fields["state"] = "stopped"
		g.s.apply(g)
		g.fields["state"] = "running"
	}
	_, err := g.s.admin.TakeSnapshot(g.s.ctx, g.address, usersSnapshot, "Taken by hand")
	g.s.must(err)
	g.s.apply(g)
	time.Sleep(g.s.stayUp) // Its firmware would miss a request to shut down.
	return g.snapshotConfig(usersSnapshot)
}

// deleteWithSnapshot checks that the person's snapshot is as it was taken, and ends the story.
func (g *guest) deleteWithSnapshot(taken map[string]string) {
	s := g.s
	s.Helper()
	expect(s, "the person's snapshot", fmt.Sprint(g.snapshotConfig(usersSnapshot)), fmt.Sprint(taken))
	// Proxmox fails this if a volume has lost its part of the snapshot.
	_, err := s.admin.DeleteSnapshot(s.ctx, g.address, usersSnapshot, false)
	s.must(err)
	s.do("delete", g, "--delete-data")
}
