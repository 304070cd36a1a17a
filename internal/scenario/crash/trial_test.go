package crash

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/spec"
)

// taskTime outlasts a restart, so the next orchestrator finds the task running.
const taskTime = 400 * time.Millisecond

var rigOptions = rig.Options{Configure: func(config *orchestrator.Config) {
	config.Proxmox.Waits = pve.Waits{PollMin: taskTime}
	config.StayUp, config.Planner = time.Second, noteStage
}}

// outcome is how a trial ended.
type outcome struct {
	points  []point
	tasks   map[point]string
	harms   []harm
	picture []string
	imports int
	starts  int
}

// trial is one run of an operation.
type trial struct {
	*rig.Rig
	operation
	markers    []string
	identities map[string]string
	guests     map[string]int
	accepted   bool
	// toldOfRemains and needsPerson are the safe ends that differ from the unharmed one.
	toldOfRemains, needsPerson bool
	// toldOfBootOrder lets the boot order differ, and nothing else.
	toldOfBootOrder bool
}

// run does the operation under a scheme of harm, and checks how it ends. It must
// end as the unharmed run did, unless that is nil.
func (op operation) run(t *testing.T, scheme scheme, unharmedRun *outcome) (got outcome) {
	options := rigOptions
	options.Cluster = op.cluster
	rig.Run(t, options, func(r *rig.Rig) {
		tr := newTrial(r, op)
		imports, starts := len(r.Sim.Imports()), tr.starts()
		s := sabotage(r, scheme)
		tr.begin()
		got.harms = tr.endure(s)
		if tr.needsPerson {
			return
		}
		if got.points, got.tasks = s.points(); op.replicated != 0 {
			r.Must(r.Sim.Replicate(op.replicated)) // The run also drops the copy of a volume that has left.
		}
		got.picture, got.imports, got.starts = picture(r), len(r.Sim.Imports())-imports, tr.starts()-starts
		tr.check()
		if unharmedRun != nil {
			tr.compare(got, *unharmedRun)
		}
	})
	return got
}

// endure answers each harm, until the operation has ended and all is quiet.
func (tr *trial) endure(s *saboteur) (harms []harm) {
	const quiet, maxHarms = 2 * time.Second, 400
	for deadline := time.Now().Add(tr.Patience); len(harms) < maxHarms && time.Now().Before(deadline); {
		writes := tr.Writes()
		select {
		case h := <-s.done:
			harms = append(harms, h)
			if tr.recover(h); tr.needsPerson {
				return harms
			}
			deadline = time.Now().Add(tr.Patience)
		case <-time.After(quiet):
			if reasons, err := tr.tryReasons(); err == nil && len(writes()) == 0 && maps.Equal(reasons, tr.ends) && tr.bases() <= 1 {
				return harms
			}
		}
	}
	tr.checkData()
	tr.T.Fatalf("the operation does not end:\n%s", tr.Statuses())
	return nil
}

// newTrial makes the settled cluster, and writes data into its guests.
func newTrial(r *rig.Rig, op operation) *trial {
	tr := &trial{Rig: r, operation: op, identities: map[string]string{}, guests: map[string]int{}}
	tr.Patience = 2 * time.Minute
	for _, f := range oldFiles {
		volid, content := rig.Image(f.name, f.text)
		tr.AddFile("pve1", volid, content)
	}
	tr.Until("the images are listed", func() bool { return len(tr.Get(api.KindFile).Files) == len(oldFiles) })
	if tr.early != nil {
		tr.early(r)
	}
	tr.Converge(tr.before)
	for ref := range tr.reasons() {
		if strings.HasPrefix(ref, "disk ") || tr.Status(ref).Replicas != nil {
			continue
		}
		guest := tr.Guest(ref)
		tr.identities[ref], tr.guests[ref] = identity(guest), guest.VMID
		slots := []string{"scsi1", "scsi2", "efidisk0", "mp0", "mp1"}
		if strings.Contains(tr.before, "onNewImage: ignore") {
			slots = append(slots, "scsi0", "rootfs")
		}
		for _, slot := range slots {
			if marker := ref + " " + slot; guest.Volumes[slot] != "" {
				tr.Mark(ref, slot, marker)
				tr.markers = append(tr.markers, marker)
			}
		}
	}
	if tr.prepare != nil {
		tr.prepare(tr.Rig)
	}
	if tr.amended != "" {
		tr.Apply(tr.amended)
		tr.Settle()
	}
	tr.Sim.SetTaskTime("", taskTime)
	return tr
}

