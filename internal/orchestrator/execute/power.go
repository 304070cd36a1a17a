package execute

import (
	"context"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve"
)

// The tasks that leave a guest running, and those that stop or freeze it.
var (
	startingTasks = []string{"qmstart", "qmresume", "qmreboot", "qmreset", "vzstart", "vzresume", "vzreboot"}
	stoppingTasks = []string{
		"qmshutdown", "qmstop", "qmpause", "qmsuspend", "qmrollback", "qmrestore", "qmigrate",
		"vzshutdown", "vzstop", "vzsuspend", "vzrollback", "vzrestore", "vzmigrate", "hastop",
	}
)

func (e *Executor) powerHistory(ctx context.Context, at pve.Address) (h cluster.PowerHistory, err error) {
	path := "/nodes/" + at.Node
	permissions, err := e.Client.PermissionsOn(ctx, path)
	if _, seesAll := permissions[path]["Sys.Audit"]; err != nil || !seesAll {
		return cluster.PowerHistory{Hidden: true}, err // The list would have our own tasks only.
	}
	tasks, err := e.Client.GuestTasks(ctx, at)
	for _, task := range tasks {
		if task.Type == "qmigrate" || task.Type == "vzmigrate" {
			h.Migrated = stored.Latest(h.Migrated, task.Started)
		}
		if task.Type == "vzrestore" {
			h.Restored = stored.Latest(h.Restored, task.Started)
		}
		if (task.Type == "qmrollback" || task.Type == "vzrollback") && task.Succeeded {
			h.Rewound = stored.Latest(h.Rewound, task.Started)
		}
		switch {
		case slices.Contains(startingTasks, task.Type):
			h.Started = stored.Latest(h.Started, task.Started)
		case slices.Contains(stoppingTasks, task.Type) && task.User != e.Client.TokenID():
			h.Stopped = stored.Latest(h.Stopped, task.Started)
		}
	}
	return h, err
}
