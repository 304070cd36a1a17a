package option_test

import (
	"maps"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/testkit/shared"
)

const (
	vm = option.VM
	ct = option.Container
)

func TestComparisonIsByMeaning(t *testing.T) {
	for _, c := range []struct {
		guest                 option.GuestType
		key, written, proxmox string
		same                  bool
	}{
		{vm, "onboot", "Yes", "1", true},
		{vm, "onboot", "off", "", true},
		{vm, "tablet", "false", "", false},
		{vm, "agent", "true", "enabled=1", true},
		{vm, "agent", "1,guest-fsfreeze=0", "1,freeze-fs-on-backup=0", true},
		{vm, "memory", "2GiB", "2048", true},
		{vm, "memory", "2048", "current=2049", false},
		{vm, "cpulimit", "1.50", "1.5", true},
		{vm, "cpu", "cputype=host", "host", true},
		{vm, "tags", "Web, db", "db;web", true},
		{vm, "tags", "web", "db;web", false},
		{vm, "hotplug", "true", "disk,network,usb", true},
		{vm, "boot", "order=scsi0;net0", "order=net0;scsi0", false},
		{vm, "net0", "bridge=vmbr0,model=virtio,macaddr=bc:24:11:aa:00:01", "virtio=BC:24:11:AA:00:01,bridge=vmbr0,firewall=0", true},
		{vm, "net0", "virtio,bridge=vmbr0,tag=10", "virtio,bridge=vmbr0,tag=100", false},
		{vm, "scsi0", "data:vm-100-disk-0,size=1024G,discard=true,backup=1", "data:vm-100-disk-0,discard=on,size=1T", true},
		{vm, "scsi0", "data:vm-100-disk-0,bps_rd=1048576", "data:vm-100-disk-0,mbps_rd=1", true},
		{vm, "sshkeys", "ssh-ed25519 AAA+/ a@b\r\n\r\n", "ssh-ed25519%20AAA%2B%2F%20a%40b%0A", true},
		{vm, "ipconfig0", "ip6=2001:DB8:0::10/64", "ip6=2001:db8::10/64", true},
		{vm, "vmgenid", "1", "7079e97c-50e3-4079-afe7-23e67566b946", true},
		{vm, "vmgenid", "0", "7079e97c-50e3-4079-afe7-23e67566b946", false},
		{ct, "description", "one \r\ntwo", "one\ntwo\n", true},
		{ct, "nameserver", "192.0.2.1,192.0.2.2", "192.0.2.1 192.0.2.2", true},
		{ct, "nameserver", "192.0.2.2,192.0.2.1", "192.0.2.1 192.0.2.2", false},
		{ct, "cpuunits", "50000", "10000", true},
		{ct, "swap", "0", "", true},
		{ct, "swap", "512", "", false},
		{ct, "env", "A=1\nB=2", "A=1\x00B=2", true},
		{ct, "net0", "name=eth0,ip=DHCP", "ip=dhcp,name=eth0,type=veth", true},
		{ct, "mp0", "data:subvol-100-disk-1,mp=/srv,backup=1", "data:subvol-100-disk-1,mp=/srv", false},
	} {
		o := lookup(t, c.guest, c.key)
		written, err := o.Parse(c.written)
		if err != nil {
			t.Errorf("%s: %v", c.key, err)
		} else if stored := o.Read(c.proxmox); o.Equal(written, stored) != c.same || o.Equal(stored, written) != c.same {
			t.Errorf("%s: %q and %q: want same = %v", c.key, c.written, c.proxmox, c.same)
		}
	}
}

