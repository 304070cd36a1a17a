package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"pve-operator/internal/buildinfo"
	"pve-operator/internal/daemon"
)

// group is a heading of the help.
type group string

const (
	groupDocuments group = "Documents:"
	groupInspect   group = "Looking:"
	groupAct       group = "Acting:"
	groupAdmin     group = "Administration:"
)

var commands = map[group][]func(*App) *cobra.Command{}

// register adds commands to pvectl. A command's file calls it from init.
func register(heading group, build ...func(*App) *cobra.Command) {
	commands[heading] = append(commands[heading], build...)
}

func (a *App) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "pvectl",
		Short:         "Tell pve-orchestrator what is wanted, and see how it stands",
		Version:       buildinfo.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetVersionTemplate("pvectl {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usageError(cmd, "%v", err) })

	flags := root.PersistentFlags()
	a.settings.AddFlags(flags)
	flags.DurationVar(&a.requestTimeout, "request-timeout", defaultRequestTimeout, "how long the orchestrator may take to answer")
	// Only these flags have variables: consent, such as --yes, is never inherited.
	root.PersistentPreRunE = func(*cobra.Command, []string) error {
		return daemon.ReadEnvironment(flags, daemon.EnvPrefix("pvectl"))
	}

	for _, heading := range []group{groupDocuments, groupInspect, groupAct, groupAdmin} {
		root.AddGroup(&cobra.Group{ID: string(heading), Title: string(heading)})
		for _, build := range commands[heading] {
			command := build(a)
			command.GroupID = string(heading)
			root.AddCommand(command)
		}
	}
	root.SetCompletionCommandGroupID(string(groupAdmin))
	root.SetHelpCommandGroupID(string(groupAdmin))
	return root
}

func usageError(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s; see \"%s --help\"", fmt.Sprintf(format, args...), cmd.CommandPath())
}

// refuseEmpty keeps an unset variable in a script from passing for a flag that was left out.
func refuseEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
			return usageError(cmd, "--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}
