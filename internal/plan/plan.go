// Package plan decides what to do next. It does no I/O and reads no clock, so
// a dry run and the executor cannot disagree.
//
// A plan holds one step, not a list. The executor takes it, looks at Proxmox
// again and asks anew, so a first try, a retry and a start after a crash are
// all the same code.
//
// Recipes are chains such as a() || b() || c(). Each link reports whether it
// decided the plan, by choosing a step or a reason to wait. A link whose work
// is done returns false, and the next has its say.
package plan

import (
	"fmt"
	"slices"
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// Plan is the next step for one document, and how that document stands.
type Plan struct {
	// Step is nil when there is nothing to do for now.
	Step *Step
	status.Condition
	// Refusals are what no waiting could make work, the most telling first.
	Refusals []Refusal
	Changes  []status.Change
	Notes    []string
	// AtRebuild says what a rebuild would keep. It is for a plan, and not for status.
	AtRebuild []string
	// Creates and Adopts say that the guest or Disk is not ours yet.
	Creates, Adopts bool

	// Wake is when to plan again even if nothing is heard; zero for never.
	Wake time.Time
	// Turn is what the guest holds from now on, and Asks what it waits for.
	Turn, Asks Turn
	// Soaks is true while the guest owes the check at the end of a soak.
	Soaks bool
	// Needs are the images that agents should get to the guest's node.
	Needs []supply.Need
	// Known is to be stored before Step is taken.
	Known Known

	Standing
}

// Standing is what status tells of a guest or Disk beside its condition.
type Standing struct {
	// Guest is the guest, or a Disk's holder, if it exists.
	Guest *Guest
	// Image is the name that the document follows, and Origin what the guest runs.
	Image  string
	Origin mark.Origin
	// Follows is true when a new image is put in place without being asked for.
	Follows      bool
	Outdated     bool
	Blocked      []image.Digest
	FailedDigest image.Digest
	// Operating is true while the guest is in the middle of Operation.
	Operating bool
	Operation mark.OperationType
	// Requested is the command that is yet to begin, or "".
	Requested RequestType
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
	Previous *Previous

	Volume string
	Size   int64
	UsedBy string
}

// Refusal names the field for which an apply is refused.
type Refusal struct {
	Field   string
	Message string
}

// Step is one thing for the executor to do.
type Step struct {
	// Summary says what, and tells the step from every other of its document.
	Summary string
	Why     string
	Action  Action
	// Then records what Proxmox cannot, once the step has succeeded.
	Then func(*Known)
	// Ends is set on the last step of an operation.
	Ends *Outcome
}

// Outcome is how an operation ended.
type Outcome struct {
	Type    mark.OperationType
	Started time.Time
	Digest  image.Digest
	// Served is true if the guest ran when the operation began.
	Served  bool
	Failure *mark.Failure
}

// lookAgain is how often a wait is looked at that no event would end.
const lookAgain = 15 * time.Second

// planner is the part that the recipes for guests and for Disks share.
type planner struct {
	Input
	Plan
	// activity is the reason that status gives while a step runs, and why the
	// cause that the audit trail gives.
	activity status.Reason
	why      string
	// holds are the waits that let other work go on, most telling first.
	holds []status.Condition
	// unpausable is true for work that a pause must not hold up.
	unpausable bool
}

func newPlanner(in Input) planner {
	return planner{Input: in, Plan: Plan{Known: in.Memory}, activity: status.Updating}
}

// do chooses a step, unless it has to wait for a retry, a pause or a lock.
func (p *planner) do(step Step) bool {
	if write, ok := step.Action.(Write); ok {
		for _, g := range write.Touches() {
			if p.unreachable(g.Node) || p.locked(g) {
				return true
			}
		}
	}
	if _, reads := step.Action.(Look); !reads && p.Paused && !p.unpausable {
		return p.wait(status.Paused, p.resumeCommand(), "paused; next it would %s", step.Summary)
	}
	if p.torn(step) || p.freesAnother(step) {
		return true
	}
	if attempt := p.Attempts[step.Summary]; p.Now.Before(attempt.RetryAt) {
		p.wakeAt(attempt.RetryAt)
		p.Condition = attempt.Condition
		return true
	}
	if step.Why == "" {
		step.Why = p.why
	}
	p.Step = &step
	p.Condition = status.Condition{Reason: p.activity, Message: step.Summary}
	if attempt := p.Attempts[step.Summary]; attempt.GaveUp() {
		p.Condition = attempt.Condition
	}
	return true
}

// once is do for a step that leaves no trace in Proxmox.
func (p *planner) once(step Step) bool { return !p.Attempts[step.Summary].Done && p.do(step) }

func (p *planner) wait(reason status.Reason, next, format string, args ...any) bool {
	return p.waitFor(status.Condition{Reason: reason, Message: fmt.Sprintf(format, args...), Next: next})
}

func (p *planner) waitFor(condition status.Condition) bool {
	p.Condition = condition
	return true
}

// hold records a wait that stops only the change that it is about.
func (p *planner) hold(reason status.Reason, next, format string, args ...any) {
	p.holds = append(p.holds, status.Condition{Reason: reason, Message: fmt.Sprintf(format, args...), Next: next})
}

// softly runs a recipe whose waits are only holds.
func (p *planner) softly(recipe func() bool) bool {
	if !recipe() {
		return false
	}
	if p.Step == nil {
		p.holds = append(p.holds, p.Condition)
	}
	return p.Step != nil
}

// refuse is wait for what an apply should not store in the first place.
func (p *planner) refuse(field string, reason status.Reason, next, format string, args ...any) bool {
	p.wait(reason, next, format, args...)
	if !slices.ContainsFunc(p.Refusals, func(earlier Refusal) bool { return earlier.Field == field }) {
		p.Refusals = append(p.Refusals, Refusal{Field: field, Message: p.Message + "; " + next})
	}
	return true
}

func (p *planner) notef(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

func (p *planner) wakeAt(t time.Time) {
	if t.After(p.Now) && (p.Wake.IsZero() || t.Before(p.Wake)) {
		p.Wake = t
	}
}

func (p *planner) unreachable(node string) bool {
	return !p.Cluster.Online(node) &&
		p.wait(status.Unreachable, "bring the node back; nothing is taken for deleted meanwhile", "node %s does not answer", node)
}

func (p *planner) locked(g *Guest) bool {
	lock := g.Config["lock"]
	if lock == "" {
		return false
	}
	p.wakeAt(p.Now.Add(lookAgain))
	return p.wait(status.Locked, fmt.Sprintf("wait for the task to end; if none is running, run on %s: %s unlock %d", g.Node, g.tool(), g.VMID),
		"%s is locked (%s)", g, lock)
}

// command returns a pvectl command on this document.
func (p *planner) command(verb string) string { return "pvectl " + verb + " " + p.Ref.String() }

func (p *planner) resumeCommand() string {
	if p.Intent.Paused {
		return p.command("resume")
	}
	return "pvectl resume --all"
}
