package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

func init() { register(groupInspect, describeCommand) }

const describedEvents = 10

type description struct {
	api.Resource
	// Replicas are those of a fleet.
	Replicas []api.Resource `json:"replicas,omitempty"`
	Events   []api.Event    `json:"events"`
}

func describeCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe KIND NAME",
		Short: "Say how one resource stands, why, and what to do next",
		Long: `Say how one resource stands: the step that it is at and since when, what blocks
it, the Proxmox task and the end of its log, and the command to run next. For an
Image it lists the matching files, and why one of them won.`,
		ValidArgsFunction: a.complete(documentKinds),
	}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := documentKinds.parseOne(cmd, args)
		if err != nil {
			return err
		}
		reply, err := a.getWhole(cmd.Context(), t)
		if err != nil {
			return err
		}
		if len(reply.Resources) == 0 {
			return fmt.Errorf("there is no %s; \"pvectl get %s\" lists them", t, t.kind)
		}
		a.noteState(reply)
		history, err := call[api.EventsReply](cmd.Context(), a, api.VerbEvents, api.EventsRequest{Kind: t.kind, Name: t.name, Limit: describedEvents})
		if err != nil {
			a.notes([]string{"its events cannot be read: " + err.Error()})
		}
		d := description{reply.Resources[0], reply.Resources[1:], list(history.Events)}
		return a.print(*output, d, func() { a.printDescription(d) })
	}
	return cmd
}

// facts are the labelled lines of a description.
type facts []display.Row

// add leaves out a fact that is empty, and indents the further lines of a long one.
func (f *facts) add(label string, lines ...string) {
	for _, text := range lines {
		for line := range strings.Lines(text) {
			*f = append(*f, display.Row{display.Faint.In(label), display.Plain.In(strings.TrimRight(line, "\r\n"))})
			label = ""
		}
	}
}

func (a *App) printDescription(d description) {
	const indent = "  "
	s := d.Status
	a.Out.Line(display.Bold.In(label(d.Resource)), phaseSpan(s.Phase), display.Plain.In(" ("+string(s.Reason)+")"))
	a.Out.Columns(indent, append(statusFacts(s, a.now()), detailFacts(s, a.now())...))

	if len(d.Replicas) > 0 {
		a.Out.Line()
		a.printResources(target{}, d.Replicas)
	}
	if len(s.Changes) > 0 {
		a.heading("Still to change")
		a.Out.Columns(indent, changeRows(s.Changes, true))
	}
	if s.Detail != nil && len(s.Detail.Candidates) > 0 {
		a.heading("Matching files, best first")
		a.Out.Columns(indent, candidateRows(s.Detail.Candidates))
	}
	if len(d.Events) > 0 {
		a.heading("Latest events")
		for _, event := range d.Events {
			event.About = ""
			a.Out.Line(append(display.Cells(indent), a.eventLine(event)...)...)
		}
	}
}

func (a *App) heading(text string) {
	a.Out.Line()
	a.Out.Line(display.Bold.In(text))
}

// statusFacts come first in a description: what is wrong, and what to do next.
func statusFacts(s api.Status, now time.Time) facts {
	var f facts
	f.add("Status", s.Message)
	if !s.Since.IsZero() {
		f.add("Since", display.Moment(s.Since, now))
	}
	if s.Paused && s.Reason != status.Paused {
		f.add("Paused", "yes")
	}
	f.add("Asked for", s.Requested)
	if step := s.Step; step != nil {
		f.add("Step", step.Summary)
		if !step.Since.IsZero() {
			f.add("Step since", display.Moment(step.Since, now))
		}
		f.add("Error", step.Error)
		f.add("Failures", number(step.Failures))
		f.add("Task", step.Task)
		f.add("Task log", step.Log...)
	}
	f.add("Next", s.Next)
	f.add("Notes", s.Notes...)
	return f
}

