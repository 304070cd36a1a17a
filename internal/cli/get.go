package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

func init() { register(groupInspect, getCommand) }

func getCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get [KIND [NAME]]",
		Short: "List resources, image files or detached volumes",
		Long: "List resources and how they stand. KIND is " + documentKinds.String() + ";\n" +
			"file lists the image files on all nodes, and volume the detached volumes.",
		Example:           "  pvectl get\n  pvectl get vm web-1 -o json\n  pvectl get --node pve2 --watch\n  pvectl get file",
		ValidArgsFunction: a.complete(allKinds),
	}
	output := addOutputFlag(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "go on printing each change; -o json then prints one object a line")
	node := cmd.Flags().String("node", "", "only what is on this `node`")
	set := cmd.Flags().String("set", "", "only the resources of the set with this `name`")
	_ = cmd.RegisterFlagCompletionFunc("node", a.completeNodes(false))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := allKinds.parse(cmd, args)
		switch err = cmp.Or(err, refuseEmpty(cmd, "node", "set")); {
		case err != nil:
			return err
		case *set != "" && (t.kind == api.KindFile || t.kind == api.KindVolume):
			return usageError(cmd, "files and volumes are in no set; leave --set out")
		case *watch && (t.kind == api.KindFile || t.kind == api.KindVolume):
			return usageError(cmd, "--watch follows resources; for files and volumes, use \"pvectl events --follow\"")
		}
		l := listing{t, *node, *set, *output}
		var updates chan *nats.Msg
		if *watch { // Before the list, so that no change falls between the two.
			if updates, err = a.subscribe(); err != nil {
				return err
			}
		}
		reply, err := a.getWhole(cmd.Context(), t)
		if err != nil {
			return err
		}
		reply = l.narrow(reply)
		a.noteState(reply)
		if !*watch {
			return a.printListing(l, reply)
		}
		return a.follow(cmd.Context(), l, reply.Resources, updates)
	}
	return cmd
}

// listing is what get shows.
type listing struct {
	target    target
	node, set string
	output    format
}

func (l listing) includes(r api.Resource) bool {
	return l.target.includes(r) && (l.node == "" || l.node == r.Status.Node) && (l.set == "" || l.set == r.Status.Set)
}

// narrow leaves out what is on other nodes, or in other sets.
func (l listing) narrow(reply api.GetReply) api.GetReply {
	if l.set != "" {
		reply.Resources = slices.DeleteFunc(reply.Resources, func(r api.Resource) bool { return r.Status.Set != l.set })
		reply.Undocumented = slices.DeleteFunc(reply.Undocumented, func(u api.Undocumented) bool { return u.Set != l.set })
	}
	if l.node != "" {
		reply.Resources = slices.DeleteFunc(reply.Resources, func(r api.Resource) bool { return r.Status.Node != l.node })
		reply.Files = slices.DeleteFunc(reply.Files, func(f api.FileStatus) bool { return f.Node != l.node })
		reply.Volumes = slices.DeleteFunc(reply.Volumes, func(v api.DetachedVolume) bool { return v.Node != l.node })
		reply.Undocumented = slices.DeleteFunc(reply.Undocumented, func(u api.Undocumented) bool { return u.Node != l.node })
	}
	return reply
}

func (a *App) printListing(l listing, reply api.GetReply) error {
	if len(reply.Undocumented) > 0 {
		defer a.notes([]string{api.DescribeUndocumented(reply.Undocumented), api.UndocumentedNext})
	}
	switch t := l.target; {
	case l.node != "" && l.output == formatText && len(reply.Resources)+len(reply.Files)+len(reply.Volumes) == 0:
		a.Err.Linef("Node %s has no %s.", l.node, cmp.Or(t.String(), "guest or Disk of ours"))
		return nil
	case l.set != "" && l.output == formatText && len(reply.Resources) == 0:
		a.Err.Linef("The set %s has no %s.", l.set, cmp.Or(t.String(), "document"))
		return nil
	case t.kind == api.KindFile:
		return a.print(l.output, list(reply.Files), func() { a.printFiles(reply.Files) })
	case t.kind == api.KindVolume:
		return a.print(l.output, list(reply.Volumes), func() { a.printVolumes(reply.Volumes) })
	case t.name != "" && l.node == "" && len(reply.Resources) > 0:
		return a.print(l.output, reply.Resources[0], func() { a.printResources(t, reply.Resources) })
	}
	return a.print(l.output, list(reply.Resources), func() { a.printResources(l.target, reply.Resources) })
}

// noteState tells what holds for all resources.
func (a *App) noteState(reply api.GetReply) {
	if reply.Paused {
		a.notes([]string{`everything is paused; "pvectl resume --all" goes on`})
	}
	for _, node := range reply.Drained {
		a.notes([]string{fmt.Sprintf("node %s is drained; \"pvectl undrain %[1]s\" brings its guests back", node)})
	}
	if reply.Backlog {
		a.notes([]string{api.Backlog})
	}
}

