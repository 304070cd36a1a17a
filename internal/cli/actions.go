package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/internal/spec"
)

// action is a command that sends an ActionRequest.
type action struct {
	verb        api.Verb
	short, long string
	kinds       kinds
	// all lets --all stand for KIND NAME.
	all bool
	// flags adds those that only this command has.
	flags func(cmd *cobra.Command, request *api.ActionRequest)
	// confirmation describes what a person must agree to. Without it nothing is asked.
	confirmation func(t target, request api.ActionRequest) string
	// goal is what --wait waits for. Without it there is no --wait.
	goal func(t target) goal
}

func untilConverged(t target) goal { return &converged{target: t, known: true} }

func untilServed(t target) goal {
	if t.kind == spec.KindImage.Word() {
		return guestsServed{t}
	}
	return &converged{target: t, known: true, served: true}
}

var actions = []action{{
	verb:  api.VerbRebuild,
	short: "Give a guest a new boot disk from its Image",
	long: `Give a guest a new boot disk from its Image, whatever its onNewImage says. Its
data disks, addresses and identity stay. With --recreate the options that its
document does not name are reset too, and a container whose unprivileged has
changed is destroyed and made again, with the same vmid, MACs and data. For an
Image, each of its guests that can get a newer file is rebuilt in turn.`,
	kinds: rolloutKinds,
	flags: func(cmd *cobra.Command, request *api.ActionRequest) {
		cmd.Flags().BoolVar(&request.Recreate, "recreate", false, "also reset the options that its document does not name")
	},
	confirmation: func(t target, request api.ActionRequest) string {
		whom := t.String()
		if t.kind == spec.KindImage.Word() {
			whom = "each outdated guest of " + whom
		}
		if request.Recreate {
			return fmt.Sprintf("stop %s and recreate it from its document alone, keeping its data volumes", whom)
		}
		return fmt.Sprintf("stop %s and replace its boot disk", whom)
	},
	goal: untilServed,
}, {
	verb:  api.VerbRollback,
	short: "Put the previous boot disk back",
	long: `Put back the previous boot disk of a guest, or of every guest of an Image. The
digest that is given up stays blocked until "pvectl retry" or a newer image.
With --data, one guest's data goes back too, to the snapshot from before its rebuild.`,
	kinds: rolloutKinds,
	flags: func(cmd *cobra.Command, request *api.ActionRequest) {
		cmd.Flags().BoolVar(&request.Data, "data", false, "also rewind its data; all writes since its snapshot are lost")
	},
	confirmation: func(t target, request api.ActionRequest) string {
		if request.Data {
			return fmt.Sprintf("stop %s and rewind its boot disk and all its data to snapshot %s", t, request.Snapshot)
		} else if t.kind == spec.KindImage.Word() {
			return fmt.Sprintf("stop each guest of %s in turn and put its previous boot disk back", t)
		}
		return fmt.Sprintf("stop %s and put its previous boot disk back", t)
	},
	goal: func(t target) goal { return rolledBack{t} },
}, {
	verb:  api.VerbPromote,
	short: "Have an Image take a file now from the Image that it follows",
	long: `Have an Image with "from" take the present file of that other Image, without
waiting for "after". With --digest it takes another of that Image's files, or
one that it had before. A file that was rolled back there is refused.`,
	kinds: kinds{spec.KindImage.Word()},
	flags: func(cmd *cobra.Command, request *api.ActionRequest) {
		cmd.Flags().StringVar(&request.Digest, "digest", "", "the file's SHA-256, or its first 12 digits")
	},
	goal: untilConverged,
}, {
	verb:  api.VerbRestart,
	short: "Shut a guest down and start it, so that pending changes take effect",
	kinds: guestKinds,
	goal:  untilServed,
}, {
	verb:  api.VerbRetry,
	short: "Forget a failure, unblock its digest and try again",
	kinds: managedKinds,
	goal:  untilConverged,
}, {
	verb:  api.VerbAbort,
	short: "Stop an operation and undo what it has done, or cancel a delete or release",
	kinds: managedKinds,
}, {
	verb:  api.VerbPause,
	short: "Start no new work on a resource, or on any",
	long: `Start no new work on a resource, on an Image's guests, or on anything. A guest
that we stopped comes back up first, and a rollback, abort or release still goes
ahead. A pause survives applies and restarts.`,
	kinds: managedKinds,
	all:   true,
}, {
	verb:  api.VerbResume,
	short: "End a pause",
	kinds: managedKinds,
	all:   true,
	goal:  untilConverged,
}, {
	verb:  api.VerbRelease,
	short: "Stop managing a resource, and leave it as it is",
	long: `Forget a document and take our mark off its guest. The guest and its volumes
stay as they are; "pvectl apply --adopt" takes them back.`,
	kinds: documentKinds,
	all:   true,
	goal:  func(t target) goal { return &converged{target: t, known: true, released: true} },
}, {
	verb:  api.VerbDelete,
	short: "Destroy a guest, Disk, detached volume or image file, or forget an Image, Profile or Notifier",
	long: `Destroy a guest, a Disk or a detached volume, or forget an Image or a Profile.
A guest with data volumes of its own needs --keep-data or --delete-data. Its boot
disk or root is one, unless its onNewImage is replace or recreate. An Image's
files stay. A volume's NAME is its id, as "pvectl get volume" shows it.

A file's NAME is its name, its volume id or its digest, as "pvectl get file" shows
them. It is removed on every node, with its unpacked copies, and no Image means it
any more. That is refused while it is pinned, mounted or being imported.`,
	kinds: documentKinds.and(api.KindFile, api.KindVolume),
	flags: func(cmd *cobra.Command, request *api.ActionRequest) {
		cmd.Flags().BoolVar(&request.KeepData, "keep-data", false, "keep the guest's data volumes; a VM's become Disks")
		cmd.Flags().BoolVar(&request.DeleteData, "delete-data", false, "free the guest's data volumes for good")
	},
	confirmation: deletion,
	goal:         untilConverged,
}}

