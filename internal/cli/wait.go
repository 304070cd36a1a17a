package cli

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"pve-operator/internal/spec"
)

func init() { register(groupInspect, waitCommand) }

func waitCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait [KIND [NAME]]",
		Short: "Wait until resources are as their documents say",
		Long: `Wait until everything, or what is named, is Ready. It goes on through Waiting,
and exits 1 when something is Failed and no rollback is still at work.

With --digest it waits until the guest, or every guest of the fleet or Image,
runs that digest, even if no agent has seen the file yet. Only that digest's
failures count: a rejected file, a failed check or a rollback.`,
		Example:           "  pvectl wait --timeout 10m\n  pvectl wait image debian-13 --digest \"$(pvectl push debian-13-20260301.qcow2)\"",
		ValidArgsFunction: a.complete(documentKinds),
	}
	digest := cmd.Flags().String("digest", "", "the `sha256` of the image to wait for")
	timeout := addTimeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := documentKinds.parse(cmd, args)
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("digest") {
			return a.await(cmd.Context(), &converged{target: t}, *timeout)
		}
		prefix, err := parseDigestPrefix(*digest)
		if err != nil {
			return err
		}
		oneGuest := slices.Contains(guestKinds, t.kind) && t.name != ""
		if !oneGuest && t.kind != "" && t.kind != spec.KindImage.Word() {
			return usageError(cmd, "--digest goes with an image, or with one vm, container or fleet")
		}
		return a.await(cmd.Context(), onDigest{t, prefix, time.Now().Add(a.announceTime)}, *timeout)
	}
	return cmd
}

// waitTimeout is the value of --timeout. Zero has no end.
type waitTimeout time.Duration

func addTimeoutFlag(cmd *cobra.Command) *waitTimeout {
	timeout := new(waitTimeout)
	cmd.Flags().Var(timeout, "timeout", "give up waiting after this long, such as 90s or 10m (default: never)")
	return timeout
}

func (p *waitTimeout) Type() string { return "duration" }

func (p *waitTimeout) String() string {
	if *p == 0 {
		return "0"
	}
	return time.Duration(*p).String()
}

func (p *waitTimeout) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return errors.New("give a length of time, such as 90s or 10m")
	}
	*p = waitTimeout(d)
	return nil
}

// waitFlags are those of a command that starts work.
type waitFlags struct {
	wait    *bool
	timeout *waitTimeout
}

func addWaitFlags(cmd *cobra.Command) waitFlags {
	return waitFlags{cmd.Flags().Bool("wait", false, "wait until the work is done, and exit 1 if it fails"), addTimeoutFlag(cmd)}
}

// wanted takes --timeout for --wait, since it has no other meaning.
func (w waitFlags) wanted() bool { return w.wait != nil && (*w.wait || *w.timeout > 0) }
