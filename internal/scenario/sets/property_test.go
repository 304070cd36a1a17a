package sets

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/mark"
	"pve-operator/internal/rig"
)

var (
	scripts = flag.Int("scripts", 8, "how many scripts of applies and prunes to run")
	seed    = flag.Uint64("seed", 1, "decides the scripts")
)

// Two teams and an administrator apply and prune at random, also in the middle of each other's work.
func TestNoApplyFreesDataOrReachesOutsideItsSet(t *testing.T) {
	for i := range *scripts {
		t.Run(fmt.Sprint(*seed, "-", i), func(t *testing.T) {
			t.Parallel()
			run(t, func(s site) {
				p := &script{site: s, random: rand.New(rand.NewPCG(*seed, uint64(i)))}
				s.addTheirs()
				p.markAll()
				p.reaching = slices.Sorted(maps.Values(s.reaches()))
				for range 25 {
					p.step()
				}
				p.rest()
				if p.accepted == 0 || len(p.markers) <= 4 {
					t.Errorf("the script did nothing: %d applies were accepted", p.accepted)
				}
			})
		})
	}
}

type script struct {
	site
	random   *rand.Rand
	reaching []string
	markers  []string
	accepted int
}

func pick[T any](p *script, items ...T) T { return items[p.random.IntN(len(items))] }

func (p *script) documents(set string) string {
	documents := []string{images(set)}
	for range p.random.IntN(4) {
		name := pick(p, "a", "b", "c", set+"-own")
		documents = append(documents, pick(p, vm(name, set), vm(name, set, "  cores: 2"), vm(name, set, "replicas: 2"), vm(name, set, "replicas: 1"), container(name, set),
			disk(name)+vm(name, set, "  scsi2: {disk: "+name+"}"), disk(name), vm(name, set, "state: absent"), container(name, set, "state: absent")))
	}
	if p.random.IntN(6) == 0 {
		documents = append(documents, pick(p, p.reaching...))
	}
	return strings.Join(documents, "")
}

func (p *script) step() {
	set := pick(p, "shop", "shop", "blog")
	r := request(p.documents(set), pick(p, set, set, set, set, "bank")+pick(p, "", " prune", " prune")+pick(p, "", "", " adopt"))
	switch lot := p.random.IntN(12); {
	case lot == 0:
		p.rest()
		p.RestartEmpty()
	case lot < 4:
		p.Note("the administrator applies %+v", r)
		_, _ = as[api.ApplyReply](p.site, "", api.VerbApply, r)
		time.Sleep(time.Duration(p.random.IntN(3000)) * time.Millisecond)
	default:
		p.rest()
		before := p.outside(set)
		p.Note("%s applies %+v", set, r)
		if lot%2 == 0 {
			body, _ := json.Marshal(r)
			p.Must(p.Conn.Publish(bus.LimitedDesired+"ci@apply@"+set, body))
		} else if _, err := as[api.ApplyReply](p.site, set, api.VerbApply, r); err == nil {
			p.accepted++
		}
		p.rest()
		if diff := cmp.Diff(before, p.outside(set)); diff != "" {
			p.T.Fatalf("credentials of %s changed something else:\n%s", set, diff)
		}
	}
}

// rest lets all work end, checks that no data has gone, and writes some to each new volume.
func (p *script) rest() {
	time.Sleep(20 * time.Second) // A delete looks at its Disks every 15 s.
	p.Until("only waits are left", func() bool {
		return !slices.ContainsFunc(p.Get("").Resources, func(r api.Resource) bool {
			return r.Status.Phase == status.Working && r.Status.Reason != status.RollingOut
		})
	})
	for _, marker := range p.markers {
		if count := len(p.Marked(marker)); count != 1 {
			p.T.Fatalf("%s is in %d volumes", marker, count)
		}
	}
	p.markAll()
}

func (p *script) markAll() {
	for _, g := range p.Sim.Guests() {
		if _, m, _ := mark.Split(g.Config["description"]); m == nil || m.Role != mark.RoleGuest {
			continue
		}
		for _, slot := range []string{"scsi1", "scsi2", "mp0"} {
			if path, err := p.Sim.VolumePath(g.Node, g.Volumes[slot]); err == nil && rig.ReadMarker(path) == "" {
				p.markers = append(p.markers, fmt.Sprintf("data %d, in %s of %s", len(p.markers), slot, g.Name))
				p.Must(rig.WriteMarker(path, p.markers[len(p.markers)-1]))
			}
		}
	}
}

// outside describes each guest and document that is not a set's.
func (p *script) outside(set string) map[string]string {
	described := map[string]string{}
	for _, g := range p.Sim.Guests() {
		_, m, _ := mark.Split(g.Config["description"])
		if m == nil || (m.Set != set && !p.Has(m.Ref().String())) || (p.Has(m.Ref().String()) && p.Status(m.Ref().String()).Set != set) {
			described[fmt.Sprint(g.VMID)] = fmt.Sprint(g.Running, g.Config)
		}
	}
	for _, r := range p.Get("").Resources {
		if s := r.Status; s.Set != set {
			described[r.String()] = fmt.Sprint(s.Set, s.Generation, s.Orphaned, s.Paused, s.Requested)
		}
	}
	return described
}
