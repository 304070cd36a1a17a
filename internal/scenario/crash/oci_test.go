package crash

import (
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// oci returns the image in a file that is named app-VERSION.tar. Each version has a user of its own.
func (f file) oci() (_ imagetest.OCI, isOCI bool) {
	version, isOCI := strings.CutPrefix(strings.TrimSuffix(f.name, ".tar"), "app-")
	return imagetest.OCI{Text: f.text, User: "100" + version, Cmd: []string{"/serve-" + version}, Env: []string{"VERSION=" + version}}, isOCI
}

func (f file) content() (volid string, content []byte) {
	volid, content = rig.Image(f.name, f.text)
	if image, isOCI := f.oci(); isOCI {
		content = image.Archive()
	}
	return volid, content
}

func (f file) add(r *rig.Rig) {
	if image, isOCI := f.oci(); isOCI {
		r.AddOCI("pve1", f.name, image)
	} else {
		r.AddImage("pve1", f.name, f.text)
	}
}

var (
	firstApp, newApp = file{"app-1.tar", "system 1"}, file{"app-2.tar", "system 2"}
	ociDoc           = strings.Replace(containerDoc, "match: root-", "match: app-", 1) + "  env: {MODE: mine}\n"
	rollBackOCI      = command{api.VerbRollback, rig.On("container dns")}
)

var ociOperations = []operation{
	{name: "destroy for an OCI image", early: firstApp.add, before: ociDoc, image: newApp, ends: only("container dns", status.Converged), holds: containerRuns("system 2")},
	{
		name: "roll back to an OCI image", early: firstApp.add, before: ociDoc, prepare: updatedTo(newApp), command: rollBackOCI,
		ends: only("container dns", status.Outdated), holds: containerRuns("system 1"),
	},
	{
		name: "undo roll back to an OCI image", dies: true, early: firstApp.add, before: ociDoc, command: rollBackOCI,
		prepare: func(r *rig.Rig) {
			r.Mark("container dns", "rootfs", pvesim.WordCrash)
			updatedTo(newApp)(r)
		},
		ends: only("container dns", status.RollbackFailed), holds: containerRuns("system 2"),
	},
}
