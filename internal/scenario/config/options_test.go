package config

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pve-operator/internal/pve/option"
)

// Each is away from its default, so that it has to be written.
const everyVMOption = `
 acpi: false
 agent: {enabled: true, fstrim_cloned_disks: true, freeze-fs: false, type: isa}
 allow-ksm: false
 audio0: {device: AC97, driver: none}
 autostart: true
 balloon: 256
 bios: ovmf
 boot: {order: [net0, scsi0]}
 cicustom: {vendor: {text: "#cloud-config"}}
 cipassword: correct horse
 citype: nocloud
 ciupgrade: true
 ciuser: admin
 cores: 2
 cpu: {cputype: host, flags: [+aes, -pcid], hidden: true, phys-bits: host, hv-vendor-id: pve}
 cpulimit: 1.50
 cpuunits: 20000
 description: "two\nlines"
 freeze: true
 hotplug: [usb, cpu]
 ipconfig0: {ip: 192.0.2.10/24, gw: 192.0.2.1, ip6: "2001:DB8::10/64", gw6: "2001:DB8::1"}
 keyboard: de
 kvm: false
 localtime: true
 machine: {type: q35, viommu: virtio, enable-s3: false}
 memory: 1G
 migrate_downtime: 0.5
 migrate_speed: 100
 name: Web.example.org
 nameserver: [192.0.2.53, "2001:db8::53"]
 net0: {model: virtio, bridge: vmbr0, firewall: true, link_down: true, mtu: 1400, queues: 2, rate: 12.50, tag: 10, trunks: [20, 30-40]}
 numa: true
 numa0: {cpus: [0-1, 2-3], memory: 1024, hostnodes: 0, policy: bind}
 onboot: true
 ostype: l26
 protection: true
 reboot: false
 rng0: {source: /dev/urandom, max_bytes: 512, period: 500}
 scsihw: virtio-scsi-single
 searchdomain: example.org
 serial0: socket
 shares: 500
 smbios1: {base64: true, serial: c2VyaWFs}
 sockets: 2
 sshkeys: ` + firstKey + `
 startdate: 2026-01-31T12:00:00
 startup: {order: 1, up: 30, down: 60}
 tablet: false
 tags: [b, A]
 tdf: true
 usb0: {host: spice, usb3: true}
 vcpus: 3
 vga: {type: qxl, memory: 32, clipboard: vnc}
 vmstatestorage: data
 watchdog: {model: ib700, action: reset}`

const everyContainerOption = `
 arch: amd64
 cmode: shell
 console: false
 cores: 2
 cpulimit: 1.50
 cpuunits: 20000
 debug: true
 description: "two\nlines"
 entrypoint: /bin/sh -c "sleep 1d"
 env: ["A=1,2", B=two words]
 features: {nesting: true}
 hostname: dns.example.org
 memory: 1G
 nameserver: [192.0.2.53, "2001:db8::53"]
 net0: {name: eth0, bridge: vmbr0, ip: 192.0.2.10/24, gw: 192.0.2.1, ip6: auto, firewall: true, mtu: 1400, rate: 12.50, tag: 10, trunks: [20, 30]}
 onboot: true
 ostype: debian
 protection: true
 searchdomain: Example.org
 startup: {order: 1, up: 30}
 swap: 0
 tags: [b, A]
 timezone: Europe/Berlin
 tty: 4
 unprivileged: true`

func TestEveryOptionThatATokenMaySetIsSetKeptAndDropped(t *testing.T) {
	for _, guest := range []struct {
		ref     string
		build   func(...string) string
		table   *option.Table
		options string
		// left need a mapping of the cluster, or the old form of boot.
		left []string
	}{
		{web, func(lines ...string) string { return vm(append(lines, cloudInit)...) }, option.For(option.VM), everyVMOption, []string{"hostpci", "virtiofs", "bootdisk"}},
		{dns, container, option.For(option.Container), everyContainerOption, nil},
	} {
		for _, o := range guest.table.Options() {
			named := strings.Contains(guest.options, "\n "+o.Name+":") || strings.Contains(guest.options, "\n "+o.Name+"0:")
			if o.Role == option.Setting && o.Privilege != option.RootOnly && !named && !slices.Contains(guest.left, o.Name) {
				t.Errorf("%s lacks %s", guest.ref, o.Name)
			}
		}
		bare := guest.build("restart: auto", "shutdown: {force: true}")
		full := guest.build(append(strings.Split(guest.options, "\n"), "restart: auto", "shutdown: {force: true}")...)

		t.Run("a new "+guest.ref, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(full)
				s.ran(guest.ref, 1)
			})
		})
		t.Run("a running "+guest.ref, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(bare)
				before := s.Guest(guest.ref).Config
				s.reach(full)
				s.reach(bare)
				s.ran(guest.ref, 3)
				after := s.Guest(guest.ref).Config
				maps.DeleteFunc(after, func(key, text string) bool {
					o, _ := guest.table.Lookup(key)
					return key == "description" || text == before[key] || o.Equal(o.Read(text), o.DefaultValue())
				})
				if len(after) > 0 {
					s.T.Errorf("dropping the options left %v", after)
				}
			})
		})
	}
}

func TestCPUFlagsNeedNoCPUType(t *testing.T) {
	run(t, func(s site) {
		for _, cpu := range []string{"{flags: +aes}", "host,flags=+aes", "{flags: -pcid}"} {
			s.reach(vm("state: stopped", " cpu: "+cpu))
		}
		s.has(web, "cpu", "kvm64,flags=-pcid")
	})
}
