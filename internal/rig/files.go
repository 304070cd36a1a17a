package rig

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
)

const imageSize = 16 << 10

// Image returns the volume id on storage local, and the bytes, of a disk image
// (.raw, .qcow2), an ISO or a container template (.tar, .tar.gz, .tar.zst). A
// volume that is made from it holds text, which may have sim: words.
func Image(name, text string) (volid string, content []byte) {
	switch {
	case strings.HasSuffix(name, ".iso"):
		return "local:iso/" + name, imagetest.ISO([]byte(text))
	case strings.Contains(name, ".tar"):
		return "local:vztmpl/" + name, pvesim.Template(name, text)
	}
	disk := imagetest.Raw([]byte(text+"\n"), imageSize)
	copy(disk[510:], "\x55\xaa")
	if strings.HasSuffix(name, ".qcow2") {
		disk = imagetest.QCOW2(disk, imageSize)
	}
	return "local:import/" + name, disk
}

// AddImage puts an Image's file on a node, and returns once the orchestrator lists it.
func (r *Rig) AddImage(node, name, text string) image.Digest {
	r.T.Helper()
	volid, content := Image(name, text)
	return r.addListed(node, volid, content)
}

// AddOCI is AddImage for an OCI archive, whose name ends in .tar.
func (r *Rig) AddOCI(node, name string, oci imagetest.OCI) image.Digest {
	r.T.Helper()
	return r.addListed(node, "local:vztmpl/"+name, oci.Archive())
}

func (r *Rig) addListed(node, volid string, content []byte) image.Digest {
	r.T.Helper()
	r.AddFile(node, volid, content)
	digest := imagetest.Digest(content)
	r.Until(volid+" is listed", func() bool {
		return slices.ContainsFunc(r.Get(api.KindFile).Files, func(file api.FileStatus) bool {
			return file.Node == node && file.Volume == volid && file.Digest == digest
		})
	})
	return digest
}

// AddFile writes any file of a storage, and waits for nothing.
func (r *Rig) AddFile(node, volid string, content []byte) {
	r.T.Helper()
	r.Note("added %s on %s", volid, node)
	r.Must(r.Sim.WriteFile(node, volid, content))
	r.Rescan()
}

// RemoveFile deletes any file of a storage, and waits for nothing.
func (r *Rig) RemoveFile(node, volid string) {
	r.T.Helper()
	path, err := r.Sim.VolumePath(node, volid)
	r.Must(err)
	r.Must(os.Remove(path))
	r.Rescan()
}

// Rescan has the agents look at their storages now, and not within half a minute.
func (r *Rig) Rescan() {
	r.T.Helper()
	r.Must(r.Conn.Publish(bus.AllAgentsInventory, nil))
}

// HooksDir is the orchestrator's folder of hooks.
func (r *Rig) HooksDir() string { return r.hooksDir }

// AddHook makes a hook of a shell script. The clock stands still while it runs.
func (r *Rig) AddHook(name, script string) {
	r.T.Helper()
	r.Must(os.WriteFile(filepath.Join(r.hooksDir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

// SecretsDir is the orchestrator's folder of secrets.
func (r *Rig) SecretsDir() string { return filepath.Join(r.dir, "secrets") }

// StoreDir is where NATS keeps all that the orchestrator stores.
func (r *Rig) StoreDir() string { return r.nats.dir }

// AddSecret sets what {secret: name} means.
func (r *Rig) AddSecret(name, value string) {
	r.T.Helper()
	r.Must(os.MkdirAll(r.SecretsDir(), 0o700))
	r.Must(os.WriteFile(filepath.Join(r.SecretsDir(), name), []byte(value+"\n"), 0o600))
}
