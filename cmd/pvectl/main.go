// Command pvectl tells pve-orchestrator what is wanted, and shows how it stands.
package main

import (
	"os"

	"pve-operator/internal/cli"
)

func main() { os.Exit(cli.Main()) }
