package upgrade

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/sandbox/sandboxtest"
)

var (
	only   = flag.String("operations", "^(replace|recreate) vm", "take only the operations that this pattern matches")
	unsent = flag.Bool("unsent", false, "kill the orchestrator just before each write, and not just after it")
)

// guestsAtOnce is below the 64 documents that an orchestrator works on at once, since a held write keeps its place among them.
const guestsAtOnce = 32

const sitesAtOnce = 4

// operation is one thing that a release does, to a guest that runs the first image.
type operation struct {
	name   string
	shape  shape
	policy string
	// fresh says that there is no guest yet, and updated that it has been rebuilt from the second image.
	fresh, updated bool

	// It begins with a command, or with the documents at a version and with further lines.
	command        []string
	version, lines string

	end end
	// undone says that it is as another operation until its first start, so the cuts begin there.
	undone bool
	// phases are those of a recreation that the cuts must meet.
	phases []mark.RecreationPhase
}

var operations = slices.Concat(operationsOf(vmWithDisk, fullVM), operationsOf(container, container), []operation{
	{name: "add a Disk", shape: plainVM, policy: "replace", version: first, lines: diskDocument, end: end{reason: status.Converged, runs: first}},
})

func operationsOf(usual, full shape) []operation {
	unchanged := end{reason: status.Converged, runs: first}
	rebuilt, undone := end{reason: status.Converged, runs: second, previous: first}, end{reason: status.RolledBack, runs: first}
	list := []operation{
		{name: "create", shape: usual, policy: "replace", fresh: true, version: first, end: unchanged},
		{name: "replace", shape: usual, policy: "replace", version: second, end: rebuilt},
		{name: "undo replace", shape: usual, policy: "replace", version: broken, end: undone, undone: true},
		{name: "recreate", shape: full, policy: "recreate", version: second, end: rebuilt, phases: []mark.RecreationPhase{mark.Park, mark.Build}},
		{name: "undo recreate", shape: full, policy: "recreate", version: broken, end: undone, undone: true, phases: []mark.RecreationPhase{mark.Repark, mark.Restore}},
		{name: "roll back", shape: usual, policy: "replace", updated: true, command: []string{"rollback", "--yes"}, end: end{reason: status.Outdated, runs: first}},
		{name: "restart", shape: usual, policy: "replace", command: []string{"restart"}, end: unchanged},
		{name: "delete", shape: usual, policy: "replace", command: []string{"delete", "--keep-data", "--yes"}},
	}
	for i := range list {
		list[i].name += " " + usual.kind
	}
	return list
}

// trial is one guest's run of an operation.
type trial struct {
	operation
	cut
	guest *guest
	// uncut is the trial that the release took to its end, as this one must end.
	uncut *trial

	writes  []string
	imports int
	picture []string
	// phase is that of its recreation at the cut.
	phase mark.RecreationPhase
}

func (tr *trial) String() string {
	if tr.uncut == nil {
		return fmt.Sprintf("%s (%s)", tr.name, tr.guest.name)
	}
	return fmt.Sprintf("%s (%s), cut at write %d, %s", tr.name, tr.guest.name, tr.write, tr.uncut.writes[tr.write-1])
}

func TestAnOperationThatAReleaseBeganIsFinished(t *testing.T) {
	t.Parallel()
	today := sandboxtest.Programs(t)
	eachRelease(t, func(t *testing.T, released string) {
		var uncut, trials []*trial
		for _, op := range operations {
			if regexp.MustCompile(*only).MatchString(op.name) {
				uncut = append(uncut, &trial{operation: op})
			}
		}
		s := newSite(t, released)
		s.finish(uncut, s.begin(uncut))
		s.stop(syscall.SIGTERM)
		for _, whole := range uncut {
			cuts := whole.cuts()
			t.Logf("%s: %d writes, %d cuts", whole.name, len(whole.writes), len(cuts))
			trials = append(trials, cuts...)
		}
		// A guest at its cut sends its write again and again, so those of one site should get there together.
		slices.SortStableFunc(trials, func(a, b *trial) int { return b.length() - a.length() })
		// Much of a site's time is waiting, so more of them run at once than t.Parallel would allow.
		var sites errgroup.Group
		sites.SetLimit(sitesAtOnce)
		for batch := range slices.Chunk(trials, guestsAtOnce) {
			sites.Go(func() error {
				t.Run("site", func(t *testing.T) {
					s := newSite(t, released)
					traffic := s.begin(batch)
					s.kill(batch, traffic)
					s.start(today)
					s.finish(batch, traffic)
				})
				return nil
			})
		}
		must(t, sites.Wait())
		checkPhases(t, uncut, trials)
	})
}

// length ranks a trial by how long it takes to reach its cut. The orchestrator
// gives a container that has crashed ten seconds, before it undoes anything.
func (tr *trial) length() int {
	if tr.undone && tr.shape.kind == container.kind && tr.write > slices.IndexFunc(tr.uncut.writes, isStart)+1 {
		return tr.write + 1000
	}
	return tr.write
}

