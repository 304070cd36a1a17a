package rig

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"pve-operator/internal/agent"
	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pve"
)

// The intervals in which the rig's orchestrator differs from a real one.
const (
	StayUp = 2 * time.Second
	Survey = time.Second
)

// process is a daemon's goroutine. A nil one has ended.
type process struct {
	alive context.Context
	kill  func()
	done  chan struct{}
}

func (p *process) wait() {
	if p != nil {
		<-p.done
	}
}

// Crash ends the orchestrator as SIGKILL would: nothing more that it says
// reaches Proxmox or NATS. An interceptor of the simulator may call it.
func (r *Rig) Crash() {
	if r.orchestrator != nil {
		r.orchestrator.kill()
	}
}

// Restart crashes the orchestrator, if it runs, and returns once another answers.
func (r *Rig) Restart() {
	r.T.Helper()
	r.Crash()
	r.orchestrator.wait()

	ctx, cancel := context.WithCancel(context.Background())
	alive, die := context.WithCancel(context.Background())
	conn, ready := r.connect(), make(chan struct{})
	r.Metrics = prometheus.NewRegistry()
	config := orchestrator.Config{
		Conn: conn, Sole: true,
		Proxmox:    pve.Options{URLs: r.Sim.Nodes(), Token: pve.Token(r.Sim.Token(Token)), Transport: mortalTransport{alive, r.Sim}},
		SecretDirs: []string{r.SecretsDir()}, HooksDir: r.hooksDir,
		StayUp: StayUp, Timing: orchestrator.Timing{Survey: Survey},
		Log: r.journal.logger(alive, "orchestrator"), Metrics: r.Metrics, Ready: func() { close(ready) },
	}
	if dir := os.Getenv("RIG_INPUTS"); dir != "" {
		config.Planner = r.savingPlanner(dir)
	}
	if r.options.Configure != nil {
		r.options.Configure(&config)
	}
	p := &process{alive: alive, done: make(chan struct{}), kill: sync.OnceFunc(func() {
		r.journal.add("the orchestrator crashes")
		die()
		conn.Close()
		cancel()
	})}
	r.orchestrator = p
	go func() {
		defer close(p.done)
		if err := orchestrator.Run(ctx, config); alive.Err() == nil {
			r.T.Errorf("the orchestrator ended: %v", err)
		}
	}()
	select {
	case <-ready:
	case <-p.done:
	case <-time.After(r.Patience):
		r.T.Fatal("the orchestrator did not get ready")
	}
}

// RestartEmpty is Restart after all that NATS had stored is lost.
func (r *Rig) RestartEmpty() {
	r.T.Helper()
	r.Crash()
	r.orchestrator.wait()
	r.nats.stop()
	r.Must(os.RemoveAll(r.nats.dir))
	r.RestartNATS()
	r.Restart()
}

// mortalTransport reaches the cluster for as long as its process is alive.
type mortalTransport struct {
	alive   context.Context
	cluster http.RoundTripper
}

var errDead = errors.New("the process has been killed")

func (t mortalTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.alive.Err() != nil {
		return nil, errDead
	}
	return t.cluster.RoundTrip(request)
}

// StartAgent starts a node's agent, after stopping any that runs.
func (r *Rig) StartAgent(node string) {
	r.T.Helper()
	r.StopAgent(node)
	etc, err := r.Sim.EtcDir(node)
	r.Must(err)
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{alive: ctx, kill: cancel, done: make(chan struct{})}
	r.agents[node] = p
	root, serveRoot := r.serveRoot(ctx, node, etc)
	config := agent.Config{
		Node: node, PVEDir: etc, StateDir: filepath.Join(r.dir, "agents", node), Settle: time.Second, Root: root,
		NATS:      bus.Settings{URL: "nats://in-process.invalid"},
		InProcess: &agent.InProcess{NATS: r.nats, Transfers: r.network.listen(node), Dial: r.network.dial},
		Log:       r.journal.logger(ctx, "agent "+node),
	}
	go func() {
		defer close(p.done)
		var unit sync.WaitGroup
		defer unit.Wait()
		unit.Go(serveRoot)
		if err := agent.Run(ctx, config); err != nil {
			r.T.Errorf("the agent of %s ended: %v", node, err)
		}
	}()
}

// StopAgent makes a node's agent fall silent.
func (r *Rig) StopAgent(node string) {
	if p := r.agents[node]; p != nil {
		p.kill()
		p.wait()
		delete(r.agents, node)
	}
}
