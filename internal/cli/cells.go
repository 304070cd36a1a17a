package cli

import (
	"cmp"
	"strconv"
	"strings"

	"pve-operator/internal/cli/display"
	"pve-operator/internal/status"
)

// The small pieces of text that several commands print.

var phaseColors = map[status.Phase]display.Color{
	status.Ready: display.Green, status.Working: display.Cyan, status.Waiting: display.Yellow, status.Failed: display.Red,
}

func phaseSpan(phase status.Phase) display.Span { return phaseColors[phase].In(string(phase)) }

// dash fills an empty cell, so that awk counts the same fields in every row.
func dash(text string) string { return cmp.Or(text, "-") }

// number leaves zero out, which stands for unknown.
func number(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

// place returns "104 on pve1", or as much of it as is known.
func place(vmid int, node string) string {
	if node == "" {
		return number(vmid)
	}
	return strings.TrimSpace(number(vmid) + " on " + node)
}
