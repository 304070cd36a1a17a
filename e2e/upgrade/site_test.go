package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/setup"
)

const (
	node     = "pve1"
	password = "correct-horse-battery-staple"
)

// images are the texts of the files that every site has, as os-N.raw and root-N.tar.
var images = map[string]string{first: "system 1", second: "system 2", broken: "system 3 " + pvesim.WordCrash}

const first, second, broken = "1", "2", "3"

// site is a simulated node with one installation, which a release's own init has
// made. Unlike a sandbox, its NATS asks for credentials, as a user's does.
type site struct {
	t   *testing.T
	sim *pvesim.Cluster
	dir string
	// programs is the folder of the daemons that run, and of pvectl.
	programs string
	daemons  []*exec.Cmd
	surveys  atomic.Int64
}

func newSite(t *testing.T, programs string) *site {
	s := &site{t: t, dir: t.TempDir(), programs: programs}
	var err error
	s.sim, err = pvesim.New(pvesim.Options{Dir: s.path("cluster")})
	must(t, err)
	t.Cleanup(s.sim.Close)
	s.sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if request.Path == "/cluster/resources" {
			s.surveys.Add(1)
		}
		return next()
	})
	for version, text := range images {
		for _, name := range []string{"os-" + version + ".raw", "root-" + version + ".tar"} {
			volid, content := rig.Image(name, text)
			must(t, s.sim.WriteFile(node, volid, content))
		}
	}
	// Proxmox closes many of its connections, so TLS would take half of the test's processor time.
	api := httptest.NewServer(s.sim)
	t.Cleanup(api.Close)
	s.initialize(api.URL)
	t.Cleanup(func() {
		s.stop(syscall.SIGKILL)
		sandboxtest.ShowLogs(t, s.dir)
	})
	s.start(programs)
	return s
}

func (s *site) path(elem ...string) string { return filepath.Join(s.dir, filepath.Join(elem...)) }

func (s *site) initialize(api string) {
	address, claim, err := sandbox.ReservePort()
	must(s.t, err)
	s.t.Cleanup(func() { _ = claim.Close() })
	must(s.t, os.Mkdir(s.path("secrets"), 0o700))
	must(s.t, os.WriteFile(s.path("secrets", "password"), []byte(password), 0o600))
	must(s.t, os.WriteFile(s.path("admin-token"), []byte(s.sim.Token(pvesim.AdminToken)), 0o600))
	result := sandboxtest.Run(s.t, nil, "", filepath.Join(s.programs, "pve-orchestrator"), "init",
		"--pve-url", api, "--admin-token-file", s.path("admin-token"),
		"--nats-listen", address, "--config-dir", s.path("etc"), "--state-dir", s.path("state"),
		"--pve-dir=") // On a node, init would replace the credentials of the node's own agent.
	if result.Code != 0 {
		s.t.Fatalf("pve-orchestrator init: %s", result)
	}
}

// start runs the daemons in a folder on what init and earlier daemons have left,
// and returns once the orchestrator lists the agent's files.
func (s *site) start(programs string) {
	s.programs = programs
	settings, err := setup.ReadSettings(s.path("etc", setup.SettingsFileName))
	must(s.t, err)
	var env []string
	for name, value := range settings {
		env = append(env, name+"="+value)
	}
	// A write that is held keeps its slot, so there are slots for all.
	s.launch("pve-orchestrator", env, "--metrics-listen", "127.0.0.1:0", "--secrets-dir", s.path("secrets"),
		"--survey-interval", "1s", "--stay-up", "1s", "--per-node", "1000", "--per-storage", "1000")
	s.await("the orchestrator answers", func() []string {
		if result := s.try("", "get"); result.Code != 0 {
			return []string{result.String()}
		}
		return nil
	})

	etc, err := s.sim.EtcDir(node)
	must(s.t, err)
	s.launch("pve-agent", nil, "--node", node, "--pve-dir", etc, "--state-dir", s.path("agent"),
		"--credentials", bus.AgentFile(s.path("etc", "nodes"), node), "--reserve", "0", "--settle", "1s",
		"--advertise", "127.0.0.1", "--metrics-listen", "127.0.0.1:0", "--transfer-listen", "127.0.0.1:0")
	s.await("the image files are listed", func() []string {
		files := slices.DeleteFunc(get[api.FileStatus](s, "file"), func(file api.FileStatus) bool { return file.Digest == "" })
		if len(files) != 2*len(images) {
			return []string{fmt.Sprint(files)}
		}
		return nil
	})
}

