package agent

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus"
	"pve-operator/internal/daemon"
)

const (
	credentialsPoll = 2 * time.Second
	// writeLimit bounds how long a server that has stopped reading holds up the agent.
	writeLimit = 5 * time.Second
)

// credentialsFile returns the file that the agent's identity comes from, if one does.
func (a *agent) credentialsFile() string {
	if a.NATS == (bus.Settings{}) {
		return bus.AgentFile(a.PVEDir, a.Node)
	}
	return a.NATS.Credentials
}

// connect replaces the connection to NATS. It fails only on wrong settings. Without
// settings or credentials it tries no default server, since any server can give the agent work.
func (a *agent) connect(ctx context.Context) error {
	settings, file := a.NATS, a.credentialsFile()
	a.credentials, _ = os.ReadFile(file)
	if a.credentials != nil {
		settings.Credentials = cmp.Or(settings.Credentials, file)
	} else if settings == (bus.Settings{}) {
		a.Log.Warn("waiting for credentials; run `pve-orchestrator init` on a node of this cluster, or give --credentials or --nats-url", "file", file)
		return nil
	}

	subscribed := make(chan struct{})
	defer close(subscribed)
	connected := func(*nats.Conn) {
		<-subscribed
		a.Log.Info("connected to NATS")
		a.announce()
	}
	options := []nats.Option{nats.ConnectHandler(connected), nats.ReconnectHandler(connected), nats.ReconnectBufSize(-1), nats.FlusherTimeout(writeLimit)}
	if a.InProcess != nil {
		options = append(options, nats.InProcessServer(a.InProcess.NATS))
	}
	conn, err := bus.Connect(settings, "pve-agent "+a.Node, a.Log, options...)
	if err != nil {
		return &daemon.SettingError{Err: err}
	}
	if err := a.subscribe(ctx, conn); err != nil {
		conn.Close()
		return err
	}
	a.publisher.setConn(conn)
	return nil
}

// followCredentials connects anew when the credentials appear or are replaced,
// so that a node needs no visit after `init` or a rotation.
func (a *agent) followCredentials(ctx context.Context) {
	file := a.credentialsFile()
	if file == "" {
		return
	}
	every(ctx, credentialsPoll, func() {
		// The file vanishes whenever pve-cluster restarts, which is no reason to disconnect.
		if text, err := os.ReadFile(file); err != nil || bytes.Equal(text, a.credentials) {
			return
		}
		a.Log.Info("the credentials have changed", "file", file)
		if err := a.connect(ctx); err != nil {
			a.Log.Error("cannot use the new credentials", "error", err)
		}
	})
}
