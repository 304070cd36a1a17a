package export_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"pve-operator/internal/cluster"
	"pve-operator/internal/export"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/testkit/shared"
)

const installation = "home"

func vm(vmid int, config string) cluster.Guest {
	return cluster.Guest{VMID: vmid, Node: "pve1", Type: option.VM, Config: shared.GuestConfig(config)}
}

func container(vmid int, config string) cluster.Guest {
	guest := vm(vmid, config)
	guest.Type = option.Container
	return guest
}

// exported returns the documents as a user gets them: printed, and read again.
func exported(t rapid.TB, site export.Cluster, guests ...cluster.Guest) (text string, documents []*spec.Document, notes string) {
	t.Helper()
	var observed []*cluster.Guest
	for _, guest := range guests {
		guest.Config = maps.Clone(guest.Config)
		guest.ReadNotes(installation)
		observed = append(observed, &guest)
	}
	made, remarks := export.Documents(observed, site)
	text = spec.YAML(made...)
	if len(made) > 0 {
		var problems spec.Problems
		if documents, problems = spec.Parse(spec.Source{Name: "export.yaml", Text: text}); problems != nil {
			t.Fatalf("the export is refused:\n%v\n%s", problems, text)
		}
	}
	return text, documents, strings.Join(remarks, "\n")
}

func TestExportIsTidy(t *testing.T) {
	talos := vm(820, `agent: 1
boot: order=scsi0;ide2;net0
cpu: x86-64-v2-AES
digest: 0123
efidisk0: local-lvm:vm-820-disk-1,efitype=4m,size=4M
hostpci0: 0000:01:00.0,pcie=1
ide0: local-lvm:vm-820-cloudinit,media=cdrom
ide2: pve-shared:iso/nocloud-amd64.iso,media=cdrom,size=300M
meta: creation-qemu=9.0.2,ctime=1725975013
name: Talos.Lab
net0: virtio=BC:24:11:2C:69:EC,bridge=vmbr0,firewall=1
scsi0: local-lvm:vm-820-disk-0,size=32G
scsi1: gone:vm-900-disk-0,backup=0,size=1T
scsi2: /dev/disk/by-id/ata-WDC_1234,size=3726G
smbios1: uuid=b3247ab1-1fe6-428e-965b-08a1b64a8746
vmgenid: 7079e97c-50e3-4079-afe7-23e67566b946
`)
	talos.Pool, talos.HA = "lab", &cluster.HA{State: "started", Group: "rack-a"}
	dns := container(200, `hostname: dns
mp0: /srv/zones,mp=/var/lib/bind
rootfs: data:basevol-200-disk-0,size=4G
template: 1
`)
	got, _, notes := exported(t, export.Cluster{}, talos, dns)
	want := `kind: Container
name: dns
node: pve1
vmid: 200
state: template
config:
  hostname: dns
  mp0: {volume: /srv/zones, mp: /var/lib/bind}
  rootfs: {storage: data, size: 4G}
---
kind: VM
name: talos-lab
node: pve1
vmid: 820
pool: lab
ha: {state: started, group: rack-a}
config:
  agent: true
  boot: order=scsi0;ide2;net0
  cpu: x86-64-v2-AES
  efidisk0: {storage: local-lvm, efitype: 4m}
  hostpci0: 0000:01:00.0,pcie=1
  ide0: {cloudinit: local-lvm}
  ide2: {cdrom: 'pve-shared:iso/nocloud-amd64.iso'}
  name: Talos.Lab
  net0: virtio=BC:24:11:2C:69:EC,bridge=vmbr0,firewall=1
  scsi0: {storage: local-lvm, size: 32G}
  scsi1: {volume: 'gone:vm-900-disk-0', backup: false}
  scsi2: {volume: /dev/disk/by-id/ata-WDC_1234}
`
	if diff := cmp.Diff(want, got); diff != "" || notes != "" {
		t.Errorf("export (-want +got):\n%s\n%s\nnotes: %s", diff, got, notes)
	}
}

var firstOwner = regexp.MustCompile(`(?:vm|base)-(\d+)-disk`)

