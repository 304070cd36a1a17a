package controller

import (
	"context"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
)

// Config is the part of the orchestrator's settings that the controller goes by.
type Config struct {
	Conn    *nats.Conn
	Log     *slog.Logger
	Planner func(input.Input) plan.Plan

	Installation, Pool                                         string
	GuestVMIDs, HolderVMIDs, StagingVMIDs, RangeSize, SelfVMID int
	SecretDirs                                                 []string
	HooksDir                                                   string
	StayUp                                                     time.Duration
	PerNode, PerStorage                                        int
	Timing                                                     Timing

	// Ready is called once each document has a status, and Resign to end the term.
	Ready  func()
	Resign context.CancelCauseFunc
}

// Timing holds the intervals of the orchestrator. Zero means the default.
type Timing struct {
	// Survey is how often the cluster's list of guests is read. Default 5 s.
	Survey time.Duration
	// Sweep is the pause between two configs read just in case. Default 6 s.
	Sweep time.Duration
	// Poll is how often each config is read on a node with no agent. Default 1 min.
	Poll time.Duration
	// Retry is the first pause after a failed step, which then doubles. Default 1 s.
	Retry time.Duration
	// Probe is the pause between two tries of a health check. Default 500 ms.
	Probe time.Duration
	// Hook limits a hook's run. Default 10 min.
	Hook time.Duration
}
