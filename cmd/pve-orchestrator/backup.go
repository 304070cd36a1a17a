package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"pve-operator/internal/backup"
	"pve-operator/internal/daemon"
	"pve-operator/internal/setup"
)

const (
	backupSummary = `Writes all that a new host needs to one file: the settings, the Proxmox token, the CA, the list of credentials,
secrets, hooks and the store. Run it as root, while the orchestrator runs. Keep the file private.`
	restoreSummary = `Sets this host up from a backup, in place of init. It refuses a host that has an installation.
The orchestrator then starts paused, and without the commands that the backup held.`
)

func takeBackup(args []string) int {
	return withArchive("backup", backupSummary, args, func(h backup.Host, file string) error {
		return backup.Create(context.Background(), h, file, os.Stdout)
	})
}

func restoreBackup(args []string) int {
	return withArchive("restore", restoreSummary, args, func(h backup.Host, file string) error { return backup.Restore(h, file, os.Stdout) })
}

// withArchive runs a command that takes one file, and returns its exit code.
func withArchive(command, summary string, args []string, do func(h backup.Host, file string) error) int {
	flags := pflag.NewFlagSet(command, pflag.ContinueOnError)
	var h backup.Host
	flags.StringVar(&h.ConfigDir, "config-dir", setup.DefaultConfigDir, "`folder` of the settings, the token and pvectl's credentials")
	flags.StringVar(&h.StateDir, "state-dir", setup.DefaultStateDir, "the orchestrator's state `folder`")
	help := flags.BoolP("help", "h", false, "print this help")
	err := flags.Parse(args)
	if *help {
		fmt.Printf("%s\n\nUsage:\n  %s %s FILE [flags]\n\nFlags:\n%s", summary, program, command, flags.FlagUsages())
		return 0
	}
	if err == nil && flags.NArg() != 1 {
		err = errors.New("name one file")
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s %s: %v; see --help\n", program, command, err)
		return daemon.ExitSettings
	}
	file := flags.Arg(0)
	err = errors.Join(daemon.ReadEnvironment(flags, daemon.EnvPrefix(program)), setup.InheritSettings(flags, h.ConfigDir))
	for _, path := range []*string{&h.ConfigDir, &h.StateDir, &file} {
		if err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	if err == nil {
		err = do(h, file)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s %s: %v\n", program, command, err)
		return 1
	}
	return 0
}
