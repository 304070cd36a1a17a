package lifecycle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/base"
	"pve-operator/internal/plan/caveat"
	"pve-operator/internal/plan/cloudinit"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/snapshot"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/rootonly"
	"pve-operator/internal/spec"
)

// What a plan says of a guest that is yet to be made, and what keeps it from being made.

func newGuest(d *diff.Diff) *cluster.Guest {
	return &cluster.Guest{VMID: d.VMID(), Node: d.Want.Node, Type: d.Want.Type()}
}

// describeNew returns a Diff with all that the document names.
func describeNew(c guest.Context) *diff.Diff {
	d := &diff.Diff{Guest: cloudinit.Of(c)}
	d.Changes, d.Notes = newChanges(d), newNotes(d)
	if o := d.CannotRunOCI(); o != nil {
		d.Holds, d.Refusals = []status.Condition{o.Condition}, []step.Refusal{*o.Refusal}
	}
	return d
}

func newChanges(d *diff.Diff) (changes []status.Change) {
	byRoot := map[string]string{}
	for _, change := range newRootChanges(d) {
		if verdict, query := d.RootVerdict(d.Want.Node, change); d.Want.Node != "" && query == nil && verdict.Allows() {
			byRoot[change.Key] = diff.ByRoot
		}
	}
	add := func(field, value string) {
		changes = append(changes, status.Change{Field: field, To: value, Effect: status.Live, Note: byRoot[field]})
	}
	for _, key := range option.Keys(d.Want.Settings) {
		add(key, diff.Show(d.Option(key), d.Want.Settings[key]))
	}
	for _, slot := range option.Keys(d.Want.Volumes) {
		described := diff.ShowVolume(d.Want.Volumes[slot])
		if volume.IsBackedUp(slot, d.Want.Volumes[slot]) {
			described += ", in backups"
		}
		add(slot, described)
	}
	others := otherFields(d)
	for _, field := range option.Keys(others) {
		add(field, others[field])
	}
	return changes
}

func otherFields(d *diff.Diff) map[string]string {
	others := map[string]string{}
	if !d.IsCopy() {
		maps.Copy(others, d.ImageDefaults())
	}
	if maps.Copy(others, d.Want.Extra); d.Want.Pool != "" {
		others["pool"] = d.Want.Pool
	}
	if len(d.Mounting.Mounts) > 0 {
		others[diff.MountsField] = cloudinit.DescribeMounts(d.Mounts())
	}
	if d.Want.HA != nil {
		others["ha"] = (&cluster.HA{State: d.WantedHAState(), Group: d.Want.HA.Group}).String()
	}
	if d.Want.Password != nil {
		others[cluster.PasswordKey] = diff.Hidden
	}
	for part := range d.Want.Snippets {
		others["cicustom."+part] = "a snippet"
	}
	return others
}

func newNotes(d *diff.Diff) (notes []string) {
	for _, slot := range option.Keys(d.Want.Volumes) {
		v := d.Want.Volumes[slot]
		_, reach := volume.DiskReach(&d.Context, newGuest(d), slot, v.Disk)
		notes = slices.Concat(notes, caveat.Overcommit(&d.Context, slot, d.Want.Node, v), caveat.KeptData(&d.Context, slot, v), []string{reach})
	}
	notes = slices.Concat(notes, []string{d.UnownedMounts()}, caveat.Formatting(&d.Guest))
	if d.Want.Node != "" {
		notes = slices.Concat(notes, caveat.Memory(&d.Context, d.Want.Node), whyItStaysStopped(d))
	}
	return slices.DeleteFunc(notes, func(note string) bool { return note == "" })
}

func whyItStaysStopped(d *diff.Diff) (notes []string) {
	for _, change := range newRootChanges(d) {
		switch verdict, query := d.RootVerdict(d.Want.Node, change); {
		case query != nil || verdict.Allows():
		case verdict.Next == "":
			notes = append(notes, fmt.Sprintf("it will stay stopped until root sets %s, with the line that its status gives", change.Key))
		default:
			notes = append(notes, fmt.Sprintf("it will stay stopped for now: only root@pam may set %s, and %s; %s", change.Key, verdict.Cause, verdict.Next))
		}
	}
	if wait := d.CannotWriteSnippets(); wait != nil && len(d.Want.Snippets)+len(d.Mounting.Mounts) > 0 {
		notes = append(notes, fmt.Sprintf("it will stay stopped for now: %s; %s", wait.Message, wait.Next))
	}
	return notes
}

// newRootChanges returns the root-only changes that a new guest needs before its first start.
func newRootChanges(d *diff.Diff) (changes []rootonly.Change) {
	g := newGuest(d)
	g.Config = d.CreationParams()
	add := func(key string, value option.Value) {
		if len(value) > 0 && d.Option(key).NeedsRoot(nil, value, g.Config) {
			changes = append(changes, g.RootChange(key, value))
		}
	}
	for _, key := range option.Keys(d.Want.Settings) {
		add(key, d.Want.Settings[key])
	}
	for _, slot := range option.Keys(d.Want.Volumes) {
		if v := d.Want.Volumes[slot]; v.Source == spec.Existing {
			add(slot, v.Options.With(d.Option(slot).VolumeKey(), v.ID))
		}
	}
	return changes
}

// askRoot asks a new guest's node about them, so that its plan can say whether it will start.
func askRoot(d *diff.Diff) *step.Outcome {
	return step.Each(newRootChanges(d), func(change rootonly.Change) *step.Outcome {
		_, query := d.RootVerdict(d.Want.Node, change)
		return query
	})
}

// cannotCreate finds what stands in a new guest's way, before anything is allocated.
func cannotCreate(d *diff.Diff) *step.Outcome {
	g, want, needed := newGuest(d), d.Want, map[string]option.Size{}
	eachVolume := func(check func(slot string, v spec.Volume) *step.Outcome) *step.Outcome {
		return step.Each(option.Keys(want.Volumes), func(slot string) *step.Outcome { return check(slot, want.Volumes[slot]) })
	}
	return cmp.Or(
		d.UnknownNode(g.Node),
		d.CannotCheck(),
		snapshot.Unsupported(&d.Context),
		base.Unsupported(&d.Context),
		preflight.Unstartable(&d.Context),
		preflight.Ignored(&d.Context),
		eachVolume(func(slot string, v spec.Volume) *step.Outcome {
			wait, _ := volume.DiskReach(&d.Context, g, slot, v.Disk)
			return wait
		}),
		d.Unreachable(g.Node),
		step.Each(option.Keys(want.Settings), func(key string) *step.Outcome { return preflight.NotInRelease(&d.Context, key, want.Settings[key]) }),
		eachVolume(func(slot string, v spec.Volume) *step.Outcome {
			return cmp.Or(preflight.NotInRelease(&d.Context, slot, v.Options), preflight.LacksBus(&d.Context, slot))
		}),
		cmp.Or(preflight.BootsFromNothing(&d.Context), preflight.HasQuota(&d.Context, "1")).If(!d.IsCopy()),
		eachVolume(func(slot string, v spec.Volume) *step.Outcome {
			needed[v.Storage] += v.Size
			return cmp.Or(d.Unusable(g.Type, g.Node, v.Storage, needed[v.Storage]).If(v.Storage != ""), preflight.LacksSize(&d.Context, slot, v).If(!d.IsCopy()))
		}),
		eachVolume(func(slot string, v spec.Volume) *step.Outcome {
			if v.Source != spec.Existing {
				return nil
			}
			return volume.Unattachable(&d.Context, g, slot, v.ID)
		}),
		preflight.ForNew(&d.Context))
}
