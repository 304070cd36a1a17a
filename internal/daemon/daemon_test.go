package daemon

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func newTestDaemon() (*Daemon, *strings.Builder) {
	d, out := New("pve-test", "Tests.", "off"), &strings.Builder{}
	d.stdout, d.stderr = out, out
	return d, out
}

func idle(context.Context) error { return nil }

func TestFlagsWinOverVariablesAndVariablesReadAsPeopleWriteThem(t *testing.T) {
	t.Setenv("PVE_TEST_NODE", "from-env")
	t.Setenv("PVE_TEST_PER_NODE", " 7\r")
	t.Setenv("PVE_TEST_QUIET", "Yes")
	t.Setenv("PVE_TEST_POOL", "")
	t.Setenv("PVE_TEST_TYPO", "1")
	d, out := newTestDaemon()
	node, perNode, quiet, pool := d.Flags.String("node", "", ""), d.Flags.Int("per-node", 1, ""), d.Flags.Bool("quiet", false, ""), d.Flags.String("pool", "default", "")
	if code := d.Main([]string{"--node", "from-flag"}, idle); code != 0 || *node != "from-flag" || *perNode != 7 || !*quiet || *pool != "default" {
		t.Errorf("exit code %d, settings %q %d %v %q", code, *node, *perNode, *quiet, *pool)
	}
	if !strings.Contains(out.String(), "PVE_TEST_TYPO") {
		t.Errorf("no warning of the unknown variable:\n%s", out)
	}
}

func TestExitCodeTellsAWrongSettingFromOtherTrouble(t *testing.T) {
	for _, test := range []struct {
		args []string
		err  error
		code int
		line string
	}{
		{[]string{"--nope"}, nil, ExitSettings, "pve-test: unknown flag: --nope; see --help\n"},
		{[]string{"start"}, nil, ExitSettings, "pve-test: unexpected argument \"start\"; see --help\n"},
		{[]string{"--log-level", "loud"}, nil, ExitSettings, "pve-test: --log-level (PVE_TEST_LOG_LEVEL): \"loud\" is no level; use debug, info, warn or error\n"},
		{nil, errors.New("one\ntwo"), 1, "pve-test: one; two\n"},
	} {
		d, out := newTestDaemon()
		if code := d.Main(test.args, func(context.Context) error { return test.err }); code != test.code || out.String() != test.line {
			t.Errorf("%v: exit code %d, and %q", test.args, code, out)
		}
	}
}

func TestAPathThatFailsInAUnitIsBlamedOnItsConfinement(t *testing.T) {
	for _, test := range []struct {
		started int
		cause   error
		blamed  bool
	}{
		{os.Getpid(), syscall.ENOENT, true},
		{os.Getpid(), syscall.EACCES, true},
		{os.Getpid(), syscall.EROFS, true},
		{os.Getpid(), syscall.ENOSPC, false},
		{os.Getppid(), syscall.ENOENT, false}, // by hand, in a shell that systemd started
	} {
		t.Setenv("SYSTEMD_EXEC_PID", strconv.Itoa(test.started))
		d, out := newTestDaemon()
		d.Main(nil, func(context.Context) error {
			return &SettingError{Flag: "state-dir", Err: &fs.PathError{Op: "open", Path: "/srv/state", Err: test.cause}}
		})
		if strings.Contains(out.String(), "the unit keeps it out of reach") != test.blamed {
			t.Errorf("%+v: %s", test, out)
		}
	}
}

func TestOnlyAStuckLoopStarvesTheWatchdog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, _ := newTestDaemon()
		beat := d.Heartbeat("main loop", time.Minute)
		d.Check("NATS", func() error { return errors.New("down") })
		for range 3 {
			time.Sleep(50 * time.Second)
			if err := d.health.alive(); err != nil {
				t.Fatal(err)
			}
			beat()
		}
		time.Sleep(61 * time.Second)
		if err := d.health.alive(); err == nil || err.Error() != "main loop: stuck for 1m1s" {
			t.Errorf("got %v", err)
		}
	})
}

func TestHealthzNamesWhatIsWrong(t *testing.T) {
	d, out := newTestDaemon()
	code := d.Main([]string{"--metrics-listen", "127.0.0.1:0"}, func(context.Context) error {
		for _, want := range []string{"200 OK: ok\n", "503 Service Unavailable: NATS: down\n"} {
			response, err := http.Get("http://" + d.Address() + "/healthz")
			if err != nil {
				return err
			}
			body, _ := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if got := response.Status + ": " + string(body); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			d.Check("NATS", func() error { return errors.New("down") })
		}
		return nil
	})
	if code != 0 {
		t.Error(out)
	}
}
