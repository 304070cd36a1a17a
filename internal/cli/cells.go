package cli

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
)

// The small pieces of text that several commands print.

var phaseColors = map[status.Phase]display.Color{
	status.Ready: display.Green, status.Working: display.Cyan, status.Waiting: display.Yellow, status.Failed: display.Red, status.Gone: display.Faint,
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

// mostNamed is how many things one line names.
const mostNamed = 10

func firstFew(names []string) string {
	if rest := len(names) - mostNamed; rest > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostNamed], ", "), rest)
	}
	return strings.Join(names, ", ")
}

// prefixed leaves an empty text empty.
func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func addressTexts(addresses []netip.Addr) (texts []string) {
	for _, address := range addresses {
		texts = append(texts, address.String())
	}
	return texts
}

// compareResources puts db-9 before db-10.
func compareResources(a, b api.Resource) int {
	stemA, numberA := splitNumber(a.Name)
	stemB, numberB := splitNumber(b.Name)
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(stemA, stemB), cmp.Compare(numberA, numberB), cmp.Compare(a.Name, b.Name))
}

func splitNumber(name string) (stem string, n int) {
	stem = strings.TrimRight(name, "0123456789")
	n, _ = strconv.Atoi(name[len(stem):]) // A name may have none.
	return stem, n
}

type count struct {
	n    int
	what string
}

// tally lists the counts that are not zero.
func tally(counts ...count) string {
	var parts []string
	for _, c := range counts {
		if c.n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", c.n, c.what))
		}
	}
	return strings.Join(parts, ", ")
}

func label(r api.Resource) string {
	if r.Name == "" {
		return ""
	}
	return r.String() + ": "
}

// brief is a status in one line.
func brief(s api.Status) string {
	text := "(" + string(s.Reason) + ") " + s.Message
	if s.Phase == status.Working && s.Step != nil && !strings.Contains(text, s.Step.Summary) {
		text += ": " + s.Step.Summary
	}
	return strings.TrimSpace(text)
}

func (a *App) timestamp() display.Span { return display.Faint.In(a.now().Format("15:04:05 ")) }
