package plan

import (
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
)

// A backup that is made during an operation has that operation in its notes, and a
// restore brings it back, maybe months later. Its ids may then be those of data.

// trackOperation drops an operation that we have seen end, and remembers any other.
func (p *guestPlanner) trackOperation() {
	op, latest := p.next.Operation, &p.Known.Latest
	if p.parking != nil {
		op = p.parking.Mark.Recreation.Guest.Operation
	}
	switch {
	case op == nil || op.Type == mark.Create:
		latest.Ended = !latest.Started.IsZero()
	case op.Started.After(latest.Started) || p.parking != nil:
		*latest = KnownOperation{Started: op.Started}
	case latest.Ended || op.Started.Before(latest.Started):
		p.next.Operation, p.next.Soak, latest.Ended = nil, nil, true
		if op.Slot != "" && (op.New.Origin == nil || op.New.Inferred) {
			p.next.Boot = nil // The slot may hold the original, which is data.
		}
	}
}

// outlived is for such an operation where the store cannot tell, having been lost,
// or where the restore came before the end.
func (p *guestPlanner) outlived(op *mark.Operation) bool {
	g := p.have
	return op.Slot != "" && op.Type != mark.Restart && op.Generation != g.comingGeneration() && g.Config["parent"] == "" &&
		p.lostTrack(op, "%s was restored from a backup made during its %s, or got another vmgenid", g, op.Type)
}

// comingGeneration is the vmgenid that a stop of ours leaves the guest with.
func (g *Guest) comingGeneration() string { return g.coming("vmgenid")[option.Scalar] }
