package cli

import (
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
)

// How plan and describe show the changes to a resource.

// changeRows puts the cost first, where the eye finds it however long the values are.
func changeRows(changes []status.Change, withEffect bool) []display.Row {
	var rows []display.Row
	for _, c := range changes {
		sign, value := "~ ", difference(c.From, c.To)
		switch {
		case c.From == "" && c.To == "":
			value = ""
		case c.From == "":
			sign, value = "+ ", display.Shorten(c.To, longestValue)
		case c.To == "":
			sign, value = "- ", display.Shorten(c.From, longestValue)
		}
		if c.Note != "" {
			value = strings.TrimSpace(value + "  (" + c.Note + ")")
		}
		row := display.Cells("", sign+c.Field, value)
		if withEffect {
			row[0] = effectColors[c.Effect].In(string(c.Effect))
		}
		rows = append(rows, row)
	}
	return rows
}

const longestValue = 160

// difference leaves out the start that two long values share, so that cutting
// them short never hides where they differ.
func difference(from, to string) string {
	const context = 20
	old, updated := []rune(from), []rune(to)
	shared := 0
	for shared < min(len(old), len(updated)) && old[shared] == updated[shared] {
		shared++
	}
	if max(len(old), len(updated)) > longestValue && shared > context {
		from, to = "…"+string(old[shared-context:]), "…"+string(updated[shared-context:])
	}
	return display.Shorten(from, longestValue) + " -> " + display.Shorten(to, longestValue)
}
