package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/sandbox/sandboxtest"
)

// resident is a guest of a fleet at rest.
type resident struct {
	*guest
	// version is the one that its Image pins.
	version string
	end     end
}

type fleet []*resident

func (f fleet) documents() string {
	var all strings.Builder
	for _, r := range f {
		all.WriteString(r.on(r.version))
	}
	return all.String()
}

func (s *site) settleFleet(what string, f fleet) {
	s.t.Helper()
	s.settle(what, func() []string {
		v := s.look()
		faults := v.orphans()
		for _, r := range f {
			for _, fault := range v.faults(r.guest, r.end) {
				faults = append(faults, r.ref()+": "+fault)
			}
		}
		return faults
	})
}

// lasting keeps the fields of a status that neither a restart nor a new wording changes.
func lasting(statuses map[string]api.Status) map[string]api.Status {
	kept := map[string]api.Status{}
	for ref, s := range statuses {
		kept[ref] = api.Status{
			Phase: s.Phase, Reason: s.Reason, Paused: s.Paused, VMID: s.VMID, Node: s.Node, Power: s.Power, Digest: s.Digest, File: s.File,
			Blocked: s.Blocked, FailedDigest: s.FailedDigest, Outdated: s.Outdated, Previous: s.Previous, Volume: s.Volume, UsedBy: s.UsedBy, Rollout: s.Rollout,
		}
	}
	return kept
}

func TestAnUpgradeAtRestChangesNothing(t *testing.T) {
	t.Parallel()
	today := sandboxtest.Programs(t)
	eachRelease(t, func(t *testing.T, released string) {
		var f fleet
		var guests []*guest
		add := func(policy, version string, want end) (pair fleet) {
			for _, shape := range []shape{fullVM, container} {
				r := &resident{newGuest(len(f), shape, policy), version, want}
				f, pair, guests = append(f, r), append(pair, r), append(guests, r.guest)
			}
			return pair
		}
		rebuilt := end{reason: status.Converged, runs: second, previous: first}
		untouched := add("recreate", first, end{reason: status.Converged, runs: first})
		updated := append(add("replace", second, rebuilt), add("recreate", second, rebuilt)...)
		failed := append(add("replace", broken, end{reason: status.RolledBack, runs: first}), add("recreate", broken, end{reason: status.RolledBack, runs: first})...)
		ignoring := add("ignore", second, end{reason: status.Outdated, runs: first})
		paused := add("replace", second, end{reason: status.Paused, runs: first})

		s := newSite(t, released)
		s.populate(guests)
		for _, r := range paused {
			s.pvectl("", "pause", r.kind, r.name)
		}
		s.apply(f.documents())
		s.settleFleet("the release has made the fleet", f)
		statuses, stored, writes := lasting(s.statuses()), s.holdings(), len(s.sim.Writes())

		s.stop(syscall.SIGTERM)
		s.start(today)
		s.settle("each status is as it was", func() []string {
			if difference := cmp.Diff(statuses, lasting(s.statuses()), cmpopts.EquateEmpty()); difference != "" {
				return []string{difference}
			}
			return nil
		})
		s.apply(f.documents())
		s.settleFleet("the same documents are applied", f)
		if difference := cmp.Diff(stored, s.holdings()); difference != "" {
			t.Errorf("the upgrade changed what is stored (-before +after):\n%s", difference)
		}
		if written := s.writesSince(writes); len(written) > 0 {
			t.Fatalf("the upgrade wrote to Proxmox:\n%s", strings.Join(written, "\n"))
		}

		for _, r := range updated {
			s.pvectl("", "rollback", "--yes", r.kind, r.name)
			r.end = end{reason: status.Outdated, runs: first}
		}
		for _, r := range ignoring {
			s.pvectl("", "rebuild", "--yes", r.kind, r.name)
			r.end = rebuilt
		}
		for _, r := range paused {
			s.pvectl("", "resume", r.kind, r.name)
			r.end = rebuilt
		}
		for _, r := range append(untouched, failed...) {
			r.version, r.end = second, rebuilt
		}
		s.apply(f.documents())
		s.settleFleet("the rollbacks and the next rebuilds have ended", f)
	})
}

var announcement = regexp.MustCompile(`msg=image\.added .*`)

// holdings returns the stored documents, the credentials, the detached volumes, the image files and the snippets.
func (s *site) holdings() map[string]string {
	snippets, err := filepath.Glob(filepath.Join(s.sim.StorageDir(node, "local"), "snippets", "*"))
	must(s.t, err)
	log, err := os.ReadFile(s.path("pve-agent.log"))
	must(s.t, err)
	holdings := map[string]string{
		"documents":   s.pvectl("", "dump"),
		"credentials": s.pvectl("", "credentials", "list", "-o", "json"),
		"files":       fmt.Sprint(get[api.FileStatus](s, "file")),
		// An agent that cannot open its records announces each file again.
		"announcements": strings.Join(announcement.FindAllString(string(log), -1), "\n"),
		"snippets":      strings.Join(snippets, "\n"),
	}
	for _, volume := range get[api.DetachedVolume](s, "volume") {
		holdings[volume.Volume] = fmt.Sprint(volume.Guest, " ", volume.Name)
	}
	for what, text := range holdings {
		if text == "" {
			s.t.Errorf("there are no %s", what)
		}
	}
	return holdings
}
