package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"pve-operator/api"
	"pve-operator/api/status"
)

// session is pvectl on a pseudo-terminal.
type session struct {
	t      *testing.T
	screen *os.File
	reader *bufio.Reader
	shown  string
}

func (s *stage) onTerminal(args ...string) *session {
	s.t.Setenv("TERM", "xterm")
	s.t.Setenv("NO_COLOR", "1")
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		s.t.Skipf("skipped: this test needs a pseudo-terminal: %v", err)
	}
	s.t.Cleanup(func() { _ = screen.Close() })
	n := &session{t: s.t, screen: screen, reader: bufio.NewReader(screen)}
	n.must(unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	n.must(err)
	terminal, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	n.must(err)
	go func() {
		defer terminal.Close()
		New(terminal, terminal, terminal).Run(s.t.Context(), append(args, "--nats-url", s.server.URL()))
	}()
	return n
}

func (n *session) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("%v, after %q", err, n.shown)
	}
}

func (n *session) await(text string) {
	n.t.Helper()
	for from := len(n.shown); !strings.Contains(n.shown[from:], text); {
		next, _, err := n.reader.ReadRune()
		n.must(err)
		n.shown += string(next)
	}
}

// typeUnseen types a line once the echo is off.
func (n *session) typeUnseen(line string) {
	for echo := true; echo; runtime.Gosched() {
		modes, err := unix.IoctlGetTermios(int(n.screen.Fd()), unix.TCGETS)
		n.must(err)
		echo = modes.Lflag&unix.ECHO != 0
	}
	_, err := io.WriteString(n.screen, line+"\n")
	n.must(err)
}

func TestASecretIsAskedForTwiceAndNotShown(t *testing.T) {
	for again, want := range map[string]string{"hunter2": "secret a is set", "hunter3": "the two values differ"} {
		s := newStage(t)
		s.reply(api.VerbSecret, api.SecretReply{Message: "secret a is set"})
		n := s.onTerminal("secret", "set", "a")
		n.await("Value of a:")
		n.typeUnseen("hunter2")
		n.await("Once more:")
		n.typeUnseen(again)
		n.await(want)
		if sent := s.received(api.VerbSecret); strings.Contains(n.shown, "hunter") || (sent != "") != (again == "hunter2") {
			t.Errorf("the screen had %q, and the orchestrator got %q", n.shown, sent)
		}
	}
}

func TestATerminalRedrawsALineForEachGuest(t *testing.T) {
	s := newStage(t, fleet(replica(1, status.Rebuilding), replica(2, status.AwaitingTurn))...)
	n := s.onTerminal("wait", "vm", "db")
	n.await("vm db-1: Working         (Rebuilding)\r\nvm db-2: Waiting         (AwaitingTurn)\r\n")
	s.become(fleet(replica(1, status.Converged), replica(2, status.Rebuilding))...)
	n.await("\x1b[2A\x1b[Jvm db-1: Ready           (Converged)\r\nvm db-2: Working         (Rebuilding)\r\n")
	s.become(fleet(replica(1, status.Converged), replica(2, status.Converged))...)
	n.await("\x1b[2A\x1b[Jvm db is ready.")
}
