package data_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const (
	debianRoot = "rootfs: {image: debian, storage: local-lvm, size: 1G}"
	leased     = "net0: name=eth0,bridge=vmbr0,ip=dhcp"
	notesMount = "mp0: {name: notes, storage: local-lvm, size: 1G, mp: /var/lib/notes}"
	follows    = "^onNewImage: replace"
)

// releaseSystem adds a template with systemd, dhclient, and folders that belong to a service.
func (s site) releaseSystem(version int) {
	s.T.Helper()
	name := fmt.Sprintf("debian-%d.tar.zst", version)
	s.AddFile("pve1", "local:vztmpl/"+name, imagetest.Zstd(imagetest.Archive(
		imagetest.Member{Name: "./etc/os-release", Data: fmt.Appendf(nil, "ID=debian\nVERSION_ID=%d\n", version)},
		imagetest.Member{Name: "./etc/dhcp/dhclient.conf", Data: []byte("request routers;\n")},
		imagetest.Member{Name: "./usr/lib/systemd/systemd"},
		imagetest.Folder("./var/lib/notes", 900+version), imagetest.Folder("./srv/later", 800+version))))
	s.Apply("{kind: Image, name: debian, match: debian-*.tar.zst}")
	s.Until(name+" is chosen", func() bool { return strings.Contains(s.Status("image debian").Message, name) })
	s.Settle()
}

func (s site) ownerIs(slot string, want int) {
	s.T.Helper()
	owner, _ := s.Sim.ContainerFiles(s.Guest(ct).VMID, slot)
	s.expect(owner == want, "%s belongs to %d, want %d", slot, owner, want)
}

func (s site) notesOf(document string) string {
	s.T.Helper()
	return strings.Join(s.Plan(document)[ct].Notes, "\n")
}

func TestEachRootIsFittedAndOnlyANewVolumeIsWrittenTo(t *testing.T) {
	run(t, func(s site) {
		s.releaseSystem(1)
		lines := []string{follows, debianRoot, leased, notesMount}
		s.says(s.notesOf(container("c", lines...)), "keeps /var/lib/notes (mp0) and its SSH host keys")
		s.Converge(container("c", lines...))
		vmid := s.Guest(ct).VMID
		isFitted := func(version int) {
			s.T.Helper()
			s.is(ct, status.Converged)
			_, root := s.Sim.ContainerFiles(s.Guest(ct).VMID, "rootfs")
			s.says(root["etc/os-release"], fmt.Sprintf("VERSION_ID=%d", version))
			s.says(root["etc/dhcp/dhclient.conf"], "request routers;", "send dhcp-client-identifier = hardware;")
			s.expect(root["etc/pve-operator-guest/"] == "0", "the root has no service: %v", root)
			_, volume := s.Sim.ContainerFiles(vmid, "mp0")
			s.expect(volume[fmt.Sprintf(".ssh-host-keys-%d/", vmid)] == "0" && volume[".pve-operator-owner/"] == "901", "the volume has %v", volume)
			left, err := filepath.Glob(filepath.Join(s.Sim.StorageDir("pve1", "local"), "template", "cache", ".*fitted*"))
			s.expect(err == nil && len(left) == 0, "left behind: %v, %v", left, err)
		}
		isFitted(1)
		s.releaseSystem(2)
		isFitted(2)
		notes := strings.Join(s.Do(api.VerbRebuild, rig.On(ct)).Notes, "\n")
		s.expect(strings.Contains(notes, "and its SSH host keys") && !strings.Contains(notes, "DHCP"), "a rebuild says: %s", notes)
		s.Settle()

		s.Apply(container("c", append(lines, "unprivileged: false")...))
		s.is(ct, status.RecreateNeeded)
		s.do(api.VerbRebuild, recreate(ct))
		isFitted(2)
	})
}

func TestThePlanSaysWhatANewRootCannotKeep(t *testing.T) {
	run(t, func(s site) {
		s.releaseSystem(1)
		s.says(s.notesOf(container("c", follows, debianRoot, leased)), "no mount point of its own")
		s.says(s.notesOf(container("c", follows, debianRoot, leased, notesMount, "ostype: opensuse")), "with ostype opensuse, each new root may be a new DHCP client")
		alpine := s.notesOf(container("c", follows, debianRoot, leased, notesMount, "ostype: alpine"))
		s.says(alpine, "new SSH host keys", "belongs to root")
		s.expect(!strings.Contains(alpine, "DHCP"), "BusyBox goes by the MAC address, and the plan says: %s", alpine)

		// Its template went in as it is, as all did in earlier releases.
		s.Converge(container("c", debianRoot, leased, notesMount, "ostype: unmanaged"))
		_, root := s.Sim.ContainerFiles(s.Guest(ct).VMID, "rootfs")
		s.expect(root["etc/dhcp/dhclient.conf"] == "request routers;\n", "an unmanaged root has %v", root)
		s.says(s.notesOf(container("c", follows, debianRoot, leased, notesMount, "ostype: debian")),
			"its address may change that once", fmt.Sprintf("install -d -m 700 /var/lib/notes/.ssh-host-keys-%d", s.Guest(ct).VMID))
	})
}

