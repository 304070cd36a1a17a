package files

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

var twoNodes = rig.Options{Cluster: pvesim.Options{Nodes: 2}}

const app = "{kind: Image, name: app, match: 'app-*'}\n"

func vm(name, node string) string {
	return "---\n{kind: VM, name: " + name + ", node: " + node + ", onNewImage: replace, health: {timeout: 5s}, config: {agent: true, scsi0: {image: app, storage: data, size: 1G}}}\n"
}

func deleteFile(r *rig.Rig, name string) string {
	r.T.Helper()
	return strings.Join(r.Do(api.VerbDelete, rig.On("file "+name)).Notes, "\n")
}

func wantRefusal(r *rig.Rig, name, words string) {
	r.T.Helper()
	before := r.Get("file").Files
	if _, err := r.TryDo(api.VerbDelete, rig.On("file "+name)); err == nil || !strings.Contains(err.Error(), words) {
		r.T.Errorf("deleting %s gives %v, want %q", name, err, words)
	}
	if after := r.Get("file").Files; !slices.Equal(before, after) {
		r.T.Errorf("the refusal left %+v of %+v", after, before)
	}
}

// pathOf also takes the names that Proxmox does not list, such as that of a checksum file.
func pathOf(r *rig.Rig, node, volume string) string {
	folder, name := path.Split(volume)
	neighbour, err := r.Sim.VolumePath(node, folder+map[string]string{"local:import/": "a.raw", "local:iso/": "a.iso"}[folder])
	r.Must(err)
	return filepath.Join(filepath.Dir(neighbour), name)
}

func put(r *rig.Rig, volume string, content []byte) {
	r.Must(os.WriteFile(pathOf(r, "pve1", volume), content, 0o644))
	r.Rescan()
}

func exists(r *rig.Rig, node, volume string) bool {
	_, err := os.Lstat(pathOf(r, node, volume))
	return err == nil
}

func awaitFile(r *rig.Rig, name string) {
	r.T.Helper()
	r.Until("the Image is "+name, func() bool { return r.Status("image app").File == name })
}

func TestAMistakenFileGoesWithItsCopiesAndNoLongerWins(t *testing.T) {
	rig.Run(t, twoNodes, func(r *rig.Rig) {
		r.AddImage("pve1", "app-1.raw", "system 1")
		r.Converge(app + vm("a", "pve1") + vm("b", "pve2"))
		_, disk := rig.Image("app-99.raw", "system 99")
		put(r, "local:import/app-99.raw.gz", imagetest.Gzip(disk))
		awaitFile(r, "app-99.raw.gz")
		r.Settle()
		files := r.Get("file").Files

		if notes := deleteFile(r, "app-99.raw.gz"); !strings.Contains(notes, "image app is now app-1.raw") || !strings.Contains(notes, "still runs in vm a, vm b") {
			t.Errorf("it says:\n%s", notes)
		}
		for _, f := range files {
			if exists(r, f.Node, f.Volume) != strings.HasSuffix(f.Volume, "app-1.raw") {
				t.Errorf("wrong about %s on %s", f.Volume, f.Node)
			}
		}
		r.Restart()
		if r.Settle(); len(files) != 6 || r.Status("image app").File != "app-1.raw" || !r.Holds("vm a", "scsi0", "system 99") {
			t.Fatalf("there were %+v\n%s", files, r.Statuses())
		}

		// Both ways back that the reply names work.
		r.Do(api.VerbRollback, rig.On("vm a"))
		if r.Settle(); !r.Holds("vm a", "scsi0", "system 1") {
			t.Errorf("no rollback:\n%s", r.Statuses())
		}
		r.Apply("{kind: Image, name: app, match: 'app-*', pin: app-1.raw}")
		if r.Settle(); !r.Holds("vm b", "scsi0", "system 1") {
			t.Errorf("the pin did nothing:\n%s", r.Statuses())
		}
	})
}

