package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// addYesFlag also serves a command that asks nothing, since a script may pass
// --yes to every one. The help then leaves it out.
func addYesFlag(cmd *cobra.Command, asks bool) *bool {
	yes := cmd.Flags().BoolP("yes", "y", false, "go ahead without asking")
	cmd.Flag("yes").Hidden = !asks
	return yes
}

// confirm asks a person at a terminal to agree to an action such as "delete vm web-1".
func (a *App) confirm(ctx context.Context, what string) error {
	if !a.interactive {
		return fmt.Errorf("this would %s, and there is no terminal to ask on; add --yes to go ahead", what)
	}
	a.Err.Prompt(fmt.Sprintf("This will %s. Go ahead? [y/N]", what))
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(a.in).ReadString('\n') // The end of input is a no.
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("not confirmed; nothing was changed")
		}
		return nil
	}
}