// Each config is exported as the owner of its volumes, and as another guest.
func TestRealConfigsExportWithoutLoss(t *testing.T) {
	for folder, guestType := range map[string]option.GuestType{"vm": option.VM, "ct": option.Container} {
		for file, config := range shared.GuestConfigs(t, folder) {
			vmids := []int{5000}
			if match := firstOwner.FindStringSubmatch(fmt.Sprint(config)); match != nil {
				owner, _ := strconv.Atoi(match[1])
				vmids = append(vmids, owner)
			}
			for _, vmid := range vmids {
				t.Run(fmt.Sprintf("%s/%s/%d", folder, file, vmid), func(t *testing.T) {
					guest := cluster.Guest{VMID: vmid, Node: "pve1", Type: guestType, Config: config}
					text, documents, notes := exported(t, export.Cluster{}, guest)
					if len(documents) != 1 {
						t.Fatalf("got %d documents; notes: %s", len(documents), notes)
					}
					var leftOut []string
					if config["ostype"] == "redhat" { // Proxmox's own API refuses it.
						leftOut = []string{"ostype"}
					}
					if diff := cmp.Diff(leftOut, differences(guest, documents[0].Guest)); diff != "" {
						t.Errorf("options that differ (-want +got):\n%s\n%s\n%s", diff, text, notes)
					}
				})
			}
		}
	}
}

// differences lists the options whose meaning the document does not have.
func differences(guest cluster.Guest, g *spec.Guest) []string {
	var keys []string
	for _, key := range slices.Sorted(maps.Keys(guest.Config)) {
		o, known := option.For(guest.Type).Lookup(key)
		var same bool
		switch {
		case !known:
			same = g.Extra[key] == guest.Config[key]
		case key == "template":
			same = (g.State == spec.Template) == (guest.Config[key] == "1")
		case o.Refusal != "" || (key == "vmgenid" && guest.Config[key] != "0"):
			same = g.Settings[key] == nil
		case o.Role == option.Setting:
			have := o.Read(guest.Config[key])
			delete(have, "uuid")
			same = o.Equal(have, g.Settings[key])
		default:
			same = describes(g.Volumes[key], guest.VMID, o, o.Read(guest.Config[key]))
		}
		if !same {
			keys = append(keys, key)
		}
	}
	return keys
}

func describes(v spec.Volume, vmid int, o *option.Option, have option.Value) bool {
	id, size, isMedium := have[o.VolumeKey()], option.ReadSize(have["size"]), have["media"] == "cdrom"
	maps.DeleteFunc(have, func(key, _ string) bool { return key == o.VolumeKey() || key == "size" || key == "media" })
	owner, _ := option.OwnerOf(id)
	return o.Equal(have, v.Options) && map[spec.VolumeSource]bool{
		spec.Own:       !isMedium && owner == vmid && v.Storage == option.StorageOf(id) && (v.Size == size || o.Role == option.Firmware),
		spec.Existing:  !isMedium && v.ID == id,
		spec.CDROM:     isMedium && v.ID == id,
		spec.CloudInit: option.IsCloudInit(id) && v.Storage == option.StorageOf(id),
	}[v.Source]
}

func TestWhatNoDocumentCanSayIsLeftOutWithANote(t *testing.T) {
	for name, c := range map[string]struct {
		guest              cluster.Guest
		kept, gone, noteOf string
	}{
		"password":         {vm(100, "ciuser: admin\ncipassword: hunter2"), "ciuser", "hunter2", "cipassword"},
		"newer password":   {vm(100, "cores: 2\nvncpassword: hunter2"), "cores", "hunter2", "vncpassword"},
		"newer sub-key":    {vm(100, "net0: virtio,bridge=vmbr0,warp=9"), "bridge=vmbr0", "warp", "net0.warp"},
		"newer value":      {vm(100, "cores: 2\nostype: win99"), "cores", "win99", "ostype"},
		"contradiction":    {vm(100, "memory: 512\nballoon: 1024"), "memory", "balloon", "balloon"},
		"detached volume":  {vm(100, "cores: 2\nunused0: data:vm-100-disk-3"), "cores", "unused", "data:vm-100-disk-3"},
		"lock":             {vm(100, "cores: 2\nlock: backup"), "cores", "lock", "locked (backup)"},
		"unusable key":     {vm(100, "cores: 2\nscsi99: data:vm-100-disk-3"), "cores", "scsi99", "scsi99"},
		"mounted twice":    {container(100, "mp0: /a,mp=/srv\nmp1: /b,mp=/srv"), "mp0", "mp1", "mp1"},
		"raw LXC settings": {container(100, "cores: 2\nlxc: lxc.idmap"), "cores", "idmap", "raw LXC"},
	} {
		t.Run(name, func(t *testing.T) {
			text, _, notes := exported(t, export.Cluster{}, c.guest)
			if !strings.Contains(text, c.kept) || strings.Contains(text, c.gone) || !strings.Contains(notes, c.noteOf) || strings.Contains(notes, "hunter2") {
				t.Errorf("want %q, no %q, and a note on %q; got:\n%s\n%s", c.kept, c.gone, c.noteOf, text, notes)
			}
		})
	}
}

