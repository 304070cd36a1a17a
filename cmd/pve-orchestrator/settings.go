package main

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/pflag"

	"pve-operator/internal/bus"
	"pve-operator/internal/bus/server"
	"pve-operator/internal/daemon"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/setup"
)

// The vmids that Proxmox takes.
const (
	firstVMID = 100
	lastVMID  = 999_999_999
)

type settings struct {
	proxmox  setup.Proxmox
	embedded server.Config
	existing bus.Settings
	config   orchestrator.Config

	secretsDir   string
	guestMetrics bool
}

func (s *settings) addFlags(flags *pflag.FlagSet) {
	s.proxmox.AddFlags(flags)
	s.existing.AddFlags(flags)
	flags.Lookup("nats-url").Usage = "`URL` of an existing NATS, or several with commas between (default: run the embedded server)"
	flags.IntVar(&s.config.Replicas, "nats-replicas", 1, "copies of the store on an existing NATS cluster: 1, 3 or 5")
	flags.StringVar(&s.embedded.StateDir, "state-dir", setup.DefaultStateDir, "`folder` for the embedded server's store, CA and list of credentials")
	flags.StringVar(&s.embedded.Listen, "nats-listen", "127.0.0.1:4222", "`address` of the embedded server")
	flags.StringVar(&s.embedded.Advertise, "nats-advertise", "", "`HOST[:PORT]` by which clients reach the embedded server, for its certificate and for new credentials")
	flags.BoolVar(&s.embedded.Anonymous, "nats-anonymous", false, "give every user of this host all rights, without TLS or credentials; for trials, on loopback only")

	c := &s.config
	flags.StringVar(&c.Installation, "installation", orchestrator.DefaultInstallation, "`name` that tells our guests from those of another orchestrator on the cluster")
	flags.StringVar(&c.Pool, "pool", orchestrator.DefaultPool, "Proxmox `pool` for the guests that hold disks and stage images")
	flags.IntVar(&c.GuestVMIDs, "guest-vmids", 0, "first `vmid` to give to guests (default: as Proxmox suggests)")
	flags.IntVar(&c.HolderVMIDs, "holder-vmids", orchestrator.DefaultHolderVMIDs, "first `vmid` of the range for guests that hold disks")
	flags.IntVar(&c.StagingVMIDs, "staging-vmids", orchestrator.DefaultStagingVMIDs, "first `vmid` of the range for guests that stage images")
	flags.IntVar(&c.RangeSize, "vmid-range-size", orchestrator.DefaultRangeSize, "`number` of vmids in each of the ranges of --holder-vmids and --staging-vmids")
	flags.IntVar(&c.SelfVMID, "self-vmid", 0, "`vmid` of the guest that this program runs in, and never stops (default: found by UUID and MAC address)")
	flags.StringVar(&s.secretsDir, "secrets-dir", "", "`folder` with a file for each {secret: NAME}; systemd's credentials are searched too")
	flags.StringVar(&c.HooksDir, "hooks-dir", "", "`folder` with the programs that documents may name as hooks")
	flags.DurationVar(&c.Timing.Hook, "hook-timeout", 10*time.Minute, "longest run of a hook")
	flags.DurationVar(&c.StayUp, "stay-up", orchestrator.DefaultStayUp, "how long a guest with no other health check must run to count as healthy")
	flags.DurationVar(&c.Timing.Survey, "survey-interval", 5*time.Second, "time between two reads of the cluster's list of guests")
	flags.IntVar(&c.PerNode, "per-node", orchestrator.DefaultPerNode, "most slow steps at once on one node")
	flags.IntVar(&c.PerStorage, "per-storage", orchestrator.DefaultPerStorage, "most slow steps at once on one storage")
	flags.BoolVar(&s.guestMetrics, "guest-metrics", true, "serve the series that there is one of for each guest")
}

// external ignores NATS_URL, which a shell may hold for the sake of pvectl.
func (s *settings) external() bool { return s.existing.URL != "" || s.existing.Credentials != "" }

func (s *settings) orchestratorConfig(flags *pflag.FlagSet) (config orchestrator.Config, err error) {
	config = s.config
	if err := s.check(flags); err != nil {
		return config, err
	}
	config.NoGuestMetrics = !s.guestMetrics
	for _, dir := range []string{s.secretsDir, os.Getenv(setup.SystemdCredentials)} {
		if dir == "" {
			continue
		}
		if err := s.proxmox.CheckSecretDir(dir); err != nil {
			return config, err
		}
		config.SecretDirs = append(config.SecretDirs, dir)
	}
	config.Proxmox, err = s.proxmox.Options()
	return config, err
}

func (s *settings) check(flags *pflag.FlagSet) error {
	c := s.config
	errs := []error{setup.CheckNames(c.Installation, c.Pool)}
	require := func(ok bool, flag, problem string) {
		if !ok {
			errs = append(errs, daemon.Settingf(flag, "%q %s", flags.Lookup(flag).Value, problem))
		}
	}
	isVMID := func(first, count int) bool { return first >= firstVMID && first <= lastVMID-count+1 }
	overlaps := func(vmid, first int) bool { return vmid >= first && vmid < first+c.RangeSize }
	const noVMID, tooSmall = "is outside Proxmox's vmids, 100 to 999999999", "must be more than zero"

	require(c.GuestVMIDs == 0 || isVMID(c.GuestVMIDs, 1), "guest-vmids", noVMID)
	require(c.SelfVMID == 0 || isVMID(c.SelfVMID, 1), "self-vmid", noVMID)
	require(c.RangeSize > 0, "vmid-range-size", tooSmall)
	require(isVMID(c.HolderVMIDs, c.RangeSize), "holder-vmids", "begins a range that "+noVMID)
	require(isVMID(c.StagingVMIDs, c.RangeSize), "staging-vmids", "begins a range that "+noVMID)
	require(!overlaps(c.StagingVMIDs, c.HolderVMIDs) && !overlaps(c.HolderVMIDs, c.StagingVMIDs), "staging-vmids", "begins a range that overlaps that of --holder-vmids")
	require(!overlaps(c.GuestVMIDs, c.HolderVMIDs) && !overlaps(c.GuestVMIDs, c.StagingVMIDs), "guest-vmids", "is in the range of --holder-vmids or --staging-vmids")
	require(c.StayUp > 0, "stay-up", tooSmall)
	require(c.Timing.Hook > 0, "hook-timeout", tooSmall)
	require(c.Timing.Survey >= 100*time.Millisecond, "survey-interval", "must be at least 100ms")
	require(c.PerNode > 0, "per-node", tooSmall)
	require(c.PerStorage > 0, "per-storage", tooSmall)
	require(c.Replicas == 1 || c.Replicas == 3 || c.Replicas == 5, "nats-replicas", "must be 1, 3 or 5")
	require(c.Replicas == 1 || s.external(), "nats-replicas", "needs a cluster; name one with --nats-url")
	require(!s.embedded.Anonymous || !s.external(), "nats-anonymous", "is for the embedded server, which --nats-url turns off")
	require(s.embedded.Listen != "" || s.external(), "nats-listen", "is not HOST:PORT")
	errs = append(errs, checkFolder("secrets-dir", s.secretsDir), checkFolder("hooks-dir", c.HooksDir))
	if !s.external() {
		_, err := s.embedded.Check()
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func checkFolder(flag, optional string) error {
	info, err := os.Stat(optional)
	switch {
	case optional == "":
	case err != nil:
		return daemon.Settingf(flag, "this is no folder that this user can reach: %w", err)
	case !info.IsDir():
		return daemon.Settingf(flag, "%q is no folder", optional)
	}
	return nil
}
