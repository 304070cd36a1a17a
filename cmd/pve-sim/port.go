package main

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/spf13/cobra"

	"pve-operator/internal/sandbox"
)

func portCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "port VM PORT",
		Short: "Print a port on 127.0.0.1 that leads to a TCP port of a booted VM",
		Long: `Print a port on 127.0.0.1 that leads to a TCP port of a VM in the sandbox whose
env was sourced. VM is a name, a vmid or an address. The port stays the same
through restarts and rebuilds, until the sandbox ends.`,
		Example: `  ssh -p "$(pve-sim port web-1 22)" admin@127.0.0.1`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("give a VM and a port, as in %q", "pve-sim port web-1 22")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			gateway := os.Getenv(sandbox.GatewayVariable)
			if gateway == "" {
				return errors.New(sandbox.GatewayVariable + " is not set; source the file env in the sandbox's folder")
			}
			address, err := sandbox.RequestForward(cmd.Context(), gateway, net.JoinHostPort(args[0], args[1]))
			if err != nil {
				return err
			}
			_, port, err := net.SplitHostPort(address)
			if err == nil {
				fmt.Println(port)
			}
			return err
		},
	}
}