func TestNewerOptionGoesUnderExtra(t *testing.T) {
	_, documents, _ := exported(t, export.Cluster{}, vm(100, "warp-drive: 1,speed=9"))
	if got := documents[0].Guest.Extra["warp-drive"]; got != "1,speed=9" {
		t.Errorf("extra holds %q", got)
	}
}

func TestVolumeInTwoSlotsIsNotOwn(t *testing.T) {
	_, documents, _ := exported(t, export.Cluster{}, vm(100, "scsi0: data:vm-100-disk-1,size=1G\nscsi1: data:vm-100-disk-1,size=1G\nscsi2: data:vm-100-disk-10,size=1G"))
	for slot, want := range map[string]spec.VolumeSource{"scsi0": spec.Existing, "scsi1": spec.Existing, "scsi2": spec.Own} {
		if got := documents[0].Guest.Volumes[slot].Source; got != want {
			t.Errorf("%s is %s, want %s", slot, got, want)
		}
	}
}

func TestMarkedGuests(t *testing.T) {
	digest := image.DigestOf([32]byte{1})
	marked := func(change func(*mark.Mark)) cluster.Guest {
		m := &mark.Mark{
			Version: mark.Version, Installation: installation, Role: mark.RoleGuest, Kind: spec.KindVM, Name: "db-1", VMID: 120,
			UUID:    "b3247ab1-1fe6-428e-965b-08a1b64a8746",
			Boot:    &mark.Origin{Image: "debian", Digest: digest},
			Volumes: []mark.Volume{{Name: "pgdata", Slot: "scsi1"}},
		}
		guest := vm(120, "name: renamed\nsmbios1: uuid="+m.UUID+"\nscsi1: data:vm-120-disk-1,size=9G\nscsi0: data:vm-120-disk-0,size=4G,serial="+m.Boot.Serial())
		change(m)
		guest.Config["description"] = mark.Join("Ask the DBA first.", m)
		return guest
	}
	stored, problems := spec.Parse(spec.Source{Text: "{kind: VM, name: db-1, node: pve1, onNewImage: replace, config: {cipassword: hunter2}}"})
	if problems != nil {
		t.Fatal(problems)
	}
	store := map[spec.Ref]*spec.Document{stored[0].Ref: stored[0]}
	foreign := []string{"name: renamed\nnode", "Ask the DBA first.", "serial: "}

	for name, c := range map[string]struct {
		change func(*mark.Mark)
		stored map[spec.Ref]*spec.Document
		want   []string
	}{
		"managed":            {func(*mark.Mark) {}, store, []string{"name: db-1", "vmid: 120", "onNewImage: replace"}},
		"store lost":         {func(*mark.Mark) {}, nil, []string{"name: db-1", "name: renamed", "image: debian", "name: pgdata", "Ask the DBA first."}},
		"clone":              {func(m *mark.Mark) { m.VMID = 119 }, store, foreign},
		"vmid reused":        {func(m *mark.Mark) { m.UUID = "00000000-1fe6-428e-965b-08a1b64a8746" }, store, foreign},
		"other installation": {func(m *mark.Mark) { m.Installation = "work" }, store, foreign},
		"holder":             {func(m *mark.Mark) { m.Role, m.Held = mark.RoleHolder, &mark.Held{} }, store, nil},
	} {
		t.Run(name, func(t *testing.T) {
			text, _, _ := exported(t, export.Cluster{Stored: c.stored}, marked(c.change))
			for _, want := range c.want {
				if !strings.Contains(text, want) {
					t.Errorf("no %q in:\n%s", want, text)
				}
			}
			if strings.Contains(text, "pve-operator") || strings.Contains(text, "hunter2") || (c.want == nil && text != "") {
				t.Errorf("too much is exported:\n%s", text)
			}
		})
	}
	if stored[0].Guest.VMID != 0 {
		t.Error("the export changed the stored document")
	}
}