func detailFacts(s api.Status, now time.Time) facts {
	var f facts
	if r := s.Replicas; r != nil {
		f.add("Replicas", fmt.Sprintf("%d wanted, %d ready", r.Wanted, r.Ready)+prefixed(", ", tally(count{r.Spare, "spare"})))
	}
	if s.Spare {
		f.add("Replica of", s.ReplicaOf+" (spare)")
	} else {
		f.add("Replica of", s.ReplicaOf)
	}
	f.add("VMID", number(s.VMID))
	f.add("Node", s.Node)
	if s.Orphaned {
		s.Set += ", which no longer names it"
	}
	f.add("Set", s.Set)
	f.add("Power", s.Power)
	f.add("Addresses", addressTexts(s.Addresses)...)
	f.add("Volume", s.Volume)
	f.add("Size", display.Bytes(s.SizeBytes))
	f.add("Used by", s.UsedBy)
	f.add("Image", imageRelation(s))
	f.add("File", s.File)
	f.add("Digest", string(s.Digest))
	if s.Detail != nil {
		f.add("Chosen", s.Detail.Why)
		f.add("Source", s.Detail.Source)
		f.add("Promotion", promotionLines(s.Detail.Promotion)...)
	}
	if r := s.Rollout; r != nil {
		f.add("Guests", fmt.Sprintf("%d of %d up to date, %d to go", r.UpToDate, r.Guests, r.Behind))
		f.add("Order", strings.Join(r.Order, ", "))
		f.add("Failed on", strings.Join(r.FailedGuests, ", "))
	}
	f.add("Blocked", digestTexts(s.Blocked)...)
	if p := s.Previous; p != nil {
		kept := "kept until someone deletes it"
		if !p.Until.IsZero() {
			kept = "kept until " + display.Moment(p.Until, now)
		}
		f.add("Previous disk", strings.Join(strings.Fields(p.Volume+" "+display.Bytes(p.SizeBytes)+" "+p.File+" "+p.Digest.Short()), " "), kept)
	}
	if p := s.Snapshot; p != nil {
		kept := "kept until the guest has passed its check"
		if !p.Until.IsZero() {
			kept = "kept until " + display.Moment(p.Until, now)
		}
		f.add("Snapshot", p.Name+", from "+display.Moment(p.Taken, now), kept)
	}
	if s.OutageSeconds > 0 {
		f.add("Last downtime", fmt.Sprintf("%.1fs until it passed its check", s.OutageSeconds), fmt.Sprintf("%.1fs until it was started", s.DowntimeSeconds))
	} else if s.DowntimeSeconds > 0 {
		f.add("Last downtime", fmt.Sprintf("%.1fs until it was started", s.DowntimeSeconds))
	}
	return f
}

func imageRelation(s api.Status) string {
	switch {
	case s.Image == "":
		return ""
	case s.Outdated:
		return s.Image + " (outdated: a newer file exists)"
	case s.Follows:
		return s.Image + " (follows new files)"
	}
	return s.Image
}

func digestTexts(digests []image.Digest) []string {
	texts := make([]string, len(digests))
	for i, digest := range digests {
		texts[i] = string(digest)
	}
	return texts
}

func candidateRows(candidates []api.Candidate) []display.Row {
	var rows []display.Row
	for _, c := range candidates {
		row := display.Cells("", c.File, dash(c.Digest.Short()), dash(strings.Join(c.Nodes, ",")), dash(c.Trust.String()), progressOf(c), c.Note)
		switch {
		case c.Chosen:
			row[0] = display.Green.In("chosen")
		case c.Rejected:
			row[0] = display.Red.In("rejected")
		}
		rows = append(rows, row)
	}
	return rows
}

func promotionLines(p *api.Promotion) []string {
	seconds := func(s float64) string { return spec.FormatDuration(time.Duration(s) * time.Second) }
	switch {
	case p == nil:
		return nil
	case p.File == "":
		return []string{"image " + p.From + " has no file that it has not had"}
	case p.NeededSeconds == 0:
		return []string{p.File + " of image " + p.From + " waits for pvectl promote", p.Held}
	}
	return []string{fmt.Sprintf("%s has served %s of %s in image %s", p.File, seconds(p.EarnedSeconds), seconds(p.NeededSeconds), p.From), prefixed("its time does not count now: ", p.Held)}
}

// progressOf says how far a file has come.
func progressOf(c api.Candidate) string {
	var parts []string
	if c.Test != "" {
		parts = append(parts, c.Test+" its test")
	}
	if c.Guests > 0 {
		parts = append(parts, fmt.Sprintf("on %d of its guests", c.Guests))
	}
	return strings.Join(parts, ", ")
}
