// Package daemon holds what pve-agent and pve-orchestrator share: settings,
// logs, the HTTP endpoint, systemd's protocol and a clean exit.
//
//	func main() {
//		d := daemon.New("pve-agent", "Announces this node's images.", "127.0.0.1:9731")
//		node := d.Flags.String("node", "", "this node's `name`")
//		os.Exit(d.Main(os.Args[1:], func(ctx context.Context) error {
//			d.Ready()
//			return loop(ctx, *node, d.Heartbeat("main loop", time.Minute))
//		}))
//	}
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"

	"pve-operator/internal/buildinfo"
)

// ExitSettings is the exit code for a wrong setting: EX_CONFIG, after which
// the units do not restart, since only a person can mend it.
const ExitSettings = 78

// Daemon holds the flags, log, metrics and HTTP server of one long-running program.
type Daemon struct {
	// Flags takes the program's own settings, before Main.
	Flags *pflag.FlagSet
	// Log follows --log-level and --log-format once Main has read them.
	Log *slog.Logger
	// Metrics is served on /metrics.
	Metrics *prometheus.Registry
	// Mux takes further handlers at any time.
	Mux *http.ServeMux

	name, summary  string
	stdout, stderr io.Writer
	logs           logSettings
	listen         string
	address        string
	health         health
}

// New returns the Daemon of the program called name. Its flags are also read from the
// environment: --log-level of pve-agent from PVE_AGENT_LOG_LEVEL.
func New(name, summary, defaultListen string) *Daemon {
	d := &Daemon{
		Flags:   pflag.NewFlagSet(name, pflag.ContinueOnError),
		Log:     slog.Default(),
		Metrics: newRegistry(name),
		Mux:     http.NewServeMux(),
		name:    name,
		summary: summary,
		stdout:  os.Stdout,
		stderr:  os.Stderr,
	}
	d.Flags.StringVar(&d.listen, "metrics-listen", defaultListen, "`address` for /metrics and /healthz; port 0 picks a free one, and \"off\" serves nothing")
	d.logs.addFlags(d.Flags)
	return d
}

// Main reads the settings, serves HTTP and calls run, whose context ends on
// SIGTERM or SIGINT. It returns the exit code.
func (d *Daemon) Main(args []string, run func(context.Context) error) int {
	help := d.Flags.BoolP("help", "h", false, "print this help")
	version := d.Flags.Bool("version", false, "print the version")
	err := Parse(d.Flags, args, EnvPrefix(d.name))
	switch {
	case *help:
		d.printHelp()
		return 0
	case *version:
		fmt.Fprintln(d.stdout, d.name, buildinfo.String())
		return 0
	case err == nil:
		err = d.serve(run)
	}
	if err == nil {
		return 0
	}
	fmt.Fprintf(d.stderr, "%s: %s\n", d.name, d.explain(err))
	if _, wrong := errors.AsType[*SettingError](err); wrong {
		return ExitSettings
	}
	return 1
}

// Ready tells systemd that start-up is over.
func (d *Daemon) Ready() {
	d.Log.Info("ready", "version", buildinfo.Version(), "metrics", d.address)
	d.notify(systemd.SdNotifyReady)
}

// SetStatus sets the line that `systemctl status` shows.
func (d *Daemon) SetStatus(line string) {
	d.notify("STATUS=" + oneLine(line))
}

func (d *Daemon) serve(run func(context.Context) error) error {
	log, err := d.logs.logger(d.stderr)
	if err != nil {
		return err
	}
	d.Log = log
	for _, name := range unknownVariables(d.Flags, EnvPrefix(d.name)) {
		log.Warn("ignoring a variable that is no setting; --help lists them", "variable", name)
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, func() {
		stop() // a second signal ends the process at once
		d.notify(systemd.SdNotifyStopping)
	})

	closeHTTP, err := d.serveHTTP()
	if err != nil {
		return err
	}
	defer closeHTTP()
	go d.feedWatchdog(ctx)

	if err := run(ctx); err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
		return err
	}
	log.Info("stopped")
	return nil
}

func (d *Daemon) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		d.Log.Warn("cannot reach systemd", "error", err)
	}
}

// explain renders err as one line, with both names of a wrong setting.
func (d *Daemon) explain(err error) string {
	text := err.Error()
	if setting, ok := errors.AsType[*SettingError](err); ok && setting.Flag != "" {
		flag := "--" + setting.Flag
		text = strings.Replace(text, flag, flag+" ("+EnvName(EnvPrefix(d.name), setting.Flag)+")", 1)
	}
	if mayBeConfinement(err) {
		text += `; if the path is right, the unit keeps it out of reach: see "Other paths" in docs/install.md`
	}
	return oneLine(text)
}

// mayBeConfinement reports whether a path that works in root's shell could fail so.
func mayBeConfinement(err error) bool {
	_, ofPath := errors.AsType[*fs.PathError](err)
	return ofPath && os.Getenv("SYSTEMD_EXEC_PID") == strconv.Itoa(os.Getpid()) &&
		(errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS))
}

func (d *Daemon) printHelp() {
	fmt.Fprintf(d.stdout, "%s\n\nUsage:\n  %s [flags]\n\nFlags:\n%s\nEach flag is also an environment variable: --log-level is %s.\n",
		d.summary, d.name, d.Flags.FlagUsages(), EnvName(EnvPrefix(d.name), "log-level"))
}

func oneLine(text string) string {
	return strings.ReplaceAll(strings.TrimSpace(text), "\n", "; ")
}
