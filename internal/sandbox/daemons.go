package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/server"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/setup"
)

const (
	orchestratorProgram = "pve-orchestrator"
	agentProgram        = "pve-agent"

	anyLoopbackPort = "127.0.0.1:0"
	startTimeout    = 2 * time.Minute
)

// quickSettings suit a cluster whose tasks take no time. The environment wins.
var quickSettings = []string{
	"PVE_ORCHESTRATOR_SURVEY_INTERVAL=1s",
	"PVE_AGENT_RESERVE=0",
	"PVE_AGENT_SETTLE=1s",
}

// quickStayUp suits simulated guests, which have booted as soon as they run.
const quickStayUp = "PVE_ORCHESTRATOR_STAY_UP=2s"

// startDaemons gives, as flags, all that says where a daemon connects, so that
// no variable meant for a real cluster can lead one there.
func (s *Sandbox) startDaemons(ctx context.Context) error {
	for _, dir := range []string{"run", "log", "hooks", "secrets", "orchestrator"} {
		if err := os.MkdirAll(s.Path(dir), 0o755); err != nil {
			return err
		}
	}
	natsAddress, err := s.reservePort()
	if err != nil {
		return err
	}
	metricsAddress, err := s.reservePort()
	if err != nil {
		return err
	}
	s.NATSURL, s.MetricsURL = "nats://"+natsAddress, "http://"+metricsAddress+"/metrics"
	installed, err := s.install(ctx, natsAddress)
	if err != nil {
		return fmt.Errorf("set up the simulated cluster: %w", err)
	}

	natsFlags := []string{"--nats-url=", "--nats-advertise=", "--nats-listen", natsAddress, "--nats-anonymous"}
	agentFile := installed.AgentFile
	if s.config.NATSURL != "" {
		s.NATSURL, natsFlags = s.config.NATSURL, []string{"--nats-url", s.config.NATSURL}
		agentFile = func(string) string { return "" }
	}

	s.supervise("orchestrator", orchestratorProgram, append(natsFlags,
		"--pve-url", s.Cluster.URL(), "--pve-ca-file", s.caFile(), "--pve-fingerprint=", "--pve-token-file", installed.Proxmox.TokenFile,
		"--credentials=", "--state-dir", installed.NATS.StateDir, "--metrics-listen", metricsAddress)...)
	for _, node := range s.Cluster.Nodes() {
		etc, err := s.Cluster.EtcDir(node)
		if err != nil {
			return err
		}
		rootSocket, err := s.serveRoot(node, etc)
		if err != nil {
			return err
		}
		s.supervise("agent-"+node, agentProgram,
			"--node", node, "--pve-dir", etc, "--state-dir", s.Path("agents", node), "--root-socket", rootSocket,
			"--nats-url", s.NATSURL, "--credentials", agentFile(node),
			"--advertise", "127.0.0.1", "--metrics-listen", anyLoopbackPort, "--transfer-listen", anyLoopbackPort)
	}
	return nil
}

// install runs init, so that the daemons have the rights of real ones and no more.
func (s *Sandbox) install(ctx context.Context, natsAddress string) (setup.Config, error) {
	dir := s.Path("orchestrator")
	config := setup.Config{
		Proxmox:        setup.Proxmox{URLs: []string{s.Cluster.URL()}, CAFile: s.caFile(), TokenFile: s.Path("orchestrator", setup.TokenFileName)},
		AdminTokenFile: s.Path("orchestrator", "admin-token"),
		Installation:   orchestrator.DefaultInstallation,
		Pool:           orchestrator.DefaultPool,
		NATS:           server.Config{Listen: natsAddress, Anonymous: true, StateDir: s.Path("orchestrator", "state")},
		ConfigDir:      dir,
		Out:            io.Discard,
	}
	for _, extra := range setup.Extras {
		config.Allow = append(config.Allow, extra.Name)
	}
	defer os.Remove(config.AdminTokenFile)
	err := errors.Join(
		os.WriteFile(s.caFile(), s.Cluster.CertificatePEM(), 0o644),
		os.WriteFile(config.AdminTokenFile, []byte(s.Cluster.Token(pvesim.AdminToken)), 0o600))
	if err != nil {
		return config, err
	}
	return config, setup.Init(ctx, config)
}

func (s *Sandbox) daemonEnv() []string {
	folders := []string{"PVE_ORCHESTRATOR_HOOKS_DIR=" + s.Path("hooks"), "PVE_ORCHESTRATOR_SECRETS_DIR=" + s.Path("secrets")}
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "NATS_") || strings.HasPrefix(variable, "NOTIFY_SOCKET=")
	})
	defaults := slices.Concat(quickSettings, folders)
	if s.QEMU == nil {
		defaults = append(defaults, quickStayUp)
	}
	return slices.Concat(defaults, inherited, s.config.Env, []string{GatewayVariable + "=" + s.gateway.address})
}

// awaitDaemons returns when each agent was heard, and the orchestrator answers.
func (s *Sandbox) awaitDaemons(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	conn, err := nats.Connect(s.NATSURL, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1),
		nats.ReconnectWait(20*time.Millisecond), nats.ReconnectJitter(0, 0), nats.Timeout(startTimeout))
	if err != nil {
		return err
	}
	defer conn.Close()
	silent := s.Cluster.Nodes()
	heartbeats := make(chan *nats.Msg, 4*MaxNodes)
	if _, err := conn.ChanSubscribe(bus.AllAgentPresence, heartbeats); err != nil {
		return err
	}
	retry := time.NewTicker(50 * time.Millisecond)
	defer retry.Stop()
	for {
		select {
		case err := <-s.failures:
			return err
		case <-ctx.Done():
			return fmt.Errorf("wait for the daemons, whose logs are in %s: %w", s.Path("log"), ctx.Err())
		case heartbeat := <-heartbeats:
			silent = slices.DeleteFunc(silent, func(node string) bool { return heartbeat.Subject == bus.HeartbeatSubject(node) })
		case <-retry.C:
			if len(silent) == 0 && orchestratorAnswers(ctx, conn) {
				return nil
			}
		}
	}
}

func orchestratorAnswers(ctx context.Context, conn *nats.Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_, err := bus.Call[api.GetReply](ctx, conn, api.VerbGet, api.GetRequest{})
	return err == nil
}