func TestAFileInUseIsNotDeleted(t *testing.T) {
	rig.Run(t, twoNodes, func(r *rig.Rig) {
		digest := r.AddImage("pve1", "app-1.raw", "system 1")
		for _, pin := range []string{"app-1.raw", "'" + digest.Short() + "'"} {
			r.Converge("{kind: Image, name: app, match: 'app-*', pin: " + pin + "}")
			wantRefusal(r, "app-1.raw", "pinned by image app")
		}

		r.Apply(app)
		release := r.Sim.HoldStorage("pve1", "data")
		r.Apply(vm("a", "pve1"))
		r.Until("the import runs", func() bool { s := r.Status("vm a").Step; return s != nil && s.Task != "" })
		wantRefusal(r, "app-1.raw", "is being imported")
		release()
		r.Await("vm a", status.Converged)
		wantRefusal(r, r.Guest("vm a").Volumes["scsi0"], "no agent lists")

		r.AddImage("pve1", "setup.iso", "setup")
		r.AddImage("pve2", "setup.iso", "setup")
		r.Must(r.Sim.Seed(pvesim.Seed{VMID: 400, Node: "pve2", Config: "name: printer\nide2: local:iso/setup.iso,media=cdrom\n"}))
		wantRefusal(r, "setup.iso", "400")
		r.StopAgent("pve1")
		r.StopAgent("pve2")
		r.Settle()
		wantRefusal(r, "setup.iso", "mounted by guest 400")
		r.StartAgent("pve1")
		r.StartAgent("pve2")
		r.Settle()
		r.AsRoot("PUT", "/nodes/pve2/qemu/400/config", "ide2", "none,media=cdrom")
		if deleteFile(r, "setup.iso"); exists(r, "pve1", "local:iso/setup.iso") || exists(r, "pve2", "local:iso/setup.iso") {
			t.Error("the ISO is still there")
		}
	})
}

func TestASilentNodeDoesNotBringADeletedFileBack(t *testing.T) {
	rig.Run(t, twoNodes, func(r *rig.Rig) {
		r.AddImage("pve1", "app-1.raw", "system 1")
		r.AddImage("pve2", "app-2.raw", "system 2")
		r.Converge(app)
		r.StopAgent("pve2")
		r.Restart()
		r.Settle()
		if notes := deleteFile(r, "app-2.raw"); !strings.Contains(notes, "storage local on pve2 is out of reach") {
			t.Errorf("it says:\n%s", notes)
		}
		r.Restart()
		awaitFile(r, "app-1.raw")
		before := len(r.History("image app"))
		r.StartAgent("pve2")
		r.Until("the file is removed", func() bool { return !exists(r, "pve2", "local:import/app-2.raw") })
		r.Rescan()
		r.Until("it is not listed", func() bool { return len(r.Get("file").Files) == 1 })
		if r.Settle(); slices.ContainsFunc(r.History("image app")[before:], func(s api.Status) bool { return s.File == "app-2.raw" }) {
			t.Error("the deleted file won again")
		}

		r.AddImage("pve2", "app-2.raw", "system 2")
		awaitFile(r, "app-2.raw")
	})
}

func TestANameMeansOneFile(t *testing.T) {
	rig.Run(t, twoNodes, func(r *rig.Rig) {
		good, bad := r.AddImage("pve1", "app-1.raw", "good"), r.AddImage("pve2", "app-1.raw", "bad")
		r.Apply(app)
		r.Await("image app", status.ImageConflict)
		wantRefusal(r, "app-1.raw", "2 different files")
		deleteFile(r, bad.Short())

		r.AddImage("pve1", "app-11.raw", "good")
		awaitFile(r, "app-11.raw")
		if notes := deleteFile(r, "local:import/app-11.raw"); !strings.Contains(notes, "app-1.raw on pve1 has the same bytes and stays") {
			t.Errorf("it says:\n%s", notes)
		}
		r.AddImage("pve1", "app-2.raw", "removed by hand")
		awaitFile(r, "app-2.raw")
		r.RemoveFile("pve1", "local:import/app-2.raw")
		put(r, "local:import/app-3.qcow2", []byte("<html>404</html>"))
		r.Until("the rejected file alone is listed", func() bool {
			return len(r.Get("file app-2.raw").Files) == 0 && len(r.Get("file app-3.qcow2").Files) == 1
		})
		deleteFile(r, "app-2.raw")
		deleteFile(r, "app-3.qcow2")
		if s := r.Await("image app", status.Converged); s.Digest != good || len(s.Detail.Candidates) != 1 {
			t.Errorf("got %+v", s.Detail)
		}
	})
}