func TestMergeKeepsWhatIsNotNamed(t *testing.T) {
	for _, c := range []struct{ key, have, want, merged string }{
		{"net0", "virtio=bc:24:11:aa:00:01,bridge=vmbr0,firewall=1", "virtio,bridge=vmbr1", "virtio=bc:24:11:aa:00:01,bridge=vmbr1,firewall=1"},
		{"net0", "virtio=bc:24:11:aa:00:01", "virtio=BC:24:11:AA:00:01", "virtio=bc:24:11:aa:00:01"},
		{"net0", "virtio,warp=9", "e1000", "e1000,warp=9"},
		{"hostpci0", "01:00.0,pcie=1", "mapping=gpu", "mapping=gpu,pcie=1"},
		{"ipconfig0", "ip=192.0.2.10/24,gw=192.0.2.1", "ip=dhcp", "ip=dhcp"},
		{"machine", "pc-q35-9.0", "q35", "pc-q35-9.0"},
	} {
		o := lookup(t, vm, c.key)
		if got := o.Format(o.Merge(o.Read(c.have), o.Read(c.want), map[string]string{"ostype": "win11"})); got != c.merged {
			t.Errorf("%s: %q over %q gives %q, want %q", c.key, c.want, c.have, got, c.merged)
		}
	}
}

func TestCostOfAChange(t *testing.T) {
	const disk = "data:vm-100-disk-0"
	for _, c := range []struct {
		guest                   option.GuestType
		key, have, want, config string
		effect                  option.Effect
		root                    bool
	}{
		{vm, "cores", "1", "2", "", option.Restart, false},
		{vm, "ciuser", "a", "b", "", option.Live, false},
		{vm, "net0", "virtio,bridge=a", "virtio,bridge=b", "hotplug: 0", option.Live, false},
		{vm, "net0", "", "virtio,bridge=b", "hotplug: 0", option.Restart, false},
		{vm, "scsi1", "", disk, "", option.Live, false},
		{vm, "sata1", "", disk, "", option.Restart, false},
		{vm, "scsi0", disk, "", "boot: order=scsi0\nscsi0: " + disk, option.Restart, false},
		{vm, "scsi0", disk, disk + ",mbps=5", "", option.Live, false},
		{vm, "scsi0", disk, disk + ",ssd=1", "", option.Restart, false},
		{vm, "scsi1", "", "/dev/sdb", "", option.Live, true},
		{vm, "ide2", "none,media=cdrom", "local:iso/a.iso,media=cdrom", "", option.Live, false},
		{vm, "efidisk0", disk, disk + ",efitype=4m", "", option.CreateOnly, false},
		{vm, "hostpci0", "01:00.0", "mapping=gpu", "", option.Restart, true},
		{vm, "hostpci0", "", "mapping=gpu", "", option.Restart, false},
		{ct, "unprivileged", "1", "0", "", option.CreateOnly, false},
		{ct, "features", "", "nesting=1", "unprivileged: 1", option.Restart, false},
		{ct, "features", "", "nesting=1", "", option.Restart, true},
		{ct, "features", "", "keyctl=0", "unprivileged: 1", option.Restart, true},
		{ct, "mp0", "", "/srv,mp=/srv", "", option.Live, true},
	} {
		o, config := lookup(t, c.guest, c.key), shared.GuestConfig(c.config)
		have, want := o.Read(c.have), o.Read(c.want)
		if effect, root := o.Effect(have, want, config), o.NeedsRoot(have, want, config); effect != c.effect || root != c.root {
			t.Errorf("%s from %q to %q with %q: %s, root %v; want %s, root %v", c.key, c.have, c.want, c.config, effect, root, c.effect, c.root)
		}
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]string{
		"20G": "20G", "20 GiB": "20G", "20gb": "20G", "1.5t": "1536G", ".5M": "512K", "0.1G": "103M", "4096B": "4K",
		"20": "", "-1G": "", "1e3G": "", "G": "", "20P": "", "99999999999T": "", "": "",
	} {
		size, err := option.ParseSize(text)
		if (err == nil) != (want != "") || (err == nil && size.String() != want) {
			t.Errorf("%q gives %s, %v; want %q", text, size, err, want)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		size := option.Size(rapid.Int64Range(1, 1<<30).Draw(t, "MiB")) * option.MiB
		if allocated, err := option.ParseSize(size.GiBText() + "G"); err != nil || allocated != size || option.ReadSize(size.String()) != size {
			t.Fatalf("%d is printed as %s and allocated as %s GiB", size, size, size.GiBText())
		}
	})
}

