package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/internal/cli/inventory"
)

func init() { register(groupInspect, inventoryCommand) }

const nodeExporterPort = 9100

var inventoryFormats = []string{"ansible", "ssh", "prometheus"}

func inventoryCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inventory [-o ansible|ssh|prometheus]",
		Short: "List the guests and their addresses, for Ansible, ssh or Prometheus",
		Long: `List the guests that are meant to run, each at its first address: as an inventory
file for Ansible, as an ssh_config, or as targets for Prometheus' file_sd_configs.
With --list or --host it answers as an inventory script of Ansible does.`,
		Example:           "  pvectl inventory > hosts.json && ansible -i hosts.json fleet_db -m ping\n  pvectl inventory -o ssh > ~/.ssh/pve.conf",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	output := cmd.Flags().StringP("output", "o", "ansible", "the `format`: ansible, ssh or prometheus")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(inventoryFormats, cobra.ShellCompDirectiveNoFileComp))
	port := cmd.Flags().Uint16("port", nodeExporterPort, "the `port` that Prometheus scrapes")
	script := cmd.Flags().Bool("list", false, "print all, as an inventory script does")
	one := cmd.Flags().String("host", "", "print the variables of the host with this `name`, as an inventory script does")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch *output = strings.ToLower(*output); {
		case !slices.Contains(inventoryFormats, *output):
			return usageError(cmd, "--output takes ansible, ssh or prometheus")
		case *output != "ansible" && (*script || *one != ""):
			return usageError(cmd, "--list and --host go with -o ansible")
		case *port == 0, *output != "prometheus" && cmd.Flags().Changed("port"):
			return usageError(cmd, "--port goes with -o prometheus, and is from 1 to 65535")
		}
		reply, err := call[api.InventoryReply](cmd.Context(), a, api.VerbInventory, struct{}{})
		if err != nil {
			return err
		}
		hosts, leftOut := inventory.Of(reply.Hosts)
		// Ansible reports all that a script writes to standard error as an error.
		if len(leftOut) > 0 && !*script && *one == "" {
			a.notes([]string{"left out, since no address is known: " + firstFew(leftOut) + "; a VM needs agent: true or a static ipconfig0"})
		}
		switch {
		case *output == "ssh":
			a.Out.Data(hosts.SSHConfig())
			return nil
		case *output == "prometheus":
			return a.print(formatJSON, hosts.Targets(*port), nil)
		case *one != "":
			return a.print(formatJSON, hosts.AnsibleHost(*one), nil)
		case *script:
			return a.print(formatJSON, hosts.AnsibleScript(), nil)
		}
		return a.print(formatJSON, hosts.AnsibleFile(), nil)
	}
	return cmd
}