func (tr *trial) begin() {
	var err error
	switch {
	case tr.image.name != "":
		volid, content := tr.image.content()
		tr.AddFile("pve1", volid, content)
	case tr.drain != "":
		_, err = rig.Call[api.NodeReply](tr.Rig, api.VerbDrain, api.NodeRequest{Node: tr.drain})
	case tr.apply != "":
		_, err = tr.TryApply(tr.apply, false)
	default:
		_, err = tr.TryDo(tr.command.verb, tr.command.request)
	}
	if tr.accepted = err == nil; !tr.accepted {
		tr.Note("not accepted: %v", err)
	}
}

// recover does what systemd, or a person, would do after the harm.
func (tr *trial) recover(h harm) {
	switch h {
	case crashBefore, crashAfter:
		tr.Restart()
	case crashBlind:
		tr.misreadOneGuest()
		tr.Restart()
	case loseStore:
		if tr.RestartEmpty(); tr.drain != "" {
			tr.begin()
		}
		tr.applyAgain(tr.latestDocuments())
		if tr.apply != "" && tr.stopped != "" && !tr.Has(tr.stopped) {
			// Only the lost store knew of the scale-in, so get lists the replica as having no document.
			tr.Adopt(tr.before)
			tr.Adopt(tr.apply)
		}
	case refuse, killTask:
		tr.needsPerson = !tr.lookAfterFailure(h)
	case fail, loseReply, unharmed:
	}
	if !tr.accepted {
		tr.begin()
	}
}

// applyAgain adopts if it is told to: a change that the lost store had yet to write
// looks like the document of a second orchestrator.
func (tr *trial) applyAgain(documents string) {
	for _, planned := range tr.Plan(documents) {
		if planned.Wait != nil && planned.Wait.Reason == status.OtherStore && tr.apply != "" {
			tr.Adopt(documents)
			return
		}
	}
	tr.Apply(documents)
}

// misreadOneGuest picks the staging guest or, without one, the first guest.
func (tr *trial) misreadOneGuest() {
	if guests := tr.Sim.Guests(); len(guests) > 0 {
		guest := guests[len(guests)-1]
		if guest.VMID < orchestrator.DefaultStagingVMIDs {
			guest = guests[0]
		}
		tr.Sim.Inject(pvesim.Fault{Match: pvesim.Matching(fmt.Sprintf("^GET .*/%d/pending", guest.VMID))})
	}
}

func (tr *trial) latestDocuments() string {
	switch {
	case tr.apply == "":
		return cmp.Or(tr.amended, tr.before)
	case strings.HasPrefix(tr.apply, images):
		return tr.apply
	case strings.Contains(tr.before, disk):
		return images + disk + tr.apply
	}
	return images + tr.apply
}

// remains matches what status says of a volume or guest that a person has to remove.
var remains = regexp.MustCompile(`could not leave the guest|half made|rescan|went back with the snapshot`)

// lookAfterFailure lets the orchestrator give up, which must leave all safe, and
// then does what its status asks. It reports whether the trial can go on.
func (tr *trial) lookAfterFailure(h harm) bool {
	time.Sleep(10 * time.Second)
	defer tr.checkData()
	if h == killTask && slices.Contains(slices.Collect(maps.Values(tr.reasons())), status.Locked) {
		return false // Only root can lift the lock of a task that died.
	}
	tr.Settle()
	tr.toldOfRemains, tr.toldOfBootOrder = remains.MatchString(tr.Said()), strings.Contains(tr.Said(), "its boot order (")
	for _, resource := range tr.Get("").Resources {
		ref, s := resource.String(), resource.Status
		switch {
		case resource.Kind == spec.KindImage || s.Replicas != nil:
		case (tr.command.verb == api.VerbRollback || ref == tr.stopped) && strings.Contains(s.Message, "rescan"):
			return false // The disk to go back to is in no config.
		case h == killTask && s.Reason == status.RestartNeeded:
			tr.Do(api.VerbRestart, rig.On(ref)) // A hot-plug that died stays pending.
		case s.Phase == status.Failed && tr.command.request.Data && s.Snapshot != nil:
			tr.begin() // A retry would also try the image again.
		case s.Phase == status.Failed && (s.Reason != tr.ends[ref] || strings.Contains(s.Message, " on pve1: ")):
			if s.Reason == status.StepFailed && resource.Kind.IsGuest() && s.Down {
				tr.T.Errorf("%s is left down:\n%s", ref, tr.Statuses())
			}
			if s.Snapshot != nil && tr.ends[ref] == status.Converged {
				tr.deleteSnapshot(ref, s.Snapshot.Name) // The next run takes its own, and this one would stay beside it.
			}
			tr.Do(api.VerbRetry, rig.On(ref))
			switch tr.Settle(); {
			case tr.command.verb == api.VerbRollback:
				tr.begin()
			case tr.ends[ref] == status.RolledBack && tr.Status(ref).Reason == status.RolloutHalted:
				tr.Do(api.VerbRetry, rig.On("image "+s.Image)) // The first retry only brought the guest back up.
			}
		}
	}
	return true
}

