package spec_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/spec"
	"pve-operator/internal/spec/spectest"
)

func TestAGuestsKeysWinOverItsProfileDownToSubKeys(t *testing.T) {
	for name, c := range map[string]struct{ kind, profile, guest, want string }{
		"fields": {
			"VM", "state: running\nshutdown: {timeout: 1m, force: true}\nkeepPrevious: 7d\nha: {group: rack}\nhealth: {tcp: 22}\nextra: {a: 1, b: 1}",
			"shutdown: {force: false}\nkeepPrevious: 0s\nha: {state: started}\nhealth: {timeout: 1m}\nextra: {b: 2}",
			"state: running\nshutdown: {timeout: 1m, force: false}\nkeepPrevious: 0s\nha: {state: started, group: rack}\nhealth: {tcp: 22, timeout: 1m}\nextra: {a: 1, b: 2}",
		},
		"sub-keys": {
			"VM", "config: {cores: 2, net0: 'virtio,bridge=vmbr0,tag=5', net1: virtio}", "config: {net0: {tag: 7, firewall: false}}",
			"config: {cores: 2, net0: 'virtio,bridge=vmbr0,tag=7,firewall=0', net1: virtio}",
		},
		"a sub-key that rules another out": {
			"VM", "config: {ipconfig0: 'ip=192.0.2.1/24,gw=192.0.2.254'}", "config: {ipconfig0: ip=dhcp}", "config: {ipconfig0: ip=dhcp}",
		},
		"a larger boot disk": {
			"VM", "config: {scsi0: {image: a, storage: data, size: 8G, ssd: 1}}", "config: {scsi0: {size: 40G}}",
			"config: {scsi0: {image: a, storage: data, size: 40G, ssd: 1}}",
		},
		"another image": {
			"VM", "config: {scsi0: {image: a, storage: data}}", "config: {scsi0: {image: b}}", "config: {scsi0: {image: b, storage: data}}",
		},
		"named data never becomes disposable": {
			"VM", "config: {scsi0: {image: a, storage: data, size: 8G}}", "config: {scsi0: {name: system}}",
			"config: {scsi0: {name: system, storage: data, size: 8G}}",
		},
		"another sort of volume": {
			"VM", "config: {scsi1: {storage: data, size: 8G, ssd: 1}, ide2: {cdrom: a}}", "config: {scsi1: 'data:vm-1-disk-0', ide2: none}",
			"config: {scsi1: 'data:vm-1-disk-0', ide2: none}",
		},
		"snippets": {
			"VM", "config: {cicustom: {user: {text: a}, meta: 'local:snippets/m', vendor: {text: v}}}",
			"config: {cicustom: {user: 'local:snippets/u', meta: {text: b}}}",
			"config: {cicustom: {user: 'local:snippets/u', meta: {text: b}, vendor: {text: v}}}",
		},
		"a profile that suits both kinds": {
			"Container", "config: {memory: 1G, net0: {bridge: vmbr0}}", "config: {net0: name=eth0}", "config: {memory: 1024, net0: 'name=eth0,bridge=vmbr0'}",
		},
		"a profile for containers": {
			"Container", "create: {password: {secret: root}}\nconfig: {swap: 0, rootfs: {image: a, storage: data}}", "config: {rootfs: {size: 8G}}",
			"create: {password: {secret: root}}\nconfig: {swap: 0, rootfs: {image: a, storage: data, size: 8G}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			head := "kind: " + c.kind + "\nname: a\nprofile: p\n"
			text := head + c.guest + "\n---\nkind: Profile\nname: p\nnode: pve1\n" + c.profile
			documents, want := stored(t, text), parse(t, head+"node: pve1\n"+c.want)[0]
			set, problems := spec.NewSet(documents)
			if problems != nil {
				t.Fatal(problems)
			}
			if diff := cmp.Diff(want.Guest, set.Guests[want.Ref]); diff != "" {
				t.Error(diff)
			}
			if diff := cmp.Diff(want.Guest, spec.Resolve(documents[0].Guest, documents[1].Guest)); diff != "" {
				t.Error(diff)
			}
			if diff := cmp.Diff(parse(t, text), documents); diff != "" {
				t.Errorf("resolving changed the documents:\n%s", diff)
			}
		})
	}
}

// stored returns documents as they come back from the store.
func stored(t *testing.T, text string) []*spec.Document {
	t.Helper()
	documents := parse(t, text)
	for i, d := range documents {
		var err error
		if documents[i], err = spec.ParseStored(d.JSON()); err != nil {
			t.Fatal(err)
		}
	}
	return documents
}

func TestANewDocumentIsBlamedForAConflictWithStoredOnes(t *testing.T) {
	existing := stored(t, `
{kind: VM, name: old, node: n, vmid: 100, config: {scsi1: {disk: pgdata}}}
---
{kind: Disk, name: pgdata, node: n, volume: "data:vm-1-disk-0"}
---
{kind: Profile, name: small, config: {bios: ovmf}}`)
	for _, c := range []struct{ text, field, cause string }{
		{container + "vmid: 100", "vmid", "vm old has vmid 100 too"},
		{vm + "config: {scsi2: {disk: pgdata}}", "config.scsi2.disk", "vm old uses disk pgdata too"},
		{vm + "config: {scsi2: {disk: pgdta}}", "config.scsi2.disk", `did you mean "pgdata"`},
		{vm + "profile: large", "profile", "there is no profile large"},
		{vm + "profile: small\nconfig: {scsi0: {size: 1G}}", "config.scsi0.storage", "missing"},
		{vm + "config: {cicustom: {user: {hidden: true}}}", "config.cicustom.user", "none is stored"},
		{container + "profile: small", "profile", "does not suit a container: config.bios"},
		{"kind: VM\nname: old\nnode: n", "name", "there is a vm old already"},
	} {
		set, problems := spec.NewSet(append(parse(t, c.text), existing...))
		if len(problems) != 1 || problems[0].File != "test.yaml" || problems[0].Field != c.field || !strings.Contains(problems[0].Message, c.cause) {
			t.Errorf("%s\nwant one problem at %s about %q, got:\n%v", c.text, c.field, c.cause, problems)
		}
		if len(set.Guests) != 1 || set.Guests[existing[0].Ref] != existing[0].Guest || len(set.Disks) != 1 {
			t.Errorf("%s\nleft the set with %v and %v", c.text, set.Guests, set.Disks)
		}
	}
}

func TestAGuestMayComeBeforeItsImageAndShareANameWithOtherKinds(t *testing.T) {
	set := spectest.Set(t, vm+"config: {scsi0: {image: later, storage: data}}\n---\n"+container+"---\n"+image)
	if len(set.Guests) != 2 || len(set.Images) != 1 {
		t.Errorf("got %v and %v", set.Guests, set.Images)
	}
}

func TestADiskInAProfileIsClaimedByEachOfItsGuests(t *testing.T) {
	problems := refusal(t, "kind: Profile\nname: p\nconfig: {scsi1: {disk: d}}\n---\n"+vm+"profile: p\n---\nkind: VM\nname: b\nnode: n\nprofile: p")
	if len(problems) != 1 || problems[0].Name != "b" || !strings.Contains(problems[0].Message, "uses disk d too") {
		t.Error(problems)
	}
}
