package orchestrator

import (
	"slices"
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/orchestrator/host"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// version says which state of a resource a plan was made for.
type version struct{ generation, forgiven int }

// input gathers what the planner needs, but for the cluster and the work under way.
func (l *leader) input(r *resource) (input.Input, version) {
	held := l.turns.Held(r.ref)
	l.state.mu.RLock()
	defer l.state.mu.RUnlock()
	return input.Input{
		Site: l.site, Ref: r.ref, Set: l.state.set, Intent: r.intent, Stored: r.known, Held: held,
		Paused: r.intent.Paused || l.state.settings.Paused, Images: images{Catalog: l.catalog, state: l.state},
		Secret:  func(name string) (string, error) { return host.Secret(l.cfg.SecretDirs, name) },
		Leaving: func(ref spec.Ref) bool { return l.state.intent(ref).Request.Leaves() },
		Recall:  l.state.recall,
	}, version{r.generation, r.forgiven}
}

func (s *state) recall(ref spec.Ref) stored.GuestState {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if r := s.resources[ref]; r != nil {
		return r.known
	}
	return stored.GuestState{}
}

// plan is the one way to the planner, for the executor and for dry runs.
func (l *leader) plan(in input.Input) plan.Plan {
	if in.Set.Guests[in.Ref] == nil && (in.Ref.Kind != spec.KindDisk || in.Set.Disks[in.Ref.Name] == nil) {
		p := plan.Plan{State: in.Stored}
		if in.Intent.Request.Type == stored.Release {
			p.Step = &step.Step{Summary: "forget the document", Action: step.Forget{}}
		}
		p.Condition = status.Condition{Reason: status.Unsupported, Message: "its stored document does not fit with the others", Next: "apply it again, to see why"}
		return p
	}
	return l.planWith(in, plan.Compute)
}

func (l *leader) planWith(in input.Input, compute func(input.Input) plan.Plan) (p plan.Plan) {
	l.observer.View(func(view input.Cluster) {
		in.Now, in.Cluster = time.Now(), view
		p = compute(in)
	})
	return p
}

// images is the planner's view of the catalog and of the rollouts.
type images struct {
	*catalog.Catalog
	state *state
	// previews stand in for the Images that a dry run changes.
	previews map[string]supply.Choice
}

func (i images) Choose(name string) supply.Choice {
	if choice, ok := i.previews[name]; ok {
		return choice
	}
	return i.Catalog.Choose(name)
}

func (i images) Intent(name string) stored.Intent { return i.state.intent(imageRef(name)) }

func (i images) HaltedBy(name string, digest image.Digest) string {
	return i.state.haltedBy(name, digest)
}

// SnippetPlace covers every node that can have the snippets now, since a guest
// may be migrated or failed over to any.
func (i images) SnippetPlace(node string) (string, []string, error) {
	nodes := []string{node}
	storage, err := i.SnippetStorage(nodes)
	if err != nil {
		return "", nil, err
	}
	for _, agent := range i.Agents() {
		if agent.Node == node || !agent.Alive {
			continue
		}
		if common, err := i.SnippetStorage(append(slices.Clone(nodes), agent.Node)); err == nil && common == storage {
			nodes = append(nodes, agent.Node)
		}
	}
	slices.Sort(nodes)
	return storage, nodes, nil
}
