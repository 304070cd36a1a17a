// Package cli is pvectl. A command's file registers it with root.go, and
// actions.go has those that act on one resource. All reach the orchestrator through the bus package.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/term"

	"pve-operator/internal/bus"
	"pve-operator/internal/cli/display"
)

const (
	defaultRequestTimeout = 2 * time.Minute
	// Status messages can be lost, so a wait also asks this often.
	defaultRefresh = 2 * time.Second
)

// App is one run of pvectl.
type App struct {
	// Out takes what a command was asked for, and Err all else.
	Out, Err *display.Printer
	// Dial connects to NATS.
	Dial func(settings bus.Settings, name string, extra ...nats.Option) (*nats.Conn, error)

	in             io.Reader
	stdout, stderr io.Writer
	interactive    bool
	now            func() time.Time
	refresh        time.Duration
	announceTime   time.Duration

	settings       bus.Settings
	requestTimeout time.Duration
	conn           *nats.Conn
}

// Main runs pvectl as the process was started, and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return New(os.Stdin, os.Stdout, os.Stderr).Run(ctx, os.Args[1:])
}

// New returns an App on the given streams.
func New(stdin io.Reader, stdout, stderr io.Writer) *App {
	file, isFile := stdin.(*os.File)
	return &App{
		Out: display.NewPrinter(stdout), Err: display.NewPrinter(stderr), Dial: bus.Dial,
		in: stdin, stdout: stdout, stderr: stderr,
		interactive:  isFile && term.IsTerminal(int(file.Fd())),
		now:          time.Now,
		refresh:      defaultRefresh,
		announceTime: defaultAnnounceTime,
	}
}

// Run runs one command line, and returns its exit code.
func (a *App) Run(ctx context.Context, args []string) int {
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra would read os.Args.
	err := root.ExecuteContext(ctx)
	if a.conn != nil {
		a.conn.Close()
	}
	switch {
	case a.Out.Err() != nil:
		err = fmt.Errorf("write the output: %w", a.Out.Err())
	case err != nil && ctx.Err() != nil:
		a.Err.Linef("pvectl: interrupted; what the orchestrator has accepted goes on")
		err = exitInterrupted
	}
	return a.report(err)
}

// notes prints remarks where they do not mix with a command's result.
func (a *App) notes(notes []string) {
	for _, note := range notes {
		a.Err.Line(display.Yellow.In("note: "), display.Plain.In(note))
	}
}

func (a *App) newProgress() *display.Progress { return display.NewProgress(a.Err) }
