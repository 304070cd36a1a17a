// Command pve-sim simulates a Proxmox VE cluster, to try documents on.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"pve-operator/internal/buildinfo"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/qemu"
	"pve-operator/internal/sandbox"
)

func main() {
	root := &cobra.Command{
		Use:           "pve-sim",
		Short:         "Simulate a Proxmox VE cluster",
		Version:       buildinfo.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("pve-sim {{.Version}}\n")
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(sandboxCommand(), portCommand())
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "pve-sim:", err)
		os.Exit(1)
	}
}

func sandboxCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sandbox DIR",
		Short: "Run the real daemons against a simulated cluster",
		Long: `Run pve-orchestrator and a pve-agent for each node against a simulated cluster,
on free loopback ports, until interrupted. All files are in DIR:

  env                     appears when all is ready; source it, and use pvectl
  NODE/{local,data,fast}  storages, as is shared/pve-shared; copy images into import/
  hooks/, secrets/        the orchestrator's folders for these
  root/NODE/root.allow    write it to allow bind mounts, devices and features
  api.log, log/           each request to the API, and the daemons' logs
  run/                    the daemons' process ids; one that dies is restarted
  vms/VMID/serial.log     with --boot, what a VM wrote to its serial port

Volumes can also go on local-lvm (LVM-thin), local-zfs and the shared ceph.

With --boot, each VM is a QEMU process on a network that leads nowhere; reach it
with "pve-sim port". Any other guest obeys these words in the first MiB of its boot
volume: sim:no-agent, sim:no-shutdown, sim:crash, sim:hang and sim:no-mount.`,
		Example: "  pve-sim sandbox /tmp/lab --nodes 3 &\n  . /tmp/lab/env && pvectl doctor",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return fmt.Errorf("give one folder, as in %q", "pve-sim sandbox /tmp/lab")
			}
			return nil
		},
	}
	config := sandbox.Config{Cluster: pvesim.Options{Storages: pvesim.BlockStorages()}}
	flags := cmd.Flags()
	flags.IntVar(&config.Cluster.Nodes, "nodes", 1, "`number` of nodes, named pve1, pve2 and so on")
	flags.StringVar(&config.Seed, "seed", "", "`folder` whose vm/VMID.conf and ct/VMID.conf become stopped guests on pve1")
	flags.DurationVar(&config.Cluster.TaskTime, "task-time", 50*time.Millisecond, "how long each task of the cluster works")
	release := flags.String("release", string(pvesim.Release9), "`release` of Proxmox VE to play: 9.2 or 8.4")
	boot := flags.Bool("boot", false, "boot each VM in QEMU, from its real disks")
	accelerator := flags.String("accel", string(qemu.Auto), "`accelerator` for --boot: kvm, tcg (emulation), or auto for KVM where it works")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		config.Cluster.Dir, config.Cluster.Release = args[0], pvesim.Release(*release)
		if nodes := config.Cluster.Nodes; nodes < 1 || nodes > sandbox.MaxNodes {
			return fmt.Errorf("--nodes: give 1 to %d, not %d", sandbox.MaxNodes, nodes)
		}
		if r := config.Cluster.Release; r != pvesim.Release9 && r != pvesim.Release8 {
			return fmt.Errorf("--release: give %s or %s, not %q", pvesim.Release9, pvesim.Release8, r)
		}
		switch a := qemu.Accelerator(*accelerator); {
		case a != qemu.Auto && a != qemu.KVM && a != qemu.TCG:
			return fmt.Errorf("--accel: give %s, %s or %s, not %q", qemu.Auto, qemu.KVM, qemu.TCG, a)
		case *boot:
			config.Boot = a
		case flags.Changed("accel"):
			return errors.New("--accel is for booted VMs; add --boot")
		}
		return run(config)
	}
	return cmd
}

func run(config sandbox.Config) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	config.Programs = filepath.Dir(self)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	box, err := sandbox.Start(ctx, config)
	if err == nil {
		defer box.Close()
		if box.QEMU != nil && box.QEMU.WhyNoKVM != nil {
			fmt.Printf("VMs are emulated, and take minutes to boot: %v.\n", box.QEMU.WhyNoKVM)
		}
		fmt.Printf("The sandbox is ready. To use it:  . %s\n", box.Path("env"))
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return nil // Being told to stop is no failure, even midway.
	}
	return err
}
