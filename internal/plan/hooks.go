package plan

import "pve-operator/internal/mark"

// drain runs the beforeStop hook. It comes before the operation is written
// down, so a hook that fails postpones it and holds no turn.
func (p *guestPlanner) drain() bool {
	program := p.want.Hooks.BeforeStop
	if program == "" || !p.have.Running {
		return false
	}
	step := p.hook("beforeStop", program)
	step.Then = func(known *Known) { known.Drained = true }
	if p.Known.Drained && p.Attempts[step.Summary].Done {
		return false
	}
	p.Turn = Turn{}
	return p.do(step)
}

// undrain runs the afterStart hook for a guest that serves although beforeStop
// was its last hook: the stop was called off, or a start came much later.
func (p *guestPlanner) undrain() bool {
	if !p.Known.Drained || !p.have.Running || p.Turn.Level == Disrupt {
		return false
	}
	program := p.want.Hooks.AfterStart
	if program == "" {
		p.Known.Drained = false
		return false
	}
	p.why, p.unpausable = "it serves, and its beforeStop hook has run", true
	step := p.hook("afterStart", program)
	step.Then = func(known *Known) { known.Drained = false }
	return p.do(step)
}

// handOverHooks leaves afterStart to an operation that ends with a start.
func (p *guestPlanner) handOverHooks(op *mark.Operation) {
	p.Known.Drained = p.Known.Drained && !op.Running
}

func (p *guestPlanner) hook(hook, program string) Step {
	return stepf(RunHook{Guest: p.have, Hook: hook, Program: program}, "run the %s hook %s%s", hook, program, p.round())
}
