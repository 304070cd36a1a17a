package pvesim_test

import (
	"bytes"
	"net/http"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
)

// These expect what Proxmox's source says.

func (l containerLab) createFrom(vmid int, image imagetest.OCI, params ...string) pvesim.Guest {
	l.t.Helper()
	l.file("local:vztmpl/app.tar", image.Archive())
	l.do("POST ", append(params, "vmid="+strconv.Itoa(vmid), "ostemplate=local:vztmpl/app.tar", "rootfs=local-lvm:1")...)
	g, _ := l.Guest(vmid)
	return g
}

func TestAnOCIImageReplacesWhatTheRequestGave(t *testing.T) {
	l := newContainerLab(t)
	request := []string{"entrypoint=/mine", "env=MINE=1", "net0=name=eth0,bridge=vmbr0", "net1=name=eth1,bridge=vmbr0,host-managed=0"}
	g := l.createFrom(200, imagetest.OCI{Text: "release 1", Entrypoint: []string{"sh", "-c"}, Cmd: []string{"echo it's"}, Env: []string{"A=1", "B=2"}}, request...)
	equal(t, "entrypoint", g.Config["entrypoint"], `sh -c 'echo it'\''s'`)
	equal(t, "env", g.Config["env"], "A=1\x00B=2")
	equal(t, "cmode", g.Config["cmode"], "console")
	equal(t, "ostype", g.Config["ostype"], "debian")
	contains(t, "net0", g.Config["net0"], "host-managed=1")
	contains(t, "net1", g.Config["net1"], "host-managed=0")
	contains(t, "the root", l.Head(200, "rootfs"), "release 1")

	g = l.createFrom(201, imagetest.OCI{Cmd: []string{"/sbin/init"}}, request...)
	equal(t, "what a system's image leaves", g.Config["entrypoint"]+" "+g.Config["env"]+g.Config["cmode"], "/mine MINE=1")
	equal(t, "host-managed", bytes.Contains([]byte(g.Config["net0"]), []byte("host-managed")), false)
}

func TestAnOCIImageGivesRawLines(t *testing.T) {
	const halt = "lxc.signal.halt: SIGTERM"
	l := newContainerLab(t)
	for i, c := range []struct {
		image imagetest.OCI
		want  []string
	}{
		{imagetest.OCI{}, []string{halt}},
		{imagetest.OCI{WorkingDir: "/app", StopSignal: "SIGQUIT"}, []string{"lxc.init.cwd: /app", "lxc.signal.halt: SIGQUIT"}},
		{imagetest.OCI{User: "app"}, []string{"lxc.init.uid: 1000", "lxc.init.gid: 1000", "lxc.init.groups: 44", halt}},
		{imagetest.OCI{User: "33"}, []string{"lxc.init.uid: 33", "lxc.init.gid: 33", "lxc.init.groups: ", halt}},
		{imagetest.OCI{User: "app:media"}, []string{"lxc.init.uid: 1000", "lxc.init.gid: 44", halt}},
		{imagetest.OCI{User: "5000"}, []string{"lxc.init.uid: 5000", halt}},
	} {
		if diff := cmp.Diff(c.want, l.createFrom(200+i, c.image).RawLXC); diff != "" {
			t.Errorf("%+v: %s", c.image, diff)
		}
	}
}

func TestRelease8TakesNoOCIArchive(t *testing.T) {
	simulate(t, pvesim.Options{Release: pvesim.Release8}, func(t *testing.T, b bench) {
		check(t, b.WriteFile("pve1", "local:vztmpl/app.tar", imagetest.OCI{}.Archive()))
		b.expect("unable to parse directory volume name", http.MethodPost, "/nodes/pve1/lxc", "vmid", "200", "ostemplate", "local:vztmpl/app.tar", "rootfs", "data:1")
	})
}
