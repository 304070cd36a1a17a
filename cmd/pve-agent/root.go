package main

import (
	"context"
	"errors"

	"github.com/coreos/go-systemd/v22/activation"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/agent/rootunit"
	"pve-operator/internal/daemon"
	"pve-operator/internal/rootonly"
)

// runRoot is pve-agent-root.service. It has no setting that could lead it to another list or node.
func runRoot(args []string) int {
	d := daemon.New("pve-agent-root", "Makes the root-only settings that "+rootonly.ListFile+" allows. systemd starts it when the agent asks.", "off")
	return d.Main(args, func(ctx context.Context) error {
		listeners, err := activation.Listeners()
		if err != nil || len(listeners) != 1 || listeners[0] == nil {
			return &daemon.SettingError{Err: errors.New("systemd has passed no socket; run: systemctl start pve-agent-root.socket")}
		}
		unit := rootunit.New(rootunit.Config{Node: hostName(), PVE: pmxcfs.DefaultDir, ListFile: rootonly.ListFile, Run: rootunit.RunCommand, Log: d.Log})
		d.Ready()
		return unit.Serve(ctx, listeners[0], rootunit.AdmitAgent)
	})
}
