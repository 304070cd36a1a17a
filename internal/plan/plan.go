// Package plan decides what to do next. It does no I/O and reads no clock, so
// a dry run and the executor cannot disagree.
//
// A plan holds one step, not a list. The executor takes it, looks at Proxmox
// again and asks anew, so a first try, a retry and a start after a crash are
// all the same code.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/base"
	"pve-operator/internal/plan/disk"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/placement"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/spec"
)

// Plan is the next step for one document, and how that document stands.
type Plan struct {
	// Step is nil when there is nothing to do for now.
	Step *step.Step
	status.Condition
	// Refusals are what no waiting could make work, the most telling first.
	Refusals []step.Refusal
	Changes  []status.Change
	Notes    []string
	// AtRebuild says what a rebuild would keep. It is for a plan, and not for status.
	AtRebuild []string
	// Creates and Adopts say that the guest or Disk is not ours yet.
	Creates, Adopts bool

	// Wake is when to plan again even if nothing is heard; zero for never.
	Wake time.Time
	// Permit is what the guest holds from now on, and Asks what it waits for.
	Permit, Asks step.Permit
	// Awaits is the guest whose next status may end its wait.
	Awaits spec.Ref
	// Soaks is true while the guest owes the check at the end of a soak.
	Soaks bool
	// Needs are the images that agents should get to the guest's node.
	Needs []supply.Need
	// State is to be stored before Step is taken.
	State stored.GuestState

	Standing
}

// Standing is what status tells of a guest or Disk beside its condition.
type Standing struct {
	// Guest is the guest, or a Disk's holder, if it exists.
	Guest *cluster.Guest
	// Image is the name that the document follows, and Origin what the guest runs.
	Image  string
	Origin mark.Origin
	// Newest is what the Image means.
	Newest image.Digest
	// Follows is true when a new image is put in place without being asked for.
	Follows      bool
	Outdated     bool
	Blocked      []image.Digest
	FailedDigest image.Digest
	// Operating is true while the guest is in the middle of Operation, at Stage.
	Operating bool
	Operation mark.OperationType
	Stage     string
	// Began is when that operation began, which tells it from the guest's others.
	Began time.Time
	// Requested is the command that is yet to begin, or "".
	Requested stored.RequestType
	// Target is the image that a rebuild under way is about.
	Target image.Digest
	// GoingBack is true from the verdict against a boot disk until the way back has ended.
	GoingBack bool
	// FailedAt is set when the condition is a failure that the notes record.
	FailedAt time.Time
	// SoaksUntil is when a new image is to be checked again.
	SoaksUntil time.Time
	// Down is true for a guest that served until we stopped it.
	Down     bool
	Previous *guest.Previous
	// Snapshot is the one that a rollback can rewind the data to, until SnapshotUntil if that is set.
	Snapshot      *mark.Snapshot
	SnapshotUntil time.Time

	Volume string
	Size   int64
	UsedBy string
}

// pollInterval is how often a wait is looked at that no event would end.
const pollInterval = 15 * time.Second

// Compute plans for the guest or Disk that in.Ref names.
func Compute(in input.Input) Plan { return fence(&in, unlessRestored(&in, compute(in))) }

func compute(in input.Input) Plan {
	if in.Ref.Kind != spec.KindDisk {
		return computeGuest(guest.Find(&in))
	}
	d := disk.Find(&in)
	p := Plan{State: d.State, Standing: Standing{Guest: d.Holder, Volume: d.Held.Volume, Size: d.Held.SizeBytes}}
	if d.User != nil {
		p.UsedBy = d.User.Describe()
	}
	p.decide(&in, cmp.Or(d.Next(), converged()).Because(status.Updating, "the Disk differs from its document"))
	return p
}

// Free plans the freeing of one detached volume of the guest with that vmid.
// The plan has no step, and the reason Converged, once it is done.
func Free(in input.Input, vmid int, id string) Plan {
	p := Plan{State: in.Stored}
	o := cmp.Or(volume.Free(&in, vmid, id), step.Wait(status.Converged, "", "%s is deleted", id))
	p.decide(&in, o.Because(status.Deleting, "someone asked for "+id+" to be deleted").EvenIfPaused())
	return p
}

// FreeBase is Free for a base that nothing needs.
func FreeBase(in input.Input, vmid int) (p Plan) {
	p.decide(&in, cmp.Or(base.Free(&in, vmid), converged()).Because(status.Deleting, "no guest is to be cloned from it"))
	return p
}

// Fit plans the look at whether a guest can be on a node. Without a step, its message says why not, or is "".
func Fit(in input.Input, node string) (p Plan) {
	if o := placement.Misfit(guest.Find(&in), node); o != nil {
		p.decide(&in, o)
	}
	return p
}

func converged() *step.Outcome { return step.Wait(status.Converged, "", "as its document says") }

// decide makes an outcome the plan's.
func (p *Plan) decide(in *input.Input, o *step.Outcome) {
	o = in.Admit(o)
	p.Step, p.Condition = o.Step, o.Condition
	p.add(in.Now, o)
}

// add takes in what an outcome reports.
func (p *Plan) add(now time.Time, o *step.Outcome) {
	p.Changes, p.Notes, p.Needs = append(p.Changes, o.Changes...), append(p.Notes, o.Notes...), append(p.Needs, o.Needs...)
	p.Creates, p.Adopts, p.Down = p.Creates || o.Creates, p.Adopts || o.Adopts, p.Down || o.Down
	p.GoingBack = p.GoingBack || o.Activity == status.RollingBack
	p.Asks, p.FailedDigest, p.Awaits = cmp.Or(o.Asks, p.Asks), cmp.Or(o.FailedDigest, p.FailedDigest), cmp.Or(p.Awaits, o.Awaits)
	if p.wakeAt(now, o.Wake); o.Polls {
		p.wakeAt(now, now.Add(pollInterval))
	}
	if o.Permit != nil {
		p.Permit = *o.Permit
	}
	if op := o.Operation; op != nil {
		p.Operating, p.Operation, p.Stage, p.Began = true, op.Type, o.Stage, op.Started
		if op.Type != mark.Rollback {
			p.Target = op.Digest()
		}
	}
	if o.Refusal != nil {
		p.refuse(*o.Refusal)
	}
	for _, remember := range o.Remember {
		remember(&p.State)
	}
}

func (p *Plan) refuse(refusal step.Refusal) {
	if !slices.ContainsFunc(p.Refusals, func(earlier step.Refusal) bool { return earlier.Field == refusal.Field }) {
		p.Refusals = append(p.Refusals, refusal)
	}
}

func (p *Plan) wakeAt(now, t time.Time) {
	if t.After(now) {
		p.Wake = step.Earlier(p.Wake, t)
	}
}

func (p *Plan) notef(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}
