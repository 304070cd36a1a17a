package display

import (
	"fmt"

	"golang.org/x/term"
)

// Progress shows long work: a log that grows, and on a terminal a few lines
// below it that are drawn over as the work goes on.
type Progress struct {
	out   *Printer
	drawn int
}

// NewProgress returns a Progress. Nothing else may use out until Clear.
func NewProgress(out *Printer) *Progress { return &Progress{out: out} }

// Live reports whether Show shows anything.
func (p *Progress) Live() bool { return p.out.terminal != nil }

// Log adds a line that stays.
func (p *Progress) Log(spans ...Span) {
	p.Clear()
	p.out.Line(spans...)
}

// Show replaces the lines below the log.
func (p *Progress) Show(lines ...string) {
	if !p.Live() {
		return
	}
	width, height, err := term.GetSize(int(p.out.terminal.Fd()))
	if err != nil || width == 0 || height == 0 {
		width, height = 80, 24
	}
	p.Clear()
	// A line that wraps or scrolls away could not be erased again.
	if room := max(height/2, 1); len(lines) > room {
		lines = append(lines[:room-1:room-1], fmt.Sprintf("and %d more", len(lines)-room+1))
	}
	for _, line := range lines {
		p.out.Line(Cyan.In(Shorten(Escape(line), width-1)))
	}
	p.drawn = len(lines)
}

// Clear erases what Show drew.
func (p *Progress) Clear() {
	if p.drawn > 0 {
		p.out.write(fmt.Sprintf("\r\x1b[%dA\x1b[J", p.drawn))
		p.drawn = 0
	}
}
