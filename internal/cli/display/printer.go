package display

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// Color is one of a terminal's basic colours.
type Color string

// The colours. Each only repeats what the words say.
const (
	Plain  Color = ""
	Bold   Color = "1"
	Faint  Color = "2"
	Red    Color = "31"
	Green  Color = "32"
	Yellow Color = "33"
	Cyan   Color = "36"
)

// Span is text in one colour.
type Span struct {
	Text  string
	Color Color
}

// In returns text in this colour.
func (c Color) In(text string) Span { return Span{text, c} }

// Row is a line of a table.
type Row []Span

// Cells returns a row without colour.
func Cells(texts ...string) Row {
	row := make(Row, len(texts))
	for i, text := range texts {
		row[i].Text = text
	}
	return row
}

// Printer writes escaped text to one stream.
type Printer struct {
	w        io.Writer
	terminal *os.File // nil for a pipe or a file
	colored  bool
	err      error
}

// NewPrinter returns a Printer that uses colour if w is a terminal and NO_COLOR is unset.
func NewPrinter(w io.Writer) *Printer {
	p := &Printer{w: w}
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		p.terminal, p.colored = file, os.Getenv("NO_COLOR") == ""
	}
	return p
}

// Err returns the first error in writing, so that a dump to a full disk fails.
func (p *Printer) Err() error { return p.err }

// Linef writes one line.
func (p *Printer) Linef(format string, args ...any) { p.Line(Plain.In(fmt.Sprintf(format, args...))) }

// Line writes spans as one line.
func (p *Printer) Line(spans ...Span) {
	var line strings.Builder
	for _, span := range spans {
		line.WriteString(p.paint(Escape(span.Text), span.Color))
	}
	p.write(line.String() + "\n")
}

// Prompt writes a question, and leaves the cursor after it.
func (p *Printer) Prompt(question string) { p.write(p.paint(Escape(question), Bold) + " ") }

// Data writes JSON or YAML.
func (p *Printer) Data(text string) { p.write(EscapeData(text)) }

// Table writes rows in columns, under a header.
func (p *Printer) Table(header []string, rows []Row) {
	p.Columns("", append([]Row{Cells(header...)}, rows...))
}

// Columns writes rows in columns, each line after an indent. A row's last cell
// widens no column, and a column that is empty throughout takes no room.
func (p *Printer) Columns(indent string, rows []Row) {
	const gap = 2
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			if cell.Text != "" && i < len(row)-1 {
				widths[i] = max(widths[i], utf8.RuneCountInString(Escape(cell.Text))+gap)
			}
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			text := Escape(cell.Text)
			line.WriteString(p.paint(text, cell.Color))
			line.WriteString(strings.Repeat(" ", max(widths[i]-utf8.RuneCountInString(text), 0)))
		}
		p.write(strings.TrimRight(indent+line.String(), " ") + "\n")
	}
}

func (p *Printer) paint(text string, color Color) string {
	if !p.colored || color == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(color) + "m" + text + "\x1b[0m"
}

func (p *Printer) write(text string) {
	if p.err == nil {
		_, p.err = io.WriteString(p.w, text)
	}
}
