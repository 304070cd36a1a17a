package controller

import (
	"context"
	"errors"
	"maps"

	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
)

// fitError is an agent's failure to fit a template, after which Proxmox was not asked.
type fitError struct{ error }

func (e fitError) verdict() verdict {
	refused, answered := errors.AsType[*bus.AgentError](e.error)
	switch {
	case !answered || refused.Code == bus.AgentUnavailable:
		return verdict{status.AgentSilent, "check that pve-agent runs on that node", passing}
	case refused.Code == bus.AgentNoSpace:
		return verdict{status.StorageUnusable, "free some space; " + retried, refusal}
	}
	return verdict{status.Retrying, retried, refusal}
}

// fit returns the creation from a template that an agent has fitted. Call done with the creation's error.
func (p *pass) fit(ctx context.Context, create step.Create) (fitted step.Create, done func(error), err error) {
	if create.Fit == nil {
		return create, func(error) {}, nil
	}
	volume, discard, err := p.catalog.Fit(ctx, create.Guest.Node, create.Params["ostemplate"], *create.Fit)
	if err != nil {
		return create, nil, fitError{err}
	}
	create.Params = maps.Clone(create.Params)
	create.Params["ostemplate"] = volume
	return create, func(err error) {
		// A task that we have lost sight of may have yet to open the file.
		if ctx.Err() == nil && pve.KindOf(err) != pve.Unreachable {
			discard()
		}
	}, nil
}