func deletion(t target, request api.ActionRequest) string {
	switch guest := slices.Contains(guestKinds, t.kind); {
	case guest && request.KeepData:
		return fmt.Sprintf("destroy %s and keep its data volumes", t)
	case guest && request.DeleteData:
		return fmt.Sprintf("destroy %s and all its data, for good", t)
	case guest:
		return fmt.Sprintf("destroy %s", t)
	case t.kind == api.KindFile:
		return fmt.Sprintf("remove %s and its copies from every node, for good", t)
	case t.kind == api.KindVolume || t.kind == spec.KindDisk.Word():
		return fmt.Sprintf("destroy %s and the data on it, for good", t)
	}
	return fmt.Sprintf("delete the document of %s", t)
}

func init() {
	for _, act := range actions {
		register(groupAct, act.command)
	}
}

func (act action) command(a *App) *cobra.Command {
	cmd := &cobra.Command{Use: string(act.verb) + " KIND NAME", Short: act.short, ValidArgsFunction: a.complete(act.kinds)}
	cmd.Long = cmp.Or(act.long, act.short+".") + "\n\nKIND is " + act.kinds.String() + "."
	var request api.ActionRequest
	if act.all {
		cmd.Use += "|--all"
		cmd.Flags().BoolVar(&request.All, "all", false, "every resource")
	}
	if act.flags != nil {
		act.flags(cmd, &request)
	}
	var waiting waitFlags
	if act.goal != nil {
		waiting = addWaitFlags(cmd)
	}
	yes := addYesFlag(cmd, act.confirmation != nil)
	output := addOutputFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := act.target(cmd, args, request)
		if err != nil {
			return err
		}
		request.Kind, request.Name = t.kind, t.name
		if request.Data {
			if request.Snapshot, err = a.warnOfRewind(cmd.Context(), t); err != nil {
				return err
			}
		}
		if act.confirmation != nil && !*yes {
			if err := a.confirm(cmd.Context(), act.confirmation(t, request)+a.whereIs(cmd.Context(), act.verb, t)); err != nil {
				return err
			}
		}
		reply, err := call[api.ActionReply](cmd.Context(), a, act.verb, request)
		if err != nil {
			return err
		}
		if err := a.print(*output, reply, func() { a.Out.Linef("%s", reply.Message); a.notes(reply.Notes) }); err != nil {
			return err
		}
		if !waiting.wanted() || t.kind == api.KindFile { // A file is removed before the reply comes.
			return nil
		}
		if t.kind == api.KindVolume {
			return a.await(cmd.Context(), volumeFreed(t.name), *waiting.timeout)
		}
		return a.await(cmd.Context(), act.goal(t), *waiting.timeout)
	}
	return cmd
}

func (act action) target(cmd *cobra.Command, args []string, request api.ActionRequest) (target, error) {
	switch {
	case request.KeepData && request.DeleteData:
		return target{}, usageError(cmd, "give --keep-data or --delete-data, not both")
	case request.All && len(args) > 0:
		return target{}, usageError(cmd, "give KIND NAME or --all, not both")
	case request.All:
		return target{}, nil
	}
	return act.kinds.parseOne(cmd, args)
}

// warnOfRewind says how much a rewind loses, before anything is asked or sent. It returns the snapshot's name.
func (a *App) warnOfRewind(ctx context.Context, t target) (string, error) {
	resources, err := a.get(ctx, t)
	switch {
	case err != nil:
		return "", err
	case len(resources) != 1 || !resources[0].Kind.IsGuest():
		return "", fmt.Errorf("data is rewound for one guest at a time, and %s is none; name a guest, or one replica", t)
	case resources[0].Status.Snapshot == nil:
		return "", fmt.Errorf("%s has no snapshot to rewind to; a rebuild takes one if its document says snapshot: true, and keeps it for keepPrevious", t)
	}
	s := resources[0].Status.Snapshot
	a.notes([]string{fmt.Sprintf("%s of writes will be lost: all since %s", a.now().Sub(s.Taken).Round(time.Second), s.Taken.UTC().Format("2006-01-02 15:04:05 MST"))})
	return s.Name, nil
}

// whereIs returns a guest's location or a fleet's replicas, so that a confirmation shows which guests are meant.
func (a *App) whereIs(ctx context.Context, verb api.Verb, t target) string {
	if !a.interactive || !slices.Contains(guestKinds, t.kind) {
		return ""
	}
	resources, err := a.get(ctx, t)
	if err != nil || len(resources) == 0 {
		return ""
	}
	s, text := resources[0].Status, ""
	replicas := slices.DeleteFunc(resources[1:], func(r api.Resource) bool { return r.Status.Spare && verb != api.VerbDelete })
	switch {
	case len(replicas) > 0:
		text = ". That is " + describeReplicas(replicas)
	case s.VMID != 0:
		text = " (" + place(s.VMID, s.Node) + ")"
	}
	if verb == api.VerbDelete && s.ReplicaOf != "" && !s.Spare {
		text += ". Its fleet then makes it anew, with blank volumes"
	}
	return text
}
