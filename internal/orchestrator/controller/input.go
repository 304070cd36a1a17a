package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/orchestrator/host"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// Input returns what the planner needs for a document, stored or not, but for the cluster.
// Previews stand in for the Images that a dry run changes.
func (c *Controller) Input(ref spec.Ref, previews map[string]supply.Choice) input.Input {
	in, _ := c.input(cmp.Or(c.state.Resource(ref), &state.Resource{Ref: ref}))
	if want := in.Set.Guests[ref]; want == nil || want.Tests == "" {
		in.Images = images{Catalog: c.catalog, controller: c, previews: previews}
	}
	return in
}

func (c *Controller) input(r *state.Resource) (input.Input, state.Version) {
	held := c.permits.Held(r.Ref)
	in, version := c.state.Input(r)
	in.Site, in.Held, in.Images = c.site, held, images{Catalog: c.catalog, controller: c}
	if want := in.Set.Guests[r.Ref]; want != nil && want.Tests != "" {
		in.Images = c.imagesForTest(want)
	}
	in.Peer = c.peer
	return in, version
}

// Plan is the one way to the planner, for the executor and for dry runs.
func (c *Controller) Plan(in input.Input) plan.Plan {
	if in.Set.Guests[in.Ref] == nil && (in.Ref.Kind != spec.KindDisk || in.Set.Disks[in.Ref.Name] == nil) {
		p := plan.Plan{State: in.Stored}
		if in.Intent.Request.Type == stored.Release {
			p.Step = &step.Step{Summary: "forget the document", Action: step.Forget{}}
		}
		p.Condition = status.Condition{Reason: status.Unsupported, Message: "its stored document does not fit with the others", Next: "apply it again, to see why"}
		return p
	}
	return c.planWith(in, c.cfg.Planner)
}

func (c *Controller) planWith(in input.Input, compute func(input.Input) plan.Plan) (p plan.Plan) {
	guest := in.Set.Guests[in.Ref]
	in.Secret = readSecrets(guest, c.secrets.Value)
	if guest != nil && len(guest.SecretSnippets) > 0 {
		in.SecretHash = readSecrets(guest, func(name string) (string, error) {
			text, err := in.Secret(name)
			return c.secrets.Hash(c.cfg.Installation, name, text), err
		})
	}
	c.observer.View(func(view input.Cluster) {
		in.Now, in.Cluster = time.Now(), view
		p = compute(steady(in))
	})
	return p
}

// readSecrets reads a guest's secrets ahead of its plan. The plan holds the observer's
// lock, so a file that hangs there would stop every other guest.
func readSecrets(guest *spec.Guest, read func(name string) (string, error)) func(name string) (string, error) {
	texts, errs := map[string]string{}, map[string]error{}
	if guest != nil {
		for _, name := range guest.SecretNames() {
			texts[name], errs[name] = read(name)
		}
	}
	return func(name string) (string, error) {
		if _, read := texts[name]; !read {
			return "", fmt.Errorf("the document does not name the secret %q", name)
		}
		return texts[name], errs[name]
	}
}

// images is the planner's view of the catalog and of the rollouts.
type images struct {
	*catalog.Catalog
	controller *Controller
	previews   map[string]supply.Choice
	// tests is true for the view of a test guest, which no halt holds back.
	tests bool
}

func (i images) Choose(name string) supply.Choice {
	if choice, ok := i.previews[name]; ok {
		return choice
	}
	return i.controller.Choose(name)
}

func (i images) Intent(name string) stored.Intent {
	return i.controller.state.Intent(state.ImageRef(name))
}

func (i images) HaltedBy(name string, digest image.Digest) string {
	if i.tests {
		return ""
	}
	return i.controller.state.HaltedBy(name, digest)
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

// DryRun plans, and takes the steps that only read. It leaves their answers in the input.
func (c *Controller) DryRun(ctx context.Context, in *input.Input) (plan.Plan, error) {
	return c.dryRun(ctx, in, c.Plan)
}

func (c *Controller) dryRun(ctx context.Context, in *input.Input, compute func(input.Input) plan.Plan) (plan.Plan, error) {
	for {
		p := compute(*in)
		if p.Step == nil {
			return p, nil
		}
		query, reads := p.Step.Action.(step.Query)
		if !reads {
			return p, nil
		}
		if err := c.executor.Look(ctx, query, &in.Answers); err != nil {
			if ctx.Err() != nil {
				return p, Unavailable(err)
			}
			// One silent node must not keep the other documents from being applied.
			p.Step, p.Condition = nil, status.Condition{Reason: status.Unreachable, Message: err.Error(), Next: "pvectl doctor"}
			return p, nil
		}
	}
}

// provider is the executor's way to the agents, and to the hooks on this host.
type provider struct {
	*catalog.Catalog
	hooksDir string
}

func (p provider) MissingHook(program string) string {
	if _, err := host.FindHook(p.hooksDir, program); err != nil {
		return err.Error()
	}
	return ""
}
