// Command pve-orchestrator takes documents over NATS, and makes a Proxmox VE
// cluster match them.
package main

import (
	"context"
	"errors"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"pve-operator/api"
	"pve-operator/internal/backup"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/server"
	"pve-operator/internal/daemon"
	"pve-operator/internal/doctor"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/pve"
	"pve-operator/internal/setup"
)

const (
	program = "pve-orchestrator"
	summary = "Makes a Proxmox VE cluster match your documents, and rebuilds guests from new images.\n" +
		`Run "pve-orchestrator init" once to set it up. "backup FILE" saves this host, and "restore FILE" sets a new one up.`
)

func main() {
	// Most of the heap is documents and guests, which stay. It need not double between collections.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
	os.Exit(run(os.Args[1:]))
}

func run(args []string) int {
	commands := map[string]func([]string) int{"init": initialize, "backup": takeBackup, "restore": restoreBackup}
	if len(args) > 0 && commands[args[0]] != nil {
		return commands[args[0]](args[1:])
	}
	d := daemon.New(program, summary, "127.0.0.1:9730")
	var s settings
	s.addFlags(d.Flags)
	return d.Main(args, func(ctx context.Context) error {
		err := serve(ctx, d, &s)
		if errors.Is(err, server.ErrRoomAgain) && ctx.Err() == nil {
			d.Log.Warn("starting over", "error", err)
			return errors.Join(err, execSelf())
		}
		return err
	})
}

// execSelf starts the program anew under the same pid, so that it needs no supervisor.
func execSelf() error {
	path, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(path, os.Args, os.Environ())
}

func serve(ctx context.Context, d *daemon.Daemon, s *settings) error {
	config, err := s.orchestratorConfig(d.Flags)
	if err != nil {
		return err
	}
	if err := setup.Probe(ctx, config.Proxmox, d.Log); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	credentials := managedElsewhere
	if s.external() {
		d.SetStatus("waiting for NATS")
		if config.Conn, err = bus.Await(ctx, s.existing.Resolve(), program, d.Log); err != nil {
			return err
		}
		d.SetStatus("")
	} else {
		s.embedded.Log = d.Log
		embedded, err := server.Start(s.embedded)
		if err != nil {
			return err
		}
		defer embedded.Close()
		if config.Conn, err = embedded.Connect(program); err != nil {
			return err
		}
		d.Log.Info("NATS listens", "url", embedded.URL())
		credentials = embedded.Credentials
		d.Check("disk", embedded.Health)
		group.Go(func() error { return embedded.Maintain(ctx) })
	}
	defer config.Conn.Close()
	d.Check("NATS", func() error { return bus.Connected(config.Conn) })

	config.Log, config.Metrics, config.Mux = d.Log, d.Metrics, d.Mux
	config.Ready, config.Beat, config.Check = d.Ready, d.Heartbeat("main loop", 2*time.Minute), d.Check
	config.Caller, config.Sole, config.StateDir = bus.CallerOf, !s.external(), s.embedded.StateDir
	backups := &backup.Source{StateDir: config.StateDir, Flags: d.Flags, Log: d.Log}
	defer backups.Listen()()
	config.Prepare, config.Leading = backups.TakeRestored, backups.Leading
	config.Handlers = func(client *pve.Client, images *catalog.Catalog, undocumented func() []api.Undocumented) map[api.Verb]bus.Handler {
		checkup := doctor.Doctor{
			Proxmox: config.Proxmox, Client: client, Pool: config.Pool, Conn: config.Conn, Agents: images.Agents, RootList: images.RootList, Undocumented: undocumented,
		}
		return map[api.Verb]bus.Handler{api.VerbDoctor: bus.JSON(checkup.Check), api.VerbCredentials: bus.JSON(credentials)}
	}
	group.Go(func() error { return orchestrator.Run(ctx, config) })
	return group.Wait()
}

func managedElsewhere(context.Context, api.CredentialsRequest, nats.Header) (api.CredentialsReply, error) {
	return api.CredentialsReply{}, api.Errorf(api.CodeRefused, "this orchestrator uses an existing NATS, which keeps its own users; docs/security.md has a configuration for it")
}
