package acceptance

import (
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/GehirnInc/crypt/sha256_crypt"

	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
)

func vmOptions(s *scenario) {
	password := "p" + rand.Text()
	s.step("create, with a vmid of the orchestrator's choice")
	vm := s.vm("a")
	delete(vm.fields, "vmid")
	vm.address.VMID = s.vmids.first
	vm.config["scsi1"] = "{storage: $STORAGE, size: 8M}"
	vm.config["ide0"] = "{cloudinit: $STORAGE}"
	vm.config["ide2"] = "{cdrom: none}"
	vm.config["ciuser"] = "admin"
	vm.config["cipassword"] = password
	s.exits(2, s.text(vm), "plan", "-f", "-")
	s.apply(vm)
	expect(s, "the vmid", s.status(vm).VMID, s.vmids.first)
	vm.runs(vm.image.latest)
	vm.hasSize("scsi0", 8*option.MiB)
	data, pid, identity := vm.mark("scsi1"), vm.pid(), vm.identity()
	hash := vm.passwordHash()
	s.must(sha256_crypt.New().Verify(hash, []byte(password)))

	s.step("a second apply writes nothing")
	s.applyAgain(vm)

	s.step("change options live")
	vm.config["tags"] = "[web, acceptance]"
	vm.config["description"] = `"Grüße: 100%, a=b"`
	vm.config["tablet"] = "false"
	vm.config["scsi1"] = "{storage: $STORAGE, size: 8M, backup: false}"
	s.apply(vm)
	expect(s, "tablet", vm.option("tablet"), "0")
	expect(s, "backup", vm.part("scsi1", "backup"), "0")
	expect(s, "having the tag", strings.Contains(vm.option("tags"), "web"), true)
	notice, notes, _ := strings.Cut(vm.option("description"), "\n\n")
	expect(s, "the notice naming its document", strings.Contains(notice, "`vm "+vm.name+"`"), true)
	expect(s, "having the notes", strings.HasPrefix(notes, "Grüße: 100%, a=b\n"), true)
	s.applyAgain(vm)

	s.step("an option that is dropped goes back to its default")
	delete(vm.config, "tags")
	s.apply(vm)
	expect(s, "tags", vm.option("tags"), "")

	s.step("grow the boot disk and a data disk, live")
	vm.config["scsi0"] = strings.Replace(vm.config["scsi0"], "8M", "16M", 1)
	vm.config["scsi1"] = "{storage: $STORAGE, size: 24M}"
	s.apply(vm)
	vm.hasSize("scsi0", 16*option.MiB)
	vm.hasSize("scsi1", 24*option.MiB)
	expect(s, "the process", vm.pid(), pid)

	s.step("a shrink is refused")
	vm.config["scsi1"] = "{storage: $STORAGE, size: 4M}"
	s.refuses("scsi1", s.text(vm), "apply", "-f", "-")
	vm.config["scsi1"] = "{storage: $STORAGE, size: 24M}"

	s.step("a change that needs a restart waits for one")
	vm.config["memory"] = "96"
	vm.config["scsi1"] = "{storage: $STORAGE, size: 24M, ssd: true}"
	s.applyUntil(vm, status.RestartNeeded)
	expect(s, "the memory in force", vm.option("memory"), "64")
	expect(s, "the process", vm.pid(), pid)
	s.do("restart", vm)
	expect(s, "the memory in force", vm.option("memory"), "96")
	expect(s, "ssd", vm.part("scsi1", "ssd"), "1")

	s.step("with restart: auto, it gets one")
	vm.fields["restart"] = "auto"
	vm.config["memory"] = "80"
	vm.config["ciuser"] = "other"
	s.apply(vm)
	expect(s, "the memory in force", vm.option("memory"), "80")
	expect(s, "the identity", vm.identity(), identity)
	vm.runs(vm.image.latest)
	vm.holds("scsi1", data)
	s.applyAgain(vm)

	s.step("a password that is sent again has the same hash")
	vm.config["cipassword"] = "another"
	s.apply(vm)
	s.must(sha256_crypt.New().Verify(vm.passwordHash(), []byte("another")))
	vm.config["cipassword"] = password
	s.apply(vm)
	expect(s, "the hash", vm.passwordHash(), hash)

	s.step("delete, with its data")
	volume := vm.volume("scsi1")
	s.refuses("--keep-data", "", "delete", vm.ref(), "--yes")
	s.do("delete", vm, "--delete-data")
	expect(s, "being there", vm.exists(), false)
	s.freed(volume)
}

