// Package display writes text for people. Names, notes and task logs come from
// anyone who can edit a guest, so all text passes through Escape on its way out.
package display

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Escape returns text as one line, with each character that could steer a
// terminal or reorder the line spelt out, as in \x1b.
func Escape(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, needsEscape) {
		return text
	}
	var safe strings.Builder
	for _, r := range text {
		if !needsEscape(r) {
			safe.WriteRune(r)
			continue
		}
		safe.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
	}
	return safe.String()
}

// EscapeData is Escape for JSON and YAML. It keeps the layout, and uses the
// escape that both read inside double quotes.
func EscapeData(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if needsEscape(r) && r != '\n' && r != '\t' {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

func needsEscape(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Shorten cuts text to a number of characters, the last of them an ellipsis.
func Shorten(text string, limit int) string {
	if utf8.RuneCountInString(text) <= limit {
		return text
	}
	return string([]rune(text)[:max(limit-1, 0)]) + "…"
}

// Count returns "1 guest" or "2 guests".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Bytes returns a size in Proxmox's units, to one decimal. Zero is unknown, and empty.
func Bytes(n int64) string {
	if n <= 0 {
		return ""
	}
	const units = "BKMGTPE"
	size, unit := float64(n), 0
	for ; size >= 1024; unit++ {
		size /= 1024
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + units[unit:unit+1]
}

// Duration returns a length of time in its two largest units, such as 3h12m.
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
}

// Moment returns a time as a log shows it, and how far it is from now.
func Moment(t, now time.Time) string {
	stamp := t.In(now.Location()).Format("2006-01-02 15:04:05 MST")
	if t.After(now) {
		return fmt.Sprintf("%s (in %s)", stamp, Duration(t.Sub(now)))
	}
	return fmt.Sprintf("%s (%s ago)", stamp, Duration(now.Sub(t)))
}
