package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/clock"
)

func init() { register(groupInspect, eventsCommand) }

const (
	defaultEvents = 100
	// followedEvents is far more than can happen between two requests.
	followedEvents = 10_000
)

func eventsCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events [KIND [NAME]]",
		Short: "Show what was asked, what was done and why",
		Long: `Show the latest requests, writes to Proxmox, outcomes and image files, oldest
first. With --follow, -o json prints one object a line.`,
		ValidArgsFunction: a.complete(documentKinds),
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing events as they happen")
	limit := cmd.Flags().IntP("limit", "n", defaultEvents, "how many past events to show")
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := documentKinds.parse(cmd, args)
		if err != nil {
			return err
		}
		if *limit < 1 {
			return usageError(cmd, "--limit must be at least 1")
		}
		request := api.EventsRequest{Kind: t.kind, Name: t.name, Limit: *limit}
		reply, err := call[api.EventsReply](cmd.Context(), a, api.VerbEvents, request)
		switch {
		case err != nil:
			return err
		case *follow:
			return a.followEvents(cmd.Context(), request, reply, *output)
		}
		return a.print(*output, list(reply.Events), func() {
			for _, event := range reply.Events {
				a.Out.Line(a.eventLine(event)...)
			}
		})
	}
	return cmd
}

// followEvents asks from a cursor, so that no event is lost over a reconnection.
func (a *App) followEvents(ctx context.Context, request api.EventsRequest, reply api.EventsReply, output format) error {
	request.Limit = followedEvents
	var trouble error
	for a.Out.Err() == nil {
		for _, event := range reply.Events {
			if err := a.streamEvent(event, output); err != nil {
				return err
			}
		}
		request.After = cmp.Or(reply.Cursor, request.After)
		if !clock.Sleep(ctx, a.refresh/4) {
			return nil
		}
		var err error
		reply, err = call[api.EventsReply](ctx, a, api.VerbEvents, request)
		switch {
		case err == nil || ctx.Err() != nil:
		case !isTransient(err):
			return err
		case trouble == nil:
			a.notes([]string{err.Error() + "; trying again"})
		}
		trouble = err
	}
	return a.Out.Err()
}

func (a *App) streamEvent(event api.Event, output format) error {
	if output != formatJSON {
		return a.print(output, []api.Event{event}, func() { a.Out.Line(a.eventLine(event)...) })
	}
	line, err := encodeJSON(event, "")
	a.Out.Data(line)
	return err
}

func (a *App) eventLine(event api.Event) []display.Span {
	about := ""
	if event.About != "" {
		about = event.About + ": "
	}
	return []display.Span{
		display.Faint.In(event.Time.In(a.now().Location()).Format(time.DateTime) + "  "),
		display.Bold.In(about),
		display.Plain.In(event.Message),
	}
}
