package controller

import (
	"context"
	"slices"

	"pve-operator/api"
	"pve-operator/internal/cluster"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
)

// What is read around a step. Before a step changes a guest, its config and its power state
// have both been read since the step before. Bookkeeping makes do with a recent read: it
// works whether or not the guest runs, and Proxmox refuses it if the config has changed.

// reread has some parts of guests read before the next plan.
func (w *work) reread(parts observer.Parts, guests ...pve.Address) {
	for _, at := range guests {
		if i := slices.IndexFunc(w.stale, func(r observer.Read) bool { return r.At == at }); i >= 0 {
			w.stale[i].Parts |= parts
		} else if parts != 0 {
			w.stale = append(w.stale, observer.Read{At: at, Parts: parts})
		}
	}
}

// catchUp learns what the last write did.
func (p *pass) catchUp(ctx context.Context) error {
	for len(p.work.unsettled) > 0 {
		if err := p.executor.Settle(ctx, p.work.unsettled[0]); err != nil {
			return err
		}
		p.work.unsettled = p.work.unsettled[1:]
	}
	if err := p.observer.Refresh(ctx, p.work.stale); err != nil {
		return err
	}
	for _, r := range p.work.stale {
		if p.fresh[r.At.VMID] |= r.Parts; p.fresh[r.At.VMID] == observer.Whole {
			p.recent[r.At.VMID] = true
		}
	}
	p.work.stale = nil
	return nil
}

// wasQuick reports whether a step has ended at once, and has started or stopped nothing.
func wasQuick(action step.Action, err error) bool {
	_, reassigns := action.(step.Reassign)
	return err == nil && (reassigns || step.IsBookkeeping(action))
}

// outdateReads follows each step that is more than a question.
func (p *pass) outdateReads(action step.Action, err error) {
	if clear(p.fresh); !wasQuick(action, err) {
		clear(p.recent)
	}
}

// rereadAfter has the guests of a write read again.
func (p *pass) rereadAfter(next plan.Plan, write step.Write, err error) {
	_, destroys := write.(step.Destroy)
	isDown := next.Operating && next.Guest != nil && !next.Guest.Running // Two reads in a row would add to its downtime.
	parts := observer.Whole
	if (wasQuick(write, err) && !isDown) || (destroys && err == nil) {
		parts = observer.ConfigPart
	}
	for _, g := range write.Touches() {
		p.work.reread(parts, observer.AddressOf(g))
	}
}

// related returns the guests that the document has, or is about to have.
func (p *pass) related() []pve.Address {
	var guests []pve.Address
	for _, g := range p.observer.Marked(p.Ref) {
		guests = append(guests, observer.AddressOf(g))
	}
	if vmid := p.state.Recall(p.Ref).VMID; vmid != 0 && !slices.ContainsFunc(guests, func(at pve.Address) bool { return at.VMID == vmid }) {
		guests = append(guests, pve.Address{VMID: vmid})
	}
	return guests
}

// readBefore reads the guests that a step depends on. It reports whether they were
// all fresh, and so whether the step still stands.
func (p *pass) readBefore(ctx context.Context, next plan.Plan) (bool, error) {
	var guests []*cluster.Guest
	node, creates := "", false
	switch action := next.Step.Action.(type) {
	case step.Query, step.TakePermit:
		return true, nil
	case step.Reserve:
		node, creates = action.Node, true
	case step.Create:
		node, creates = action.Guest.Node, true
	case step.Clone:
		node, creates = action.Source.Node, true
	case step.Destroy:
		node, guests = action.Guest.Node, p.observer.Marked(p.Ref)
	case step.Write:
		guests = action.Touches()
		node = guests[0].Node
	}
	if next.Guest != nil {
		guests = append(guests, next.Guest)
	}

	vmids := []int{next.State.VMID}
	for _, g := range guests {
		if vmids = append(vmids, g.VMID); !p.recent[g.VMID] || !step.IsBookkeeping(next.Step.Action) {
			p.work.reread(observer.Whole&^p.fresh[g.VMID], observer.AddressOf(g))
		}
	}
	if node == "" {
		return len(p.work.stale) == 0, nil
	}
	defer p.queue.aside()()
	waited, err := p.executor.AwaitInherited(ctx, node, vmids, creates, func(task pve.Task) {
		shown := next
		shown.Message = "waiting for a task that an earlier orchestrator began on " + task.Node
		p.show(shown, &api.StepStatus{Summary: "await the task " + task.Type, Since: task.Started, Task: string(task.UPID)})
	})
	if waited && err == nil {
		p.answers = input.Answers{}
		err = p.observer.CatchUp(ctx)
	}
	return !waited && len(p.work.stale) == 0, err
}