func (tr *trial) deleteSnapshot(ref, name string) {
	g := tr.Guest(ref)
	tr.AsRoot(http.MethodDelete, fmt.Sprintf("/nodes/%s/%s/%d/snapshot/%s", g.Node, g.Type, g.VMID, name))
}

// reasons returns how each guest and Disk stands.
func (tr *trial) reasons() map[string]status.Reason {
	reasons, err := tr.tryReasons()
	tr.Must(err)
	return reasons
}

func (tr *trial) tryReasons() (map[string]status.Reason, error) {
	reply, err := rig.Call[api.GetReply](tr.Rig, api.VerbGet, api.GetRequest{})
	reasons := map[string]status.Reason{}
	for _, resource := range reply.Resources {
		if resource.Kind != spec.KindImage && resource.Kind != spec.KindProfile {
			reasons[resource.String()] = resource.Status.Reason
		}
	}
	return reasons, err
}

// bases counts the bases, of which only the last is to stay.
func (tr *trial) bases() int {
	return len(slices.DeleteFunc(tr.Sim.Guests(), func(g pvesim.Guest) bool { return !strings.HasPrefix(g.Name, "base-") }))
}

// starts counts how often the guests were started.
func (tr *trial) starts() (count int) {
	for _, vmid := range tr.guests {
		count += len(slices.DeleteFunc(tr.Sim.PowerHistory(vmid), func(event pvesim.PowerEvent) bool { return !event.Running }))
	}
	return count
}

func (tr *trial) checkData() {
	for _, marker := range tr.markers {
		// A migration whose worker is killed leaves its copy on the target, and the guest locked on the source.
		volumes := slices.DeleteFunc(tr.Marked(marker), func(v pvesim.Volume) bool {
			owner, _ := tr.Sim.Guest(v.Owner)
			return owner.Config["lock"] == "migrate" && owner.Node != v.Node
		})
		if len(volumes) != 1 && !slices.Contains(tr.frees, marker) {
			tr.T.Errorf("DATA LOST: the data of %s is in %d volumes", marker, len(volumes))
		}
	}
}

func (tr *trial) check() {
	tr.checkData()
	for place, want := range tr.holds {
		at := strings.LastIndex(place, " ")
		ref, slot := place[:at], place[at+1:]
		guest := tr.Guest(ref)
		if got := contents(tr.Rig, guest.Node, guest.Volumes[slot]); got != "<"+want+">" {
			tr.T.Errorf("%s holds %s, want <%s>", place, got, want)
		}
		if before, existed := tr.identities[ref]; existed && identity(guest) != before {
			tr.T.Errorf("%s was %s, and is %s", ref, before, identity(guest))
		}
		if guest.Node == tr.drain {
			tr.T.Errorf("%s is still on %s", ref, guest.Node)
		}
		if guest.Running == (ref == tr.stopped) {
			tr.T.Errorf("whether %s runs is %t", ref, guest.Running)
		}
	}
	for _, marker := range tr.frees {
		if volumes := tr.Marked(marker); len(volumes) > 0 {
			tr.T.Errorf("the data of %s is left over in %v", marker, volumes)
		}
	}
}

func withoutBootOrder(picture []string) []string {
	return slices.DeleteFunc(slices.Clone(picture), regexp.MustCompile(`: boot(disk)? = `).MatchString)
}

func (tr *trial) compare(got, want outcome) {
	if tr.toldOfBootOrder {
		got.picture, want.picture = withoutBootOrder(got.picture), withoutBootOrder(want.picture)
	}
	if lines := difference(got.picture, want.picture); lines != "" && !tr.toldOfRemains {
		tr.T.Errorf("the cluster differs from that of the unharmed run:\n%s", lines)
	}
	if slices.Contains(got.harms, refuse) || slices.Contains(got.harms, killTask) || (tr.tests && slices.Contains(got.harms, loseStore)) {
		return // The operation may have been undone and begun again.
	}
	if got.imports != want.imports {
		tr.T.Errorf("%d imports, want %d", got.imports, want.imports)
	}
	// A crash forgets that a guest was started and died, so it gets one more chance.
	if got.starts > want.starts && tr.image != brokenRoot && !tr.dies {
		tr.T.Errorf("%d starts, want %d", got.starts, want.starts)
	}
}