func TestNamesAreValidUniqueAndStable(t *testing.T) {
	names := rapid.OneOf(
		rapid.SampledFrom([]string{"", "web", "Web", "web.", "web-100", "web-101", "vm-100", "taken", "007", strings.Repeat("a", 62) + ".b"}),
		rapid.StringMatching(`[a-zA-Z0-9]([a-zA-Z0-9.-]{0,70}[a-zA-Z0-9])?`),
	)
	taken := spec.Ref{Kind: spec.KindContainer, Name: "taken"}
	rapid.Check(t, func(t *rapid.T) {
		site := export.Cluster{Names: map[int]string{}, Stored: map[spec.Ref]*spec.Document{taken: {Ref: taken, Guest: &spec.Guest{Ref: taken}}}}
		var guests []cluster.Guest
		for i, name := range rapid.SliceOfN(names, 1, 5).Draw(t, "names") {
			guests = append(guests, vm(100+i, "name: "+name))
			if site.Names[100+i] = name; name == "" {
				site.Names[100+i] = fmt.Sprintf("VM %d", 100+i)
			}
		}
		_, together, _ := exported(t, site, guests...) // The parser refuses a name that is invalid or repeated.
		for i, guest := range guests {
			_, alone, notes := exported(t, site, guest)
			if alone[0].Name != together[i].Name || alone[0].Name == taken.Name {
				t.Fatalf("guest %d is %s alone and %s among the others", guest.VMID, alone[0].Name, together[i].Name)
			}
			if got := alone[0].Guest.Settings["name"][option.Scalar]; got != guest.Config["name"] && notes == "" {
				t.Fatalf("guest %d would be renamed from %q to %q", guest.VMID, guest.Config["name"], got)
			}
		}
	})
}

func TestAVolumeThatADriverMovesIsLeftOut(t *testing.T) {
	for id, exports := range map[string]bool{
		"local-lvm:vm-9999-pvc-0b0a7a4e-1c3f":      false,
		"local:9999/vm-9999-pvc-0b0a7a4e-1c3f.raw": false,
		"local-lvm:vm-100-pvc-0b0a7a4e-1c3f":       false,
		"local-lvm:vm-9999-docker-logs":            false,
		"local-lvm:vm-200-disk-0":                  true,
		"san:0.0.1.scsi-3600a0980":                 true,
	} {
		text, _, notes := exported(t, export.Cluster{}, vm(100, "scsi1: "+id+",size=1G"))
		if strings.Contains(text, "scsi1") != exports || strings.Contains(notes, id) == exports {
			t.Errorf("%s is exported as:\n%s%s", id, text, notes)
		}
	}
}

func TestAnISOThatIsADiskDoesNotBecomeACDROM(t *testing.T) {
	text, _, notes := exported(t, export.Cluster{}, vm(100, "ide2: local:iso/loader.iso,media=disk\nsata0: local:iso/loader.iso,media=cdrom"))
	if strings.Contains(text, "ide2") || !strings.Contains(text, "sata0") || !strings.Contains(notes, "ide2 is left out") {
		t.Errorf("got:\n%s%s", text, notes)
	}
}

func TestOnlySnippetsWithCredentialsAreHidden(t *testing.T) {
	for snippet, hides := range map[string]bool{
		"users: [{name: a, lock_passwd: false, sudo: 'ALL=(ALL) NOPASSWD:ALL', ssh_authorized_keys: [ssh-ed25519 AAAAC3]}]\nssh_pwauth: false": false,
		"packages: [nginx]\nruncmd: [[curl, 'https://example.org:8443/a']]":                                                                    false,
		"users: [{hashed_passwd: x}]":                    true,
		"runcmd: [usermod -p '$y$j9T$salt$hash' root]":   true,
		"chpasswd: {list: 'root:hunter2'}":               true,
		`{"passwd": {"users": [{"passwordHash": "x"}]}}`: true,
		"machine:\n  token: abc.def":                     true,
		"runcmd: [tailscale up --authkey tskey-1]":       true,
		"content: -----BEGIN OPENSSH PRIVATE KEY-----":   true,
		"apt: {proxy: 'http://me:hunter2@proxy'}":        true,
		"write_files: [{encoding: b64, content: eA==}]":  true,
	} {
		document := &spec.Document{Guest: &spec.Guest{Snippets: map[string]string{"user": snippet}}}
		got, hidden := export.WithoutCredentials(document)
		if (got.Guest.Snippets["user"] == "") != hides || (len(hidden) > 0) != hides || document.Guest.Snippets["user"] != snippet {
			t.Errorf("%q: hid %v", snippet, hidden)
		}
	}
}
