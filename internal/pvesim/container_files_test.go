package pvesim_test

import (
	"testing"

	"pve-operator/internal/pvesim"
)

func TestACopyOfAContainerKeepsItsFilesAndLogin(t *testing.T) {
	const containers, source = "/nodes/pve1/lxc", "/nodes/pve1/lxc/100"
	for name, duplicate := range map[string]func(bench) (vmid int){
		"migration": func(b bench) int {
			check(b.t, b.Migrate(100, "pve2"))
			return 100
		},
		"full clone": func(b bench) int {
			b.must("POST", source+"/clone", "newid", "101")
			return 101
		},
		"linked clone": func(b bench) int {
			b.must("POST", source+"/template")
			b.must("POST", source+"/clone", "newid", "101")
			return 101
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, pvesim.Options{Nodes: 2, Storages: pvesim.BlockStorages()}, func(t *testing.T, b bench) {
				const template = "local:vztmpl/os.tar.gz"
				check(t, b.WriteFile("pve1", template, pvesim.Template(template, "os")))
				b.must("POST", containers, "vmid", "100", "ostemplate", template, "rootfs", "local-zfs:1", "password", "secret")
				vmid := duplicate(b)
				_, files := b.ContainerFiles(vmid, "rootfs")
				equal(t, "os-release", files["etc/os-release"], "ID=debian\n")
				equal(t, "password", b.ContainerLogin(vmid).Password, "secret")
			})
		})
	}
}
