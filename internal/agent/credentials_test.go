package agent_test

import (
	"log/slog"
	"os"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/credential"
	"pve-operator/internal/bus/server"
)

func TestHandedOverCredentialsAreUsedAndFollowed(t *testing.T) {
	t.Parallel()
	c := &cluster{TB: t}
	secured, err := server.Start(server.Config{Listen: "127.0.0.1:0", StateDir: t.TempDir(), NoSync: true, Log: slog.New(slog.DiscardHandler)})
	c.check(err)
	t.Cleanup(secured.Close)
	c.conn, err = secured.Connect("test")
	c.check(err)
	t.Cleanup(c.conn.Close)
	n := c.node("pve1")
	handOver := func() {
		seed, public, err := credential.NewKey()
		c.check(err)
		reply, err := secured.Credentials(t.Context(), api.CredentialsRequest{Create: &api.Credential{Name: "pve1", Role: api.RoleAgent, PublicKey: public}}, nil)
		c.check(err)
		file := credential.File{Name: "pve1", Role: api.RoleAgent, URL: reply.URL, Seed: seed, CA: []byte(reply.CA)}
		n.replace(bus.AgentFile("pve", "pve1"), string(file.Marshal()))
	}

	n.write("local/import/a.qcow2", disk("a"))
	n.launch()
	n.eventually("the file to be read without credentials", func() bool { return n.metric("images") == 1 })
	handOver()
	// Nobody asks for this inventory: it comes with the connection.
	files := n.storageIn("local", bus.StorageOnline).Files
	want(t, "files", volumesOf(files), []string{"local:import/a.qcow2"})
	want(t, "unchanged", must(n, bus.AgentConfirm, stamped(files[0])).Unchanged, true)

	_, err = secured.Credentials(t.Context(), api.CredentialsRequest{Revoke: "pve1"}, nil)
	c.check(err)
	n.eventually("the agent to be shut out", func() bool { return n.metric("nats_connected") == 0 })
	n.forget()
	handOver()
	n.storageIn("local", bus.StorageOnline)

	c.check(os.RemoveAll(n.path("pve/priv")))
	n.outlast()
}