// cuts returns a trial for each write of an uncut one.
func (tr *trial) cuts() (trials []*trial) {
	from := 0
	if tr.undone {
		from = slices.IndexFunc(tr.writes, isStart)
	}
	// Until its holder is made, a deleted container ends in one of two ways: it becomes
	// the holder itself if the new orchestrator plans before it has heard from the agent.
	if tr.end.reason == "" && tr.shape.kind == container.kind {
		if from = slices.Index(tr.writes, "POST /nodes/{node}/lxc"); *unsent {
			from++
		}
	}
	for i := from; i < len(tr.writes); i++ {
		trials = append(trials, &trial{operation: tr.operation, cut: cut{write: i + 1, done: !*unsent}, uncut: tr})
	}
	return trials
}

func isStart(write string) bool { return strings.HasSuffix(write, "/status/start") }

// begin makes the guest of each trial, and begins its operation.
func (s *site) begin(trials []*trial) *traffic {
	var existing, updated []*guest
	cuts := map[string]cut{}
	for i, tr := range trials {
		tr.guest = newGuest(i, tr.shape, tr.policy)
		cuts[tr.guest.name] = tr.cut
		if !tr.fresh {
			existing = append(existing, tr.guest)
		}
		if tr.updated {
			updated = append(updated, tr.guest)
		}
	}
	s.populate(existing)
	s.converge(updated, func(g *guest) string { return g.on(second) })

	traffic := s.watch(cuts)
	var documents strings.Builder
	for _, tr := range trials {
		if g := tr.guest; tr.command != nil {
			s.pvectl("", slices.Concat(tr.command, []string{g.kind, g.name})...)
		} else {
			documents.WriteString(g.on(tr.version) + g.fill(tr.lines, tr.version))
		}
	}
	if documents.Len() > 0 {
		s.apply(documents.String())
	}
	return traffic
}

// kill waits until every trial is at its cut, and kills the daemons.
func (s *site) kill(trials []*trial, traffic *traffic) {
	s.await("each guest is at its cut", func() (faults []string) {
		for _, tr := range trials {
			if writes, _, held := traffic.of(tr.guest.name); !held {
				faults = append(faults, fmt.Sprintf("%s: there were only these writes: %q", tr, writes))
			}
		}
		return faults
	})
	v := view{guests: s.sim.Guests()}
	s.stop(syscall.SIGKILL)
	traffic.resume()
	for _, tr := range trials {
		for _, found := range v.family(tr.guest) {
			if r := markOf(found).Recreation; r != nil {
				tr.phase = r.Phase
			}
		}
	}
}

// finish waits for the end of each trial, and compares it with that of the uncut one.
func (s *site) finish(trials []*trial, traffic *traffic) {
	s.settle("each operation has ended", func() []string {
		v := s.look()
		faults := v.orphans()
		for _, tr := range trials {
			tr.picture = v.picture(tr.guest)
			for _, fault := range v.faults(tr.guest, tr.end) {
				faults = append(faults, fmt.Sprintf("%s: %s", tr, fault))
			}
		}
		return faults
	})
	for _, tr := range trials {
		if tr.writes, tr.imports, _ = traffic.of(tr.guest.name); tr.uncut == nil {
			if needsImport := tr.fresh || (tr.command == nil && tr.version != first); needsImport && tr.imports == 0 {
				s.t.Errorf("%s: no import was seen, so a second one would not be either", tr)
			}
			continue
		}
		if difference := cmp.Diff(tr.wanted(), tr.picture); difference != "" {
			s.t.Errorf("%s: it ends otherwise than without the upgrade (-without +with):\n%s", tr, difference)
		}
		if tr.imports > tr.uncut.imports {
			s.t.Errorf("%s: %d imports, and %d without the upgrade", tr, tr.imports, tr.uncut.imports)
		}
		if slices.ContainsFunc(tr.uncut.writes, isStart) && !slices.ContainsFunc(tr.writes, isStart) {
			s.t.Errorf("%s: the guest was never started: %q", tr, tr.writes)
		}
	}
}

// wanted returns the picture that a trial must end with. A container that the release never asked
// Proxmox for is made by today's programs, which put its mount points in backups.
func (tr *trial) wanted() []string {
	lines := slices.Clone(tr.uncut.picture)
	for i, line := range lines {
		if tr.fresh && tr.write == 1 && !tr.done && strings.HasPrefix(line, "NAME: mp") {
			lines[i] = strings.Replace(line, ",size=", ",backup=1,size=", 1)
		}
	}
	return lines
}

// checkPhases makes sure that today's programs were given each phase of a recreation that destroys its guest.
func checkPhases(t *testing.T, uncut, trials []*trial) {
	for _, whole := range uncut {
		for _, phase := range whole.phases {
			if !t.Failed() && !slices.ContainsFunc(trials, func(tr *trial) bool { return tr.uncut == whole && tr.phase == phase }) {
				t.Errorf("%s: no cut met the %s phase", whole.name, phase)
			}
		}
	}
}