func vmReplace(s *scenario) {
	vm := s.vm("a")
	vm.config["scsi1"] = "{storage: $STORAGE, size: 8M}"
	vm.config["scsi0"] = "{image: " + vm.name + ", storage: $STORAGE, size: 8M, discard: on}"
	replaceAndRollBack(s, vm, "scsi1")
	expect(s, "discard", vm.part("scsi0", "discard"), "on")
	vm.hasSize("scsi0", 8*option.MiB)
	s.hasDefaultFormat(vm.volume("scsi0"))
	s.hasDefaultFormat(vm.volume("scsi1"))

	// Where Proxmox shows no counters, the default check passes without a sign of life.
	s.eventually("Proxmox shows what the boot sector wrote", func() bool {
		now, err := s.admin.Status(s.ctx, vm.address)
		s.must(err)
		return now.Counters.Drives["scsi0"].Written >= bootSectorWrites
	})
	s.do("delete", vm, "--delete-data")
}

// replaceAndRollBack is the same story for a VM and for a container.
func replaceAndRollBack(s *scenario, g *guest, dataSlot string) {
	s.step("create")
	g.fields["onNewImage"] = "replace"
	s.apply(g)
	first, data, volume, identity := g.image.latest, g.mark(dataSlot), g.volume(dataSlot), g.identity()
	intact := func(r release) {
		s.Helper()
		g.runs(r)
		expect(s, "the data volume", g.volume(dataSlot), volume)
		s.holds(volume, data)
		expect(s, "the identity", g.identity(), identity)
	}

	s.step("a new image replaces the boot disk, and the old one is kept")
	second := g.rollOut()
	intact(second)
	previous := s.status(g).Previous
	if previous == nil {
		s.Fatal("no previous boot disk is kept")
	}
	s.holds(previous.Volume, first.marker)
	s.applyAgain(g)

	s.step("a bad image is rolled back, and blocked")
	bad := g.image.release(broken)
	s.exits(1, "", "wait", g.ref(), "--digest", string(bad.digest))
	s.await(g, status.RolledBack)
	expect(s, "the digest that failed", s.status(g).FailedDigest, bad.digest)
	intact(second)

	s.step("a newer image goes through")
	intact(g.rollOut())

	s.step("roll back on request")
	s.do("rollback", g)
	intact(second)
}

func vmAdopt(s *scenario) {
	s.step("a person makes a VM")
	vm := s.vm("a")
	system := vm.image.latest
	s.makeByHand(vm, map[string]string{
		"name": vm.name, "memory": "64", "scsihw": "virtio-scsi-pci", "description": "Made by hand", "tags": "legacy",
		"net0":  "virtio,link_down=1,bridge=" + s.bridge,
		"scsi0": s.storage + ":0,import-from=" + system.volume, "boot": "order=scsi0",
		"scsi1": s.storage + ":" + (8 * option.MiB).GiBText() + ",backup=0",
	})
	vm.config["scsi1"] = "{storage: $STORAGE, size: 8M}"
	adoptAndRebuild(s, vm, "scsi1")
}

func (s *scenario) makeByHand(g *guest, params map[string]string) {
	s.Helper()
	params["pool"] = s.name()
	_, err := s.admin.Create(s.ctx, g.address, params)
	s.must(err)
	_, err = s.admin.Start(s.ctx, g.address)
	s.must(err)
	time.Sleep(s.stayUp)
}

// adoptAndRebuild takes a guest that a person made from export to its first rebuild.
func adoptAndRebuild(s *scenario, g *guest, dataSlot string) {
	original, data, before, pid, identity := g.image.latest, g.mark(dataSlot), g.read().Current, g.pid(), g.identity()

	s.step("export and adopt it, which changes only its notes")
	var exported string
	s.eventually("the guest can be exported", func() bool {
		result := s.try("", "export", strconv.Itoa(g.address.VMID))
		exported = result.Stdout
		return result.Code == 0
	})
	s.refuses("--adopt", exported, "apply", "-f", "-")
	s.exits(0, exported, "apply", "-f", "-", "--adopt", "--wait")
	s.exits(0, exported, "plan", "-f", "-")
	after := g.read().Current
	expect(s, "the number of options", len(after), len(before))
	for key, value := range before {
		if key != "description" {
			expect(s, key, after[key], value)
		}
	}

	s.step("release it, and adopt it again")
	s.do("release", g)
	expect(s, "the notes", g.option("description"), before["description"])
	s.exits(0, exported, "apply", "-f", "-", "--adopt", "--wait")

	s.step("naming an image rebuilds nothing")
	g.fields["onNewImage"] = "replace"
	next := g.image.release(good)
	s.pvectl("wait", g.image.ref(), "--digest", string(next.digest))
	s.apply(g)
	g.holds(g.bootSlot, original.marker)
	expect(s, "the process", g.pid(), pid)

	s.step("a rebuild does, and keeps the original until it is deleted")
	s.do("rebuild", g)
	g.runs(next)
	g.holds(dataSlot, data)
	expect(s, "the identity", g.identity(), identity)
	kept := s.detached(g)[""]
	s.holds(kept, original.marker)
	s.free(kept)
	s.freed(kept)
	s.do("delete", g, "--delete-data")
}