func TestOwnerOfAVolume(t *testing.T) {
	for id, want := range map[string]int{
		"lvm:vm-100-disk-0": 100, "zfs:subvol-101-disk-1": 101, "zfs:base-9000-disk-0/vm-102-disk-0": 102,
		"dir:108/vm-100-disk-1.raw": 108, "dir:9000/base-9000-disk-0.qcow2/103/vm-103-disk-0.qcow2": 103,
		"dir:iso/vm-100-disk-0.iso": 0, "/dev/pve/vm-100-disk-0": 0, "san:0.0.1.scsi-36": 0, "none": 0,
		"drbd:pm-0a1b2c3d_104": 104, "direct:lun3": 0,
	} {
		if got, ok := option.OwnerOf(id); got != want || ok != (want != 0) || option.OwnerIsUnknown(id) {
			t.Errorf("%s is owned by %d, %v; want %d", id, got, ok, want)
		}
	}
	for _, id := range []string{"nas:vol-vm-100-disk-0-lun5", "nas:pool/vm-100-disk-0", "san:0.0.1.scsi-36:100", "lvm:vm-99999999999999999999-disk-0"} {
		if _, ok := option.OwnerOf(id); ok || !option.OwnerIsUnknown(id) {
			t.Errorf("the owner of %s passes for known", id)
		}
	}
}

func TestRealConfigsSurviveReadingAndWriting(t *testing.T) {
	for folder, guest := range map[string]option.GuestType{"vm": vm, "ct": ct} {
		for file, config := range shared.GuestConfigs(t, folder) {
			for key, text := range config {
				o := lookup(t, guest, key)
				if value := o.Read(text); !maps.Equal(value, o.Read(o.Format(value))) {
					t.Errorf("%s: %s: %q is written as %q", file, key, text, o.Format(value))
				}
			}
		}
	}
}

// FuzzPropertyString checks, for every option, that what a document may say
// reads back from Proxmox with the same meaning, and that no text adds a sub-key.
func FuzzPropertyString(f *testing.F) {
	for _, seed := range []string{
		"1", "2G", "virtio=BC:24:11:00:00:01,bridge=vmbr0", "data:vm-100-disk-0,size=1.5T,bps=1000,serial=a%20b", "order=scsi0;net0",
		"name=eth0,ip=192.0.2.10/24", "a,backup=0", "a\nlock: backup", "file=a=b", ",,=,", "x;y z", "%zz", "\x00", "\xff",
	} {
		f.Add(seed)
	}
	options := writableOptions()
	f.Fuzz(func(t *testing.T, text string) {
		for _, o := range options {
			if read := o.Read(text); o.HasSubKeys() && !o.Equal(read, o.Read(o.Format(read))) {
				t.Errorf("%s: %q is read as %q and written as %q", o.Name, text, read, o.Format(read))
			}
			if value, err := o.Parse(text); err == nil {
				checkReadsBack(t, o, value)
			}
			for _, subKey := range o.SubKeyNames() {
				if value := (option.Value{}); o.Refusal == "" && o.Set(value, subKey, text) == nil {
					checkReadsBack(t, o, value)
				}
			}
		}
	})
}

func checkReadsBack(t *testing.T, o *option.Option, value option.Value) {
	t.Helper()
	sent := o.Format(value)
	back := o.Read(sent)
	if !o.Equal(value, back) || len(back) > len(value) || (strings.Contains(sent, "\n") && o.Name != "description") {
		t.Errorf("%s: %q is sent as %q and read back as %q", o.Name, value, sent, back)
	}
}