// column is one column of a kind's table, between the name and the phase.
type column struct {
	header string
	cell   func(api.Status) string
}

var (
	nodeColumn   = column{"NODE", func(s api.Status) string { return s.Node }}
	guestColumns = []column{
		{"VMID", func(s api.Status) string { return number(s.VMID) }},
		nodeColumn,
		{"POWER", func(s api.Status) string { return s.Power }},
		{"ADDRESS", func(s api.Status) string { return cmp.Or(addressTexts(s.Addresses)...) }},
		{"IMAGE", func(s api.Status) string { return s.Image }},
		{"DIGEST", func(s api.Status) string { return s.Digest.Short() }},
	}
	tables = []struct {
		kind    spec.Kind
		columns []column
	}{
		{spec.KindImage, []column{
			{"FILE", func(s api.Status) string { return s.File }},
			{"DIGEST", func(s api.Status) string { return s.Digest.Short() }},
			{"UP-TO-DATE", upToDate},
		}},
		{spec.KindDisk, []column{
			{"SIZE", func(s api.Status) string { return display.Bytes(s.SizeBytes) }},
			nodeColumn,
			{"VOLUME", func(s api.Status) string { return s.Volume }},
			{"USED-BY", func(s api.Status) string { return s.UsedBy }},
		}},
		{spec.KindVM, guestColumns},
		{spec.KindContainer, guestColumns},
		{spec.KindProfile, nil},
		{spec.KindNotifier, nil},
	}
)

// printResources prints one table for each kind.
func (a *App) printResources(t target, resources []api.Resource) {
	if len(resources) == 0 {
		a.Err.Linef("There is no %s yet; \"pvectl apply -f FILE\" adds one.", cmp.Or(t.kind, "document"))
	}
	first := true
	for _, table := range tables {
		var rows []display.Row
		for _, resource := range resources {
			if resource.Kind == table.kind {
				rows = append(rows, a.resourceRow(resource, table.columns))
			}
		}
		if len(rows) == 0 {
			continue
		}
		if !first {
			a.Out.Line()
		}
		first = false
		header := []string{strings.ToUpper(table.kind.Word())}
		for _, c := range table.columns {
			header = append(header, c.header)
		}
		a.Out.Table(append(header, "PHASE", "SINCE", "REASON"), rows)
	}
}

func (a *App) resourceRow(resource api.Resource, columns []column) display.Row {
	s := resource.Status
	row := display.Cells(resource.Name)
	for _, c := range columns {
		row = append(row, display.Plain.In(dash(c.cell(s))))
	}
	since, reason := "", string(s.Reason)
	if !s.Since.IsZero() {
		since = display.Duration(a.now().Sub(s.Since))
	}
	if (s.Reason != status.Converged || isFleet(resource)) && s.Message != "" {
		reason += ": " + s.Message
	}
	if s.Orphaned {
		reason = "(orphaned) " + reason
	}
	return slices.Concat(row, display.Row{phaseSpan(s.Phase)}, display.Cells(dash(since), reason))
}

func upToDate(s api.Status) string {
	if s.Rollout == nil {
		return ""
	}
	return fmt.Sprintf("%d/%d", s.Rollout.UpToDate, s.Rollout.Guests)
}

func (a *App) printFiles(files []api.FileStatus) {
	if len(files) == 0 {
		a.Err.Linef("No agent has announced an image file yet. If that lasts, \"pvectl doctor\" shows whether the agents are heard.")
		return
	}
	var rows []display.Row
	for _, f := range files {
		var remarks []string
		if f.Rejected != "" {
			remarks = append(remarks, "rejected: "+f.Rejected)
		}
		if f.Note != "" {
			remarks = append(remarks, f.Note)
		}
		if f.Shared {
			remarks = append(remarks, "shared")
		}
		if f.MadeByAgent {
			remarks = append(remarks, "made by the agent")
		}
		rows = append(rows, display.Cells(f.Node, f.Volume, dash(display.Bytes(f.SizeBytes)), dash(display.Bytes(f.VirtualSizeBytes)),
			dash(strings.Trim(f.Format+"+"+f.Compression, "+")), dash(f.Digest.Short()), dash(f.Checksum), strings.Join(remarks, "; ")))
	}
	a.Out.Table([]string{"NODE", "FILE", "SIZE", "VIRTUAL", "FORMAT", "DIGEST", "CHECKSUM", "NOTE"}, rows)
}

func (a *App) printVolumes(volumes []api.DetachedVolume) {
	if len(volumes) == 0 {
		a.Err.Linef("No volume is detached.")
		return
	}
	var rows []display.Row
	for _, v := range volumes {
		rows = append(rows, display.Cells(v.Volume, v.Node, dash(display.Bytes(v.SizeBytes)), dash(number(v.VMID)), dash(v.Guest), dash(v.Name), v.Why))
	}
	a.Out.Table([]string{"VOLUME", "NODE", "SIZE", "VMID", "FROM", "NAME", "WHY"}, rows)
}
