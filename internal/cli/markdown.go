package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"pve-operator/api"
	"pve-operator/api/status"
)

// markdownLimit leaves room in a comment on a pull request, of which GitHub takes 65,536 characters.
const markdownLimit = 60_000

// planMarkdown puts all of a user's text in one code block, where it can neither mention anyone nor format anything.
func planMarkdown(reply api.PlanReply) string {
	var lines []string
	signs := map[api.PlanAction]string{api.PlanCreate: "+", api.PlanAdopt: "+", api.PlanDelete: "-", api.PlanNone: " "}
	// What costs most comes first, and so is never left out.
	resources := slices.SortedStableFunc(slices.Values(reply.Resources), func(a, b api.Planned) int { return rankOf(b) - rankOf(a) })
	size, omitted := 0, 0
	for _, p := range resources {
		if p.Action == api.PlanNone && isBare(p) {
			continue
		}
		block := append([]string{fmt.Sprintf("%s %s %s %s", cmp.Or(signs[p.Action], "!"), strings.Replace(string(p.Action), string(api.PlanNone), "keep", 1), p.Ref, place(p.VMID, p.Node))}, details(p)...)
		if size += len(strings.Join(block, "\n")) + 1; size > markdownLimit {
			omitted++
			continue
		}
		lines = append(lines, block...)
	}
	text := "**" + planSummary(reply.Resources) + "**\n\n"
	if len(lines) > 0 {
		// No line begins with a fence, so none can end the block.
		text += "```diff\n" + strings.Join(lines, "\n") + "\n```\n\n"
	}
	if omitted > 0 {
		text += fmt.Sprintf("%d more are left out here; `pvectl plan` shows all.\n\n", omitted)
	}
	if reply.Set != "" {
		text += "Set `" + reply.Set + "`. "
	}
	return text + "Plan id: `" + reply.ID + "`\n"
}

func rankOf(p api.Planned) int {
	if p.Action == api.PlanDelete {
		return len(effects)
	}
	return costOf(p)
}

func details(p api.Planned) (lines []string) {
	add := func(format string, args ...any) {
		lines = append(lines, "      "+strings.TrimSpace(strings.Join(strings.FieldsFunc(fmt.Sprintf(format, args...), unicode.IsControl), " ")))
	}
	for _, c := range p.Changes {
		text := cmp.Or(c.To, "(removed)")
		if c.From != "" {
			text = c.From + " -> " + text
		}
		if c.Effect != status.Live {
			text += " [" + string(c.Effect) + "]"
		}
		if c.Note != "" {
			text += " (" + c.Note + ")"
		}
		add("%s: %s", c.Field, text)
	}
	if p.Wait != nil {
		add("waits: %s (%s); %s", p.Wait.Message, p.Wait.Reason, p.Wait.Next)
	}
	for _, note := range p.Notes {
		add("note: %s", note)
	}
	return lines
}
