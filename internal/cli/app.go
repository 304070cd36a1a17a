// Package cli is pvectl. Each command lives in a file of its own, which
// registers it; all of them reach the orchestrator through the bus package.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"pve-operator/internal/buildinfo"
	"pve-operator/internal/bus"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/daemon"
	"pve-operator/internal/spec"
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

	in             io.Reader
	stdout, stderr io.Writer
	interactive    bool
	now            func() time.Time
	refresh        time.Duration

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
		Out: display.NewPrinter(stdout), Err: display.NewPrinter(stderr),
		in: stdin, stdout: stdout, stderr: stderr,
		interactive: isFile && term.IsTerminal(int(file.Fd())),
		now:         time.Now,
		refresh:     defaultRefresh,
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

// exitCode is an error that ends pvectl without a further word.
type exitCode int

const (
	exitFailure     exitCode = 1
	exitChanges     exitCode = 2
	exitInterrupted exitCode = 130
)

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func (a *App) report(err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	message := err.Error()
	problems, _ := errors.AsType[spec.Problems](err)
	if refusal, ok := errors.AsType[*bus.APIError](err); ok {
		problems = refusal.Problems
	}
	for _, problem := range problems {
		a.Err.Linef("%s", problem)
	}
	if len(problems) > 0 {
		message = display.Count(len(problems), "problem") + "; nothing was changed"
	}
	prefix := "pvectl: "
	for line := range strings.SplitSeq(strings.TrimSpace(message), "\n") {
		a.Err.Line(display.Red.In(prefix), display.Plain.In(strings.TrimPrefix(line, "\t")))
		prefix = "  "
	}
	return int(exitFailure)
}

// group is a heading of the help.
type group string

const (
	groupDocuments group = "Documents:"
	groupInspect   group = "Looking:"
	groupAct       group = "Acting:"
	groupAdmin     group = "Administration:"
)

var commands = map[group][]func(*App) *cobra.Command{}

// register adds commands to pvectl. A command's file calls it from init.
func register(heading group, build ...func(*App) *cobra.Command) {
	commands[heading] = append(commands[heading], build...)
}

func (a *App) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "pvectl",
		Short:         "Tell pve-orchestrator what is wanted, and see how it stands",
		Version:       buildinfo.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetVersionTemplate("pvectl {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usageError(cmd, "%v", err) })

	flags := root.PersistentFlags()
	a.settings.AddFlags(flags)
	flags.DurationVar(&a.requestTimeout, "request-timeout", defaultRequestTimeout, "how long the orchestrator may take to answer")
	// Only these flags have variables: consent, such as --yes, is never inherited.
	root.PersistentPreRunE = func(*cobra.Command, []string) error {
		return daemon.ReadEnvironment(flags, daemon.EnvPrefix("pvectl"))
	}

	for _, heading := range []group{groupDocuments, groupInspect, groupAct, groupAdmin} {
		root.AddGroup(&cobra.Group{ID: string(heading), Title: string(heading)})
		for _, build := range commands[heading] {
			command := build(a)
			command.GroupID = string(heading)
			root.AddCommand(command)
		}
	}
	root.SetCompletionCommandGroupID(string(groupAdmin))
	root.SetHelpCommandGroupID(string(groupAdmin))
	return root
}

func usageError(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s; see \"%s --help\"", fmt.Sprintf(format, args...), cmd.CommandPath())
}

// notes prints remarks where they do not mix with a command's result.
func (a *App) notes(notes []string) {
	for _, note := range notes {
		a.Err.Line(display.Yellow.In("note: "), display.Plain.In(note))
	}
}

func (a *App) newProgress() *display.Progress { return display.NewProgress(a.Err) }
