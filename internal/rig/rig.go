// Package rig runs the whole product inside one test: a simulated cluster, a
// NATS server, an agent for each node and the orchestrator, with the token that
// init would make.
//
//	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
//		r.AddImage("pve1", "os-1.raw", "v1")
//		r.Apply(documents)
//		r.Await("vm web", status.Converged)
//	})
//
// All of it runs on the clock of testing/synctest and opens no socket, so
// time.Sleep costs only the work that the daemons do meanwhile. A goroutine that
// waits on a real socket stops that clock: start any server before Run.
//
// A resource is named as in pvectl: "vm web", "container dns", "disk pgdata".
package rig

import (
	"cmp"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pve/pvetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/setup"
)

// The orchestrator's account, for Sim.Grant and Sim.Deny.
const (
	User  = "pve-operator@pve"
	Token = User + "!orchestrator"
)

// Options describe a rig. The zero value gives one node.
type Options struct {
	Cluster pvesim.Options
	// Configure may change the orchestrator's settings before each start.
	Configure func(*orchestrator.Config)
	// Before sets the cluster up before any daemon starts.
	Before func(*Rig)
}

// Rig is a running installation. A method fails the test if it cannot do its job.
type Rig struct {
	T   *testing.T
	Sim *pvetest.Cluster
	// Conn is a NATS client with all rights.
	Conn *nats.Conn
	// Metrics are those of the orchestrator that started last.
	Metrics *prometheus.Registry
	// Patience is how long Await, Until and Settle wait.
	Patience time.Duration

	options      Options
	dir          string
	hooksDir     string
	nodeFolders  string
	nats         *natsServer
	network      *network
	agents       map[string]*process
	orchestrator *process
	journal      *journal
	writes       writeLog
	plans        atomic.Int64
}

// Run gives test a rig whose daemons are ready. If the test fails, it prints the
// audit trail and the daemons' logs. Call t.Run outside it.
func Run(t *testing.T, options Options, test func(r *Rig)) {
	t.Helper()
	dir := memoryDir(t)
	bustest.OnFakeClock(t, func(t *testing.T) {
		// The NATS server leaves goroutines behind that end on a timer.
		t.Cleanup(func() { time.Sleep(time.Minute) })
		options.Cluster.Dir = cmp.Or(options.Cluster.Dir, filepath.Join(dir, "cluster"))
		r := &Rig{
			T: t, Sim: pvetest.Start(t, options.Cluster), Patience: 10 * time.Minute,
			options: options, dir: dir, hooksDir: t.TempDir(), nodeFolders: t.TempDir(),
			network: &network{}, agents: map[string]*process{}, journal: newJournal(),
		}
		t.Cleanup(r.close)
		r.Sim.Intercept(r.writes.intercept)
		r.makeAccount()
		r.startNATS()
		if options.Before != nil {
			options.Before(r)
		}
		r.Restart()
		for _, node := range r.Sim.Nodes() {
			r.StartAgent(node)
		}
		time.Sleep(time.Second)
		test(r)
	})
}

// memoryDir prefers a file system in memory, where syncing costs nothing.
func memoryDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "pve-operator-rig-") //nolint:usetesting // t.TempDir is on disk, where each sync costs.
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (r *Rig) close() {
	if r.T.Failed() || os.Getenv("RIG_TRACE") != "" {
		r.T.Log("what happened:\n" + r.Trail())
	}
	r.Crash()
	r.orchestrator.wait()
	for node := range r.agents {
		r.StopAgent(node)
	}
	if r.Conn != nil {
		r.Conn.Close()
		r.nats.stop()
	}
}

func (r *Rig) makeAccount() {
	r.Must(r.Sim.AddPool(orchestrator.DefaultPool))
	r.AsRoot(http.MethodPost, "/access/users", "userid", User)
	r.AsRoot(http.MethodPost, "/access/users/"+User+"/token/orchestrator", "privsep", "0")
	major := 9
	if r.options.Cluster.Release == pvesim.Release8 {
		major = 8
	}
	for _, need := range setup.Needs(major, orchestrator.DefaultPool, nil) {
		r.Must(r.Sim.Grant(User, need.Path, need.Privileges...))
	}
	for _, extra := range setup.Extras {
		r.Must(r.Sim.Grant(User, extra.Path, extra.On(major)))
	}
}

// AsRoot sends a request to Proxmox as a person would, and waits for its task.
// It is not among the Writes.
func (r *Rig) AsRoot(method, path string, pairs ...string) {
	r.T.Helper()
	_, err := r.Sim.Do(method, path, pairs...)
	r.Must(err)
}

// Must ends the test if there is an error.
func (r *Rig) Must(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}
