package sandbox_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
)

const (
	imageDocument = "kind: Image\nname: os\nmatch: os-*.raw\n"
	vmDocument    = `---
kind: VM
name: %s
node: %s
onNewImage: %s
config:
  agent: true
  boot: order=scsi0;net0
  net0: virtio,bridge=vmbr0
  scsi0: {image: os, storage: fast, size: 1G}
  scsi1: {storage: data, size: 1G}
  ide0: {cloudinit: data}
`
)

// resource is read from the JSON as a stranger would, without our types.
type resource struct {
	Name   string
	Status struct {
		Phase, Digest string
		VMID          int
		Outdated      bool
	}
}

func request[Reply any](t *testing.T, conn *nats.Conn, subject, body string) (reply Reply) {
	t.Helper()
	msg, err := conn.Request(subject, []byte(body), sandboxtest.Patience)
	if err != nil {
		t.Fatal(err)
	}
	if msg.Header.Get("Nats-Service-Error") != "" || json.Unmarshal(msg.Data, &reply) != nil {
		t.Fatalf("%s: %s", subject, msg.Data)
	}
	return reply
}

// awaitStatus reads status messages until each VM has met the condition.
func awaitStatus(t *testing.T, statuses *nats.Subscription, names []string, met func(resource) bool) map[string]resource {
	t.Helper()
	latest := map[string]resource{}
	for slices.ContainsFunc(names, func(name string) bool { return !met(latest[name]) }) {
		msg, err := statuses.NextMsg(sandboxtest.Patience)
		if err != nil {
			t.Fatalf("%v; the VMs stand at %+v", err, latest)
		}
		var r resource
		if err := json.Unmarshal(msg.Data, &r); err != nil {
			t.Fatal(err)
		}
		latest[r.Name] = r
	}
	return latest
}

func digestOf(file []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(file)) }

func TestABareNATSClientRollsOutAnImageAndKeepsTheData(t *testing.T) {
	box := sandboxtest.Start(t, sandbox.Config{Cluster: pvesim.Options{Nodes: 2}})
	conn := box.Connect()
	statuses, err := conn.SubscribeSync("pve.status.vm.*")
	if err != nil {
		t.Fatal(err)
	}
	names, v1, v2 := []string{"web-1", "web-2", "web-3", "legacy"}, sandboxtest.Disk("v1"), sandboxtest.Disk("v2")
	documents := imageDocument + fmt.Sprintf(vmDocument, "web-1", "pve1", "replace") + fmt.Sprintf(vmDocument, "web-2", "pve1", "replace") +
		fmt.Sprintf(vmDocument, "web-3", "pve2", "replace") + fmt.Sprintf(vmDocument, "legacy", "pve1", "ignore")

	// The documents come before their image, and wait for it.
	if err := conn.Publish("pve.desired", []byte(documents)); err != nil {
		t.Fatal(err)
	}
	awaitStatus(t, statuses, names, func(r resource) bool { return r.Status.Phase == "Waiting" })
	box.AddImage("pve1", "local", "import/os-1.raw", v1)
	created := awaitStatus(t, statuses, names, func(r resource) bool { return r.Status.Phase == "Ready" && r.Status.Digest == digestOf(v1) })

	before := map[string]pvesim.Guest{}
	for name, r := range created {
		before[name], _ = box.Cluster.Guest(r.Status.VMID)
		writeData(t, box, before[name], "the data of "+name)
	}

	box.AddImage("pve1", "local", "import/os-2.raw", v2)
	awaitStatus(t, statuses, names, func(r resource) bool {
		return r.Status.Phase == "Ready" && (r.Status.Digest == digestOf(v2) || r.Name == "legacy" && r.Status.Outdated)
	})

	var power []pvesim.PowerEvent
	for name, was := range before {
		is, _ := box.Cluster.Guest(was.VMID)
		boot, restarts := v2, 1
		if name == "legacy" {
			boot, restarts = v1, 0
		}
		if !bytes.HasPrefix(box.Cluster.Head(is.VMID, "scsi0"), boot[:512]) || !bytes.HasPrefix(box.Cluster.Head(is.VMID, "scsi1"), []byte("the data of "+name)) {
			t.Errorf("%s has the wrong bytes on a disk", name)
		}
		for _, key := range []string{"smbios1", "net0", "boot", "scsi1", "ide0"} {
			if was.Config[key] == "" || is.Config[key] != was.Config[key] {
				t.Errorf("%s: %s was %q, and is %q", name, key, was.Config[key], is.Config[key])
			}
		}
		history := box.Cluster.PowerHistory(is.VMID)
		if !is.Running || len(history) != 1+2*restarts {
			t.Fatalf("%s: %+v", name, history)
		}
		power = append(power, history[1:]...)
	}
	slices.SortFunc(power, func(a, b pvesim.PowerEvent) int { return a.Time.Compare(b.Time) })
	for pair := range slices.Chunk(power, 2) {
		if pair[0].VMID != pair[1].VMID {
			t.Errorf("two VMs were down at once: %+v", power)
		}
	}

	box.Cluster.ForgetRequests()
	applied := request[struct {
		Results []struct{ Name, Result string }
	}](t, conn, "pve.api.apply", documents)
	for _, result := range applied.Results {
		if result.Result != "unchanged" {
			t.Errorf("a second apply: %+v", result)
		}
	}
	// A plan looks at each guest after the apply, and so would find any work.
	planned := request[struct {
		Resources []struct{ Name, Action string }
	}](t, conn, "pve.api.plan", documents)
	for _, r := range planned.Resources {
		if r.Action != "none" {
			t.Errorf("a plan after the rollout: %+v", r)
		}
	}
	if writes := box.Cluster.Writes(); len(writes) > 0 || len(applied.Results) != 1+len(before) {
		t.Errorf("a second apply of %v gave %+v, and wrote %v", slices.Collect(maps.Keys(before)), applied, writes)
	}
}

func writeData(t *testing.T, box *sandboxtest.Box, guest pvesim.Guest, text string) {
	t.Helper()
	path, err := box.Cluster.VolumePath(guest.Node, guest.Volumes["scsi1"])
	if err != nil {
		t.Fatal(err)
	}
	disk, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer disk.Close()
	if _, err := disk.WriteString(text); err != nil {
		t.Fatal(err)
	}
}