func (s *site) launch(program string, env []string, args ...string) {
	log, err := os.OpenFile(s.path(program+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(s.t, err)
	defer log.Close()
	command := sandboxtest.Command(context.WithoutCancel(s.t.Context()), s.t, env, filepath.Join(s.programs, program), args...)
	command.Stdout, command.Stderr = log, log
	must(s.t, command.Start())
	s.daemons = append(s.daemons, command)
}

// stop returns once the daemons have ended.
func (s *site) stop(signal syscall.Signal) {
	for _, daemon := range slices.Backward(s.daemons) {
		must(s.t, daemon.Process.Signal(signal))
		if err := daemon.Wait(); err != nil && signal != syscall.SIGKILL {
			s.t.Errorf("%s: %v", daemon.Path, err)
		}
	}
	s.daemons = nil
}

func (s *site) try(stdin string, args ...string) sandboxtest.Result {
	s.t.Helper()
	env := []string{"PVECTL_CREDENTIALS=" + s.path("etc", bus.AdminFileName)}
	return sandboxtest.Run(s.t, env, stdin, filepath.Join(s.programs, "pvectl"), args...)
}

// pvectl must succeed, and returns what it printed.
func (s *site) pvectl(stdin string, args ...string) string {
	s.t.Helper()
	result := s.try(stdin, args...)
	if result.Code != 0 {
		s.t.Fatalf("pvectl %s: %s", strings.Join(args, " "), result)
	}
	return result.Stdout
}

func (s *site) apply(documents string) {
	s.t.Helper()
	s.pvectl(documents, "apply", "-f", "-")
}

func get[Item any](s *site, kind ...string) (items []Item) {
	s.t.Helper()
	must(s.t, json.Unmarshal([]byte(s.pvectl("", append([]string{"get", "-o", "json"}, kind...)...)), &items))
	return items
}

// statuses returns each status by its "KIND NAME".
func (s *site) statuses() map[string]api.Status {
	statuses := map[string]api.Status{}
	for _, resource := range get[api.Resource](s) {
		statuses[resource.String()] = resource.Status
	}
	return statuses
}

// await waits until faults finds none. Once their number has long ceased to fall, it fails with those that remain.
func (s *site) await(what string, faults func() []string) {
	s.t.Helper()
	// Most looks start pvectl, so frequent ones would slow the daemons down.
	const pause = 700 * time.Millisecond
	for fewest, since := math.MaxInt, time.Now(); ; time.Sleep(pause) {
		switch found := faults(); {
		case len(found) == 0:
			return
		case len(found) < fewest:
			fewest, since = len(found), time.Now()
		case time.Since(since) > sandboxtest.Patience:
			s.t.Fatalf("gave up waiting until %s:\n%s", what, strings.Join(found, "\n"))
		}
	}
}

// settle is await for a state that lasts from one survey of the cluster to the next, with no write.
func (s *site) settle(what string, faults func() []string) {
	s.t.Helper()
	s.await(what, func() []string {
		writes := len(s.sim.Writes())
		if found := faults(); len(found) > 0 {
			return found
		}
		surveys := s.surveys.Load()
		sandboxtest.Eventually(s.t, "the cluster is surveyed", func() bool { return s.surveys.Load() >= surveys+2 })
		return append(faults(), s.writesSince(writes)...)
	})
}

// writesSince lists the writes to Proxmox that came after so many.
func (s *site) writesSince(count int) (writes []string) {
	for _, request := range s.sim.Writes()[count:] {
		writes = append(writes, request.String()+" "+request.Params.Encode())
	}
	return writes
}
