package plan

import (
	"maps"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// fence keeps two orchestrators with separate stores from changing one guest in turn.
// Each signs the notes when it changes the guest, and stops at another's later signature.
func fence(in *input.Input, p Plan) Plan {
	if in.Site.Store == "" {
		return p
	}
	if g := p.Guest; g != nil && g.Mark != nil {
		if !mayManage(in, p) {
			return yielded(in, p)
		}
		p.State.Accepted = new(g.Mark.Revision)
	}
	if p.Step != nil {
		p.sign(in)
	}
	return p
}

// mayManage cannot see whether another store still exists. So a new store takes a guest
// over only if its document agrees, as that of a lost store does.
func mayManage(in *input.Input, p Plan) bool {
	switch m, accepted := p.Guest.Mark, in.Stored.Accepted; {
	case m.Writer.Store == "", m.Writer.Store == in.Site.Store, in.MayAdopt():
		return true
	case accepted != nil:
		return m.Revision <= *accepted // A restore brings back earlier notes.
	default:
		return m.Writer.Document == fingerprint(in) || (p.Step == nil && p.Reason.Phase() == status.Ready)
	}
}

// yielded is the plan for a guest that another store's orchestrator may manage.
func yielded(in *input.Input, p Plan) Plan {
	left := Plan{State: in.Stored, Changes: p.Changes, Standing: p.Standing}
	left.Operating = false
	why := "has changed %s since we last did"
	if in.Stored.Accepted == nil {
		why = "manages %s by another document"
	}
	o := step.Refuse("", status.OtherStore, "if that one is gone for good, apply the document with --adopt; else: "+in.Command("release"),
		"an orchestrator with another store "+why, p.Guest)
	if in.Intent.Request.Type == stored.Release {
		o = in.Forget().Because(status.Releasing, "someone asked for a release").Noting("%s keeps its notes, which are another orchestrator's", p.Guest)
	} else if p.Step != nil {
		if _, reads := p.Step.Action.(step.Query); reads {
			left.Step, left.Condition = p.Step, p.Condition // Its answer may show that the document agrees.
			return left
		}
	}
	left.decide(in, o)
	return left
}

// fingerprint covers what a document and its Images ask of Proxmox. It leaves passwords
// out, since every auditor can read the notes.
func fingerprint(in *input.Input) string {
	const digits = 12
	g := in.Set.Guests[in.Ref]
	if g == nil {
		return stored.Fingerprint(string((&spec.Document{Ref: in.Ref, Disk: in.Set.Disks[in.Ref.Name]}).JSON()))[:digits]
	}
	asked := &spec.Guest{Ref: g.Ref, Node: g.Node, State: g.State, Pool: g.Pool, HA: g.HA, Settings: g.Settings, Volumes: g.Volumes, Snippets: g.Snippets, Extra: g.Extra}
	parts := []string{string((&spec.Document{Ref: in.Ref, Guest: asked}).JSON())}
	for _, slot := range slices.Sorted(maps.Keys(g.Volumes)) {
		if image := in.Set.Images[g.Volumes[slot].Image]; image != nil {
			parts = append(parts, image.Match, image.PinFile, string(image.PinDigest))
		}
	}
	return stored.Fingerprint(parts...)[:digits]
}

// sign puts our signature in the notes that the step writes. A change that would
// write none gets them added, or written first.
func (p *Plan) sign(in *input.Input) {
	if _, writes := p.Step.Action.(step.Write); !writes {
		return
	}
	writer := mark.Writer{Store: in.Site.Store, Document: fingerprint(in)}
	if p.needsSignature(writer) && !in.Intent.Request.Leaves() {
		g := p.Guest
		o := step.WriteMark(g, g.Mark, "record in the notes of %s that its document is ours", g)
		switch update, updates := p.Step.Action.(step.Update); {
		case !hasRoomToSign(g, writer):
		case updates && update.Guest.VMID == g.VMID && update.Set["description"] == "":
			update.Set = withNotes(update.Set, mark.Join(g.Notes, g.Mark.Revised(g.Mark)))
			p.Step.Action = update
		case !updates && (g.Running || len(g.PendingKeys()) == 0): // A write to a stopped guest applies what is pending.
			if p.decide(in, o.Because(p.Reason, p.Step.Why).EvenIfPaused()); p.Step == nil {
				return
			}
		}
	}
	switch a := p.Step.Action.(type) {
	case step.Update:
		a.Set = withNotes(a.Set, signed(a.Set["description"], in.Ref, writer))
		p.Step.Action = a
	case step.Create:
		a.Params = withNotes(a.Params, signed(a.Params["description"], in.Ref, writer))
		p.Step.Action = a
	case step.Clone:
		a.Notes = signed(a.Notes, in.Ref, writer)
		p.Step.Action = a
	}
}

// needsSignature is false during an operation, which writes the notes itself, and while
// the notes are behind, since a new revision would pass them off as the latest.
func (p *Plan) needsSignature(writer mark.Writer) bool {
	g := p.Guest
	if g == nil || g.Mark.Writer == writer || p.Operating || p.Adopts || p.Creates || p.State.Unwritten.Over != "" || g.Mark.Revision < p.State.Revision {
		return false
	}
	if _, grows := p.Step.Action.(step.Resize); grows && g.Mark.Writer.Store == writer.Store {
		return false // No other document can take that back.
	}
	return slices.ContainsFunc(p.Step.Action.(step.Write).Touches(), func(touched *cluster.Guest) bool { return touched.VMID == g.VMID })
}

func hasRoomToSign(g *cluster.Guest, writer mark.Writer) bool {
	m := g.Mark.Revised(g.Mark)
	m.Writer = writer
	return step.TooLong(mark.Join(g.Notes, m)) == nil
}

// signed leaves notes as they are if they are another document's, or have no room.
func signed(notes string, ref spec.Ref, writer mark.Writer) string {
	text, m, _ := mark.Split(notes)
	if m == nil || m.Ref() != ref {
		return notes
	}
	m.Writer = writer
	if longer := mark.Join(text, m); step.TooLong(longer) == nil {
		return longer
	}
	return notes
}

// withNotes returns options with these notes, unless they are empty.
func withNotes(options map[string]string, notes string) map[string]string {
	if notes == "" {
		return options
	}
	noted := map[string]string{}
	maps.Copy(noted, options)
	noted["description"] = notes
	return noted
}
