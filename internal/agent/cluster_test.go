package agent_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"pve-operator/internal/bus"
)

func TestStoragesFollowTheirConfig(t *testing.T) {
	n := startNode(t)
	n.write("data/disks/a.qcow2", disk("a"))
	n.write("data/other/b.qcow2", disk("b"))
	const data = "dir: data\n\tpath DIR/data\n\tcontent import\n"
	n.storages(data + "\tcontent-dirs import=disks\n")
	n.file(bus.ImageAdded, "data:import/a.qcow2")

	n.storages(data + "\tcontent-dirs import=other\n")
	n.file(bus.ImageAdded, "data:import/b.qcow2")
	want(t, "files", volumesOf(n.inventory("data")), []string{"data:import/b.qcow2"})

	n.storages(data + "\tnodes pve2\n")
	want(t, "storages left", n.storageIn("data", bus.StorageGone).Storages, []string{"local"})
	want(t, "its series", n.metric("storage_state", "data"), 0)
}

func TestAnUnmountedStorageIsUnknownAndNotWrittenTo(t *testing.T) {
	n := newCluster(t).node("pve1")
	n.write("nas/import/beneath-the-mount.qcow2", disk("a"))
	n.storages("nfs: nas\n\tpath DIR/nas\n\tcontent import,snippets\n")
	n.start()
	n.event("the reason", func(e bus.AgentEvent) bool {
		return e.Inventory != nil && e.Inventory.Storage.State == bus.StorageUnknown && strings.HasSuffix(e.Inventory.Storage.Reason, "nas is not mounted")
	})
	refused(n, bus.AgentConfirm, bus.StampedVolume{Volume: "nas:import/a.qcow2"}, bus.AgentUnavailable, "not mounted")
	refused(n, bus.AgentSnippet, bus.SnippetRequest{Storage: "nas", Name: "a.yaml"}, bus.AgentUnavailable, "not mounted")
	want(t, "its folders", n.names("nas"), []string{"import"})
	want(t, "the next best", must(n, bus.AgentSnippet, bus.SnippetRequest{Name: "a.yaml"}).Volume, "local:snippets/a.yaml")
}

func TestAStorageThatVanishesIsUnknownUntilItIsBack(t *testing.T) {
	n := startNode(t)
	file := n.drop("a.qcow2", disk("a"))
	n.check(os.Rename(n.path("local"), n.path("away")))
	n.event("unknown", func(e bus.AgentEvent) bool {
		return e.Inventory != nil && strings.Contains(e.Inventory.Storage.Reason, "no such file")
	})
	n.check(os.Rename(n.path("away"), n.path("local")))
	want(t, "files", n.inventory("local"), []bus.ImageFile{file})
	want(t, "events", n.history(file.Volume), kinds(bus.ImageAdded))
	n.outlast()
}

func TestASharedStorageIsReadOnlyByTheAgentThatIsAssigned(t *testing.T) {
	c := newCluster(t)
	one, two := c.node("pve1"), c.node("pve2")
	one.write("shared/import/a.qcow2", disk("a"))
	for _, n := range []*node{one, two} {
		n.storages("dir: shared\n\tpath " + one.path("shared") + "\n\tcontent import\n\tshared 1\n")
		n.start().storageIn("shared", bus.StorageStandby)
	}
	must(one, bus.AgentAssign, bus.AssignRequest{Reads: []string{"shared"}})
	file := one.file(bus.ImageAdded, "shared:import/a.qcow2")
	one.heartbeat("what it reads", func(beat bus.Heartbeat) bool { return slices.Equal(beat.Reads, []string{"shared"}) })
	want(t, "bytes that the other hashed", two.metric("hashed_bytes_total"), 0)

	must(one, bus.AgentAssign, bus.AssignRequest{})
	must(two, bus.AgentAssign, bus.AssignRequest{Reads: []string{"shared"}})
	want(t, "the same file", two.file(bus.ImageAdded, file.Volume), file)
	one.eventually("standby", func() bool { return one.metric("storage_state", "shared", "standby") == 1 })
	want(t, "images counted on standby", one.metric("images", "shared"), 0)
}

func TestEditsToThisNodesGuestsAreReported(t *testing.T) {
	n := startNode(t)
	next := func() bus.GuestChanges {
		return *n.event("guest changes", func(e bus.AgentEvent) bool { return e.Guests != nil && !e.Guests.All }).Guests
	}
	n.heartbeat("that it watches guests", func(beat bus.Heartbeat) bool { return beat.WatchesGuests })
	n.guests(1, 2, `"100": {"node": "pve1", "type": "qemu", "version": 2}, "101": {"node": "pve2", "type": "lxc", "version": 1}`)
	want(t, "changes", next(), bus.GuestChanges{VMIDs: []int{100}})

	n.check(os.Rename(n.path("pve"), n.path("unmounted")))
	n.heartbeat("that it does not", func(beat bus.Heartbeat) bool { return !beat.WatchesGuests })
	n.outlast() // the storages are kept meanwhile
}

func TestTheAgentOutlivesNATS(t *testing.T) {
	n := newCluster(t).node("pve1")
	n.server.Stop()
	n.write("local/import/before.qcow2", disk("before"))
	n.launch()
	for i, name := range []string{"during-1.qcow2", "during-2.qcow2"} {
		n.write("local/import/"+name, disk(name))
		n.eventually("the file to be read", func() bool { return n.metric("images") == float64(i+2) })
		n.forget()
		n.server.Restart()
		n.eventually("the connection", func() bool { return n.metric("nats_connected") == 1 && n.conn.Flush() == nil })
		want(t, "files", len(n.inventory("local")), i+2)
		n.server.Stop()
		n.eventually("the disconnection", func() bool { return n.metric("nats_connected") == 0 })
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	n := startNode(t)
	for _, test := range []struct{ call, body, text string }{
		{"confirm", `{"version": 1, "request": 7}`, "malformed"},
		{"confirm", `{"version": 2, "request": {}}`, "version 2"},
		{"confirm", `{"version": 1, "request": {"volume": "local:import/../../x"}}`, "not a volume id"},
		{"format.disk", ``, "does not know"},
	} {
		msg, err := n.conn.Request("pve.agent.pve1."+test.call, []byte(test.body), patience)
		n.check(err)
		var reply bus.AgentReply[json.RawMessage]
		n.check(json.Unmarshal(msg.Data, &reply))
		wantRefusal(t, reply.Error, bus.AgentInvalid, test.text)
	}
	refused(n, bus.AgentConfirm, bus.StampedVolume{Volume: "other:import/a.qcow2"}, bus.AgentNotFound, `"other"`)
	refused(n, bus.AgentConfirm, bus.StampedVolume{Volume: "local:images/100"}, bus.AgentNotFound, `"images"`)
}

func TestMetricsFollowTheConventions(t *testing.T) {
	n := startNode(t)
	n.drop("a.qcow2", disk("a"))
	problems, err := testutil.GatherAndLint(n.registry)
	n.check(err)
	want(t, "problems", problems, nil)
}