func TestAnAddedMountPointTakesItsFoldersOwnerOnce(t *testing.T) {
	later := func(size string, more ...string) string {
		return container("c", append(more, follows, "^restart: auto", debianRoot, "mp1: {storage: local-lvm, size: "+size+", mp: /srv/later}")...)
	}
	t.Run("while it runs", func(t *testing.T) {
		run(t, func(s site) {
			s.releaseSystem(1)
			s.Converge(container("c", follows, debianRoot))
			s.staysUp(ct, func() {
				s.Converge(later("1G"))
				s.Converge(later("2G"))
			})
			s.says(s.Guest(ct).Config["mp1"], "size=2G")
			s.ownerIs("mp1", 801)
			s.writesNothing(func() { s.Converge(later("2G")) })
			s.releaseSystem(2)
			s.is(ct, status.Converged)
			s.ownerIs("mp1", 801)
			s.expect(!strings.Contains(s.Guest(ct).Config["mp1"], "keepattrs"), "mp1 is %s", s.Guest(ct).Config["mp1"])
		})
	})
	t.Run("while it is stopped", func(t *testing.T) {
		run(t, func(s site) {
			s.releaseSystem(1)
			s.Converge(container("c", follows, debianRoot, "^state: stopped"))
			s.Converge(later("1G", "^state: stopped"))
			s.Converge(later("1G", "^state: running"))
			s.releaseSystem(2)
			s.ownerIs("mp1", 801)
		})
	})
	t.Run("on Proxmox VE 8", func(t *testing.T) {
		on8 := options(1)
		on8.Cluster.Release = pvesim.Release8
		rig.Run(t, on8, func(r *rig.Rig) {
			s := site{r}
			s.releaseSystem(1)
			s.Converge(container("c", follows, debianRoot))
			s.says(s.notesOf(later("1G")), "before Proxmox VE 9.2 an added mount point belongs to root")
			s.Converge(later("1G"))
			s.ownerIs("mp1", 0)
		})
	})
}

func TestTheUserOfAnOCIImageCanWriteToItsVolumes(t *testing.T) {
	run(t, func(s site) {
		app := imagetest.OCI{Cmd: []string{"/app"}, User: "app", Volumes: []string{"/data"}, Layers: [][]imagetest.Member{{imagetest.Folder("var/www", 33)}}}
		s.AddOCI("pve1", "app-1.tar", app)
		s.Apply("{kind: Image, name: app, match: app-*.tar}")
		lines := []string{follows, "rootfs: {image: app, storage: local-lvm, size: 1G}",
			"mp0: {storage: local-lvm, size: 1G, mp: /data}", "mp1: {storage: local-lvm, size: 1G, mp: /var/www}"}
		s.Converge(container("c", lines...))
		s.ownerIs("mp0", 1000)
		s.ownerIs("mp1", 33)

		app.Volumes, app.Layers = []string{"/data", "/cache"}, [][]imagetest.Member{{imagetest.Folder("cache", 1000)}}
		s.AddOCI("pve1", "app-2.tar", app)
		s.Settle()
		s.Converge(container("c", append(lines, "mp2: {storage: local-lvm, size: 1G, mp: /cache}")...))
		s.ownerIs("mp2", 1000)
		s.ownerIs("mp1", 33)
	})
}

func TestARootThatFollowsAnOCIImageIsFitted(t *testing.T) {
	run(t, func(s site) {
		s.releaseSystem(1)
		s.AddOCI("pve1", "ct-2.tar", imagetest.OCI{User: "app"})
		s.Converge(container("c", follows, leased))
		s.Converge(container("c", follows, debianRoot, leased))
		_, root := s.Sim.ContainerFiles(s.Guest(ct).VMID, "rootfs")
		s.says(root["etc/dhcp/dhclient.conf"], "send dhcp-client-identifier = hardware;")
	})
}
