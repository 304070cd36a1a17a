package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/internal/spec"
)

const (
	bySlot    = "/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_drive-"
	ownVolume = "scsi1: {storage: data, size: 1G}"
)

func formatting(device, fs string) string {
	return fmt.Sprintf(`cicustom: {vendor: {text: "#cloud-config\nfs_setup: [{device: %s, partition: none, filesystem: %s}]"}}`, device, fs)
}

func withConfig(head string, config ...string) string {
	return "---\n" + head + "\nconfig:\n  " + strings.Join(config, "\n  ") + "\n"
}

func bootingVM(config ...string) string {
	return withConfig("kind: VM\nname: web\nnode: pve1", append(config, "scsi0: {image: os, storage: data}")...)
}

func expectWipe(t *testing.T, problems spec.Problems, want, text string) {
	t.Helper()
	if got := problems.Error(); (got == "") != (want == "") || !strings.Contains(got, want) {
		t.Errorf("got %q, want %q, for:\n%s", got, want, text)
	}
}

func TestASnippetMayNotFormatAKeptVolume(t *testing.T) {
	anyDisk := formatting("/dev/sda", "ext4")
	for text, want := range map[string]string{
		bootingVM(anyDisk, ownVolume): "web.yaml:6:14: vm web: config.cicustom.vendor: the vendor snippet, line 2: fs_setup with partition: none formats /dev/sda " +
			"without looking at it, whatever overwrite says, so a new boot disk can cost the data in scsi1; write partition: auto",
		bootingVM(anyDisk, "virtio0: {disk: pg}", "sata1: {volume: 'data:vm-9-disk-0'}"):                                                      "sata1 or virtio0",
		bootingVM(formatting(bySlot+"scsi1-part1", "ext4"), ownVolume, "scsi2: {disk: pg}"):                                                   "data in scsi1;",
		bootingVM(formatting("/dev/sdb", "swap"), ownVolume):                                                                                  "data in scsi1;",
		withConfig("kind: Profile\nname: base", anyDisk) + "---\nkind: VM\nname: web\nnode: pve1\nprofile: base\nconfig: {" + ownVolume + "}": "profile base: config.cicustom.vendor: the vendor snippet, line 2",

		bootingVM(anyDisk): "",
		bootingVM(anyDisk, "efidisk0: {storage: data}", "ide2: {cloudinit: data}", "scsi1: {disk: pg, ro: true}"): "",
		bootingVM(formatting(bySlot+"scsi0-part4", "ext4"), ownVolume):                                            "",
		bootingVM(formatting(bySlot+"scsi1", "swap"), ownVolume):                                                  "",
		withConfig("kind: VM\nname: web\nprofile: elsewhere", anyDisk, "scsi0: {size: 20G}"):                      "",
	} {
		_, problems := spec.Parse(spec.Source{Name: "web.yaml", Text: text})
		expectWipe(t, problems, want, text)
	}
}

func TestOnlyAnOfferedSnippetIsRefused(t *testing.T) {
	parse := func(text string) *spec.Document {
		documents, problems := spec.Parse(spec.Source{Name: "new.yaml", Text: text})
		if len(problems) > 0 {
			t.Fatal(problems)
		}
		return documents[0]
	}
	const profile, heir = "kind: Profile\nname: base", "kind: VM\nname: web\nnode: pve1\nprofile: base"
	snippet := formatting("/dev/sdb", "ext4")
	badProfile, goodProfile := parse(withConfig(profile, snippet)), parse(withConfig(profile, "cores: 2"))
	plain, bad := parse(withConfig(heir, ownVolume)), parse(withConfig(heir, ownVolume, snippet))
	for name, c := range map[string]struct {
		profile, guest *spec.Document
		want           string
	}{
		"both stored":                 {badProfile.Stored(), plain.Stored(), ""},
		"the Profile of a bad guest":  {goodProfile, bad.Stored(), ""},
		"a bad Profile":               {badProfile, plain.Stored(), "scsi1 of vm web; write partition: auto"},
		"a guest of a bad Profile":    {badProfile.Stored(), plain, "vm web: profile: in profile base, the vendor snippet, line 2"},
		"a bad guest, with a Profile": {goodProfile.Stored(), bad, "vm web: config.cicustom.vendor"},
	} {
		set, problems := spec.NewSet([]*spec.Document{c.profile, c.guest})
		expectWipe(t, problems, c.want, name)
		if c.want == "" && set.Guests[c.guest.Ref] == nil {
			t.Errorf("%s: the guest has left the set", name)
		}
	}
}
