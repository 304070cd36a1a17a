package display

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// onTerminal returns what draw sends to a terminal of 20 columns and 6 rows.
func onTerminal(t *testing.T, draw func(io.Writer)) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("skipped: this test needs a pseudo-terminal: %v", err)
	}
	defer screen.Close()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	fd := int(screen.Fd())
	must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	must(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: 20, Row: 6}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	must(err)
	terminal, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	draw(terminal)
	must(terminal.Close())
	sent, _ := io.ReadAll(screen) // The end of a terminal reads as an error.
	return strings.ReplaceAll(string(sent), "\r\n", "\n")
}

func TestProgressRedrawsOnlyOnATerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "1")
	draw := func(w io.Writer) {
		progress := NewProgress(NewPrinter(w))
		progress.Show("a line that is too long for the screen", "two", "three", "four")
		progress.Log(Green.In("done"))
		progress.Clear()
	}
	if got, want := onTerminal(t, draw), "a line that is too…\ntwo\nand 2 more\n\r\x1b[3A\x1b[Jdone\n"; got != want {
		t.Errorf("on a terminal: got %q, want %q", got, want)
	}

	t.Setenv("NO_COLOR", "")
	if got := onTerminal(t, draw); !strings.HasSuffix(got, "\x1b[32mdone\x1b[0m\n") {
		t.Errorf("in colour: got %q", got)
	}
	var piped strings.Builder
	if draw(&piped); piped.String() != "done\n" {
		t.Errorf("in a pipe: got %q", piped.String())
	}
}
