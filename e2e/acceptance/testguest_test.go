package acceptance

import (
	"fmt"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
)

// profile is the document of a Profile that has a guest's config.
type profile struct{ of *guest }

func (p profile) ref() string { return "profile/" + p.of.name }

func (p profile) yaml() string {
	return fmt.Sprintf("kind: Profile\nname: %s\nnode: %s\npool: %s\nconfig:\n%s", p.of.name, p.of.s.node, p.of.s.name(), lines("  ", p.of.config))
}

// testGuest needs the range to itself: the orchestrator may give a test guest any free vmid.
func testGuest(s *scenario, g *guest) {
	s.step("the first file passes its test, and the guest is made")
	g.addData("$STORAGE")
	g.fields["onNewImage"] = "replace"
	g.image.testProfile = g.name
	before := s.occupants()
	s.exits(0, s.text(profile{g}, g.image), "apply", "-f", "-")
	first := g.image.latest
	s.awaitVerdict(g, first, "passed", before)
	s.apply(g)
	g.runs(first)
	data, pid, digest := g.mark(g.dataSlot()), g.pid(), g.read().Digest
	before = s.occupants()

	s.step("a bad file fails in a test guest, and the real guest is left alone")
	bad := g.image.release(broken)
	s.awaitVerdict(g, bad, "failed", before)
	s.await(g.image, status.TestFailed)
	s.Log(s.status(g.image).Message)
	g.runs(first)
	expect(s, "the process", g.pid(), pid)
	expect(s, "the config's digest", g.read().Digest, digest)

	s.step("a good file passes, and reaches the real guest")
	s.pvectl("pause", g.ref()) // Its rebuild would add a staging guest to the range.
	next := g.image.release(good)
	s.awaitVerdict(g, next, "passed", before)
	s.pvectl("resume", g.ref())
	s.pvectl("wait", g.ref(), "--digest", string(next.digest))
	g.runs(next)
	g.holds(g.dataSlot(), data)
	s.do("delete", g, "--delete-data")
}

// awaitVerdict returns when a file's test has ended so, and the range holds what it held before.
func (s *scenario) awaitVerdict(g *guest, r release, want string, before []string) {
	s.Helper()
	var verdict string
	s.eventually(r.volume+" has a verdict", func() bool {
		if detail := s.status(g.image).Detail; detail != nil {
			if i := slices.IndexFunc(detail.Candidates, func(c api.Candidate) bool { return c.Digest == r.digest }); i >= 0 {
				verdict = detail.Candidates[i].Test
			}
		}
		return verdict != ""
	})
	expect(s, "the verdict on "+r.volume, verdict, want)
	name := g.kind + "/test-" + g.image.name + "-" + r.digest.Prefix(8)
	expect(s, "having started "+name, slices.ContainsFunc(s.writes(name), func(w api.Audit) bool { return strings.Contains(w.Task, "start:") }), true)
	s.eventually("the test guest and its volumes are gone", func() bool {
		// A storage's list fails if a volume goes while Proxmox reads it.
		now, err := s.admin.occupants(s.ctx)
		return err == nil && slices.Equal(slices.Sorted(slices.Values(now)), before)
	})
}

func (s *scenario) occupants() []string {
	s.Helper()
	names, err := s.admin.occupants(s.ctx)
	s.must(err)
	return slices.Sorted(slices.Values(names))
}
