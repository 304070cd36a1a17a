package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/internal/spec"
)

// kinds are the words that a command takes as KIND.
type kinds []string

var (
	guestKinds    = kinds{spec.KindVM.Word(), spec.KindContainer.Word()}
	rolloutKinds  = guestKinds.and(spec.KindImage.Word())
	managedKinds  = rolloutKinds.and(spec.KindDisk.Word())
	documentKinds = managedKinds.and(spec.KindProfile.Word(), spec.KindNotifier.Word())
	allKinds      = documentKinds.and(api.KindFile, api.KindVolume)
)

func (k kinds) and(more ...string) kinds { return slices.Concat(k, more) }

func (k kinds) String() string {
	if len(k) == 1 {
		return k[0]
	}
	return strings.Join(k[:len(k)-1], ", ") + " or " + k[len(k)-1]
}

// kindWord reads a kind as people type it: VM, vms, ct.
func kindWord(text string) string {
	if kind, err := spec.ParseKind(text); err == nil {
		return kind.Word()
	}
	return strings.TrimSuffix(strings.ToLower(text), "s") // It may be files or volumes.
}

// target is what a command line names: everything, a kind, or one thing.
type target struct{ kind, name string }

func (t target) String() string { return strings.TrimSpace(t.kind + " " + t.name) }

func (t target) covers(ref spec.Ref) bool {
	return (t.kind == "" || t.kind == ref.Kind.Word()) && (t.name == "" || t.name == ref.Name)
}

func (t target) request() api.GetRequest { return api.GetRequest{Kind: t.kind, Name: t.name} }

// parse reads [KIND [NAME]], or KIND/NAME.
func (k kinds) parse(cmd *cobra.Command, args []string) (target, error) {
	if len(args) == 1 {
		args = strings.SplitN(args[0], "/", 2)
	}
	if len(args) == 0 {
		return target{}, nil
	}
	t := target{kind: kindWord(args[0])}
	switch {
	case !slices.Contains(k, t.kind):
		return t, usageError(cmd, "%q is not a kind that %s takes; give %s", args[0], cmd.Name(), k)
	case len(args) > 2:
		return t, usageError(cmd, "unexpected argument %q: %s takes one name", args[2], cmd.Name())
	case len(args) == 2 && strings.TrimSpace(args[1]) == "":
		// An unset shell variable must not come to mean "all of them".
		return t, usageError(cmd, "the name is empty")
	case len(args) == 2:
		t.name = args[1]
	}
	return t, nil
}

// parseOne reads KIND NAME.
func (k kinds) parseOne(cmd *cobra.Command, args []string) (target, error) {
	t, err := k.parse(cmd, args)
	if err == nil && t.name == "" {
		err = usageError(cmd, "give a kind (%s) and a name, as in \"%s %s NAME\"", k, cmd.CommandPath(), k[0])
	}
	return t, err
}
