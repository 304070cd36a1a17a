package operation

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/snapshot"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// The stages that take a snapshot, and rewind the data to one.
var (
	takeSnapshot = Stage{Name: "takeSnapshot", Next: func(c Context) *step.Outcome {
		return snapshot.Take(&c.Context, c.Op.Snapshot)
	}}.While(func(c Context) bool { return c.Op.Snapshot != "" && mustStop(c) })

	rewind = Stage{Name: "rewind", Next: Context.rewind}.While(rewinds)

	keepOptions = Stage{Name: "keepOptions", Next: func(c Context) *step.Outcome {
		options := maps.Clone(c.Op.Rewind.Keep)
		maps.DeleteFunc(options, func(key, value string) bool { return c.Have.Config[key] == value })
		return c.Once(step.Run(step.Writing(c.Have, options), "put back the options of %s that the snapshot lacked", c.Have)).If(len(options) > 0)
	}}.While(rewinds)

	recordRewound = Stage{Name: "recordRewound", Next: func(c Context) *step.Outcome {
		name := c.Op.Rewind.Snapshot
		return c.with(func(_ *mark.Mark, op *mark.Operation) {
			op.Rewind, op.Rewound, op.Generation = nil, name, c.Have.ComingGeneration()
		}).Record("record that the data of %s is as in snapshot %s", c.Have, name)
	}}.While(rewinds)
)

func rewinds(c Context) bool { return c.Op.Rewind != nil }

// rewind shows in the slot, if it changes the boot disk, and otherwise in the node's tasks.
func (c Context) rewind() *step.Outcome {
	g, name := c.Have, c.Op.Rewind.Snapshot
	o := c.Once(step.Run(step.Rewind{On: c.On(), Snapshot: name}, "rewind the data of %s to snapshot %s", g, name))
	in, _ := c.direction()
	if o == nil || (c.Op.Slot != "" && g.InForce(c.Op.Slot).Volume == in.Volume) {
		return nil
	} else if c.Op.Slot == "" {
		in.Volume = g.InForce(c.Boot.Slot).Volume
		if history, query := c.PowerHistory(g); query != nil || (history.Rewound.After(history.Started) && g.Config["parent"] == name) {
			return query
		}
	}
	snapshots, query := c.Snapshots(g)
	switch cause := snapshot.Obstacle(&c.Context, snapshots, name, cmp.Or(c.Op.Slot, c.Boot.Slot), in.Volume); {
	case query != nil:
		return query
	case c.Op.Phase == mark.Undo:
		if cause = cmp.Or(cause, c.tooLateToRewind()); cause != "" {
			return c.withoutRewind(cause)
		}
	case cause != "":
		return c.turnBack(status.StepFailed, notRewound+cause)
	}
	return o
}

// lateness is what a rebuild may take beyond its timeouts, and still be rewound unasked.
const lateness = 10 * time.Minute

// tooLateToRewind is for a guest that may have served while we were away, or could not stop it.
func (c Context) tooLateToRewind() string {
	latest := c.Op.Started.Add(2*c.Want.ShutdownTimeout() + c.Want.HealthTimeout() + lateness)
	switch {
	case c.Want.Snapshot != spec.Rewind:
		return "its document no longer says so"
	case c.Now.After(latest):
		return "it may have been written to for longer than a check takes"
	}
	return ""
}

const notRewound = "its data was not rewound, since "

// failKeep has the guest come up all the same, and names what a person has to set again.
func failKeep(c Context, failed *step.Outcome) *step.Outcome {
	keys := strings.Join(option.Keys(c.Op.Rewind.Keep), ", ")
	return c.with(func(_ *mark.Mark, op *mark.Operation) {
		op.Rewind = &mark.Rewind{Snapshot: op.Rewind.Snapshot}
		op.Failure = &mark.Failure{Reason: status.StepFailed, At: c.Stamp(), Message: keys + " went back with the snapshot, and could not be set again: " + c.Cause(failed)}
	}).Record("record that %s has the options of its snapshot", c.Have)
}

func giveUpRewind(c Context, failed *step.Outcome) *step.Outcome {
	return c.withoutRewind(c.Cause(failed))
}

func (c Context) withoutRewind(cause string) *step.Outcome {
	return c.with(func(_ *mark.Mark, op *mark.Operation) {
		op.Rewind, op.Failure = nil, adding(op.Failure, notRewound+cause)
	}).Record("record that the data of %s stays as it is", c.Have)
}

func adding(failure *mark.Failure, text string) *mark.Failure {
	next := *failure
	next.Message += "; " + text
	return &next
}

// rewindAfter returns the rewind that a failed step calls for, or nil. A guest
// whose afterStart hook fails has passed its check, and may have served.
func (c Context) rewindAfter(failed *step.Outcome) *mark.Rewind {
	if _, checks := failed.Step.Action.(step.CheckHealth); !checks || c.Op.Snapshot == "" || c.Want.Snapshot != spec.Rewind {
		return nil
	}
	return &mark.Rewind{Snapshot: c.Op.Snapshot}
}
