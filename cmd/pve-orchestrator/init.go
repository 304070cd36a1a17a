package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"

	"pve-operator/internal/daemon"
	"pve-operator/internal/setup"
)

const initSummary = `Prepares Proxmox and this host for the orchestrator: a role, user, token and pool, NATS credentials for
pvectl and each node's agent, and the daemon's settings. It is safe to run again, and takes no right away.

On a node, run it as root with no flags. Elsewhere, give --pve-url and --admin-token-file.`

func initialize(args []string) int {
	flags := pflag.NewFlagSet("init", pflag.ContinueOnError)
	config := setup.Config{Out: os.Stdout}
	config.AddFlags(flags)
	release := flags.Int("print-pveum", 0, "change nothing, and print the pveum lines for this `release` of Proxmox VE: 8 or 9")
	help := flags.BoolP("help", "h", false, "print this help")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := daemon.Parse(flags, args, daemon.EnvPrefix(program))
	if *help {
		fmt.Printf("%s\n\nUsage:\n  %s init [flags]\n\nFlags:\n%s", initSummary, program, flags.FlagUsages())
		return 0
	}
	if err == nil {
		err = setup.InheritSettings(flags, config.ConfigDir)
	}
	switch {
	case err != nil:
	case flags.Changed("print-pveum"):
		err = config.PrintPveum(*release)
	default:
		err = setup.Init(ctx, config)
	}
	if err == nil {
		return 0
	}
	fmt.Fprintf(os.Stderr, "%s init: %v\n", program, err)
	if _, wrong := errors.AsType[*daemon.SettingError](err); wrong {
		return daemon.ExitSettings
	}
	return 1
}
