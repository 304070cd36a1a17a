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

func (p *Progress) size() (width, height int) {
	width, height, err := term.GetSize(int(p.out.terminal.Fd()))
	if err != nil || width == 0 || height == 0 {
		return 80, 24
	}
	return width, height
}

// Room returns how many lines a Live Progress can show. One that scrolled away could not be erased again.
func (p *Progress) Room() int {
	const margin = 3
	_, height := p.size()
	return max(height-margin, 1)
}

// Show replaces the lines below the log.
func (p *Progress) Show(lines ...string) {
	spans := make([]Span, len(lines))
	for i, line := range lines {
		spans[i] = Cyan.In(line)
	}
	p.ShowSpans(spans...)
}

// ShowSpans is Show with a colour for each line.
func (p *Progress) ShowSpans(lines ...Span) {
	if !p.Live() {
		return
	}
	p.Clear()
	if room := p.Room(); len(lines) > room {
		lines = append(lines[:room-1:room-1], Cyan.In(fmt.Sprintf("and %d more", len(lines)-room+1)))
	}
	width, _ := p.size()
	for _, line := range lines {
		p.out.Line(line.Color.In(Shorten(Escape(line.Text), width-1))) // Clear would miss part of a line that wraps.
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
