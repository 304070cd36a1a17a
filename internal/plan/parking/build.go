package parking

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// How the new guest is made, or the old one again.

func (p recreation) oldGuest() *cluster.Guest {
	return &cluster.Guest{VMID: p.r.Guest.VMID, Type: p.Parking.Type, Config: p.r.Config}
}

// checkSnippets can only wait: making the old guest again may change its instance id too.
func (p recreation) checkSnippets() *step.Outcome {
	return p.Wiping("its first start").If(p.Have == nil || !p.Have.Running)
}

// makeNewGuest keeps the guest's identity on the network, and towards licences.
func (p recreation) makeNewGuest() *step.Outcome {
	if p.Have != nil {
		return nil
	}
	if keepsOptions(p.Context) {
		return p.remakeContainer()
	}
	old, params := p.oldGuest(), p.CreationParams()
	keep := func(key, subKey string) {
		value := p.Want.Settings[key]
		params[key] = p.Option(key).Format(value.With(subKey, cmp.Or(value[subKey], old.Value(key)[subKey])))
	}
	for _, key := range option.KeysOfFamily(p.Want.Settings, "net") {
		keep(key, cluster.MACKey(old.Type))
	}
	if old.UUID() != "" {
		keep("smbios1", "uuid")
	}
	if key := cluster.NameKey(old.Type); !p.Names(key) {
		params[key] = cmp.Or(old.Name(), params[key])
	}
	if old.IsContainer() && !p.Names("unprivileged") {
		params["unprivileged"] = cmp.Or(old.Config["unprivileged"], "0")
	}
	return p.makeGuest(params, p.stagedTemplate).Fitting(p.Fit(old.VMID, false))
}

func (p recreation) stagedTemplate() (string, []supply.Need) {
	return p.Parking.Mark.Staged.Source.Volume, nil
}

func (p recreation) makeOldGuest() *step.Outcome {
	switch {
	case p.Have != nil:
		return nil
	case p.Op.InvolvesOCI():
		return p.makeGuest(p.oldParams(), p.templateOf(p.Op.Old, p.Op.New, p.r.OldTemplate))
	}
	return p.makeGuest(p.oldParams(), p.standInTemplate)
}

// oldParams returns the options of the old guest, without its volumes.
func (p recreation) oldParams() map[string]string {
	old := p.oldGuest()
	params := maps.Clone(old.Config)
	for _, key := range append(rootOnlyKeys(old), "boot") {
		delete(params, key)
	}
	for _, d := range old.Drives() {
		if d.IsCloudInit() {
			params[d.Key] = d.Storage() + ":cloudinit"
		} else if d.IsDisk() {
			delete(params, d.Key)
		}
	}
	if old.IsContainer() {
		params["unprivileged"] = cmp.Or(params["unprivileged"], "0")
	}
	return params
}

// makeGuest makes the guest under its old vmid, without the volumes that it gets
// back. No container can be made without a template.
func (p recreation) makeGuest(params map[string]string, template func() (string, []supply.Need)) *step.Outcome {
	g, m := &cluster.Guest{VMID: p.r.Guest.VMID, Node: p.Parking.Node, Type: p.Parking.Type}, p.r.Guest.Clone()
	root, wait := p.RootParams()
	var report step.Report
	if maps.Copy(params, root); g.IsContainer() {
		var file string
		file, report.Needs = template()
		root, storage := p.Op.New, option.StorageOf(p.Op.Old.Volume)
		if staged := p.Parking.Mark.Staged; staged != nil {
			storage = staged.Storage
		} else if p.r.Phase == mark.Restore {
			root = p.Op.Old
		}
		options := cluster.ReadOption(g.Type, cluster.RootSlot, root.Options)
		v := spec.Volume{Storage: storage, Size: option.ReadSize(options["size"]), Options: options.With("size", "")}
		maps.Copy(params, p.Type.BootDiskParams(cluster.RootSlot, v, file, nil))
	}
	m.UUID = "" // It is read back, as for any new guest.
	if params["description"] = mark.Join(p.r.Notes, m); params["pool"] == "" && p.r.Pool != "" {
		params["pool"] = p.r.Pool
	}
	create := step.Run(step.Create{On: step.On{Guest: g}, Params: params}, "make %s again, in the %s phase", g, p.r.Phase).In(string(p.r.Phase))
	return cmp.Or(wait, create.With(report).Then(func(s *stored.GuestState) { s.Password = "" }))
}

// standInTemplate returns a file to make the old container again from. Any of
// its Image will do, since the old root then takes the place of what it makes.
func (p recreation) standInTemplate() (volume string, needs []supply.Need) {
	need := func(digest image.Digest) supply.Need {
		return supply.Need{Digest: digest, Node: p.Parking.Node, Use: image.UseTemplate}
	}
	staged := p.Parking.Mark.Staged
	digests := []image.Digest{staged.Origin.Digest}
	if p.Op.Old.Origin != nil {
		digests = append(digests, p.Op.Old.Origin.Digest)
	}
	for _, candidate := range p.Boot.Choice.Candidates {
		if candidate.Usable {
			digests = append(digests, candidate.Digest)
		}
	}
	for _, digest := range digests {
		if delivery := p.Images.Locate(need(digest)); delivery.Wait == nil {
			return delivery.Volume, nil
		}
	}
	if best := p.Boot.Best.Digest; best != "" {
		needs = append(needs, need(best))
	}
	return staged.Source.Volume, needs // Its agent may only be silent.
}

// Reconfirm comes just before the stop, which may be days after the template's trial.
func Reconfirm(source mark.Source) *step.Outcome {
	return step.Run(step.Confirm{Source: source}, "confirm that %s is as it was at its trial (%s)", source.Volume, source.Stamp).In("before the stop")
}

// takeBootDisk gives a new VM the staged disk. A new container has its root already.
func (p recreation) takeBootDisk() *step.Outcome {
	g, slot, staged := p.Have, p.Op.Slot, p.Parking.Mark.Staged
	if slot == "" || p.hasStandIn() {
		return nil
	}
	if g.IsContainer() {
		return p.Once(step.Run(step.Confirm{Source: staged.Source}, "confirm that %s did not change during the copy, once more", staged.Source.Volume).In("build"))
	}
	if d := g.InForce(slot); d.Volume != "" {
		want := d.Option.Read(d.Volume + "," + p.Op.New.Options)
		return step.Set(g, slot, d.Option.Format(want), "set the options of the new boot disk").If(!d.Option.Equal(d.Value.With("size", ""), want))
	}
	return cmp.Or(p.bootDiskArrival().Next(p.Input), p.cannotBuild("its staged boot disk is gone"))
}

// complete keeps the new guest from starting without something that the old
// one had. A boot without its data or its cloud-init drive may do harm.
func (p recreation) complete() *step.Outcome {
	if p.Blocker.Runs() || p.Have.Running || p.HasStarted() {
		return p.Blocker.If(p.Blocker.Runs())
	}
	if p.AwaitsRetry() {
		return p.Blocker
	}
	if edit := p.Converge(); edit != nil && p.Blocker == nil {
		return edit
	}
	if cause := p.FailedEdit(); cause != "" {
		return p.cannotBuild(cause)
	}
	if wait := p.CannotMount(); wait != nil {
		return p.cannotBuild(wait.Message)
	}
	for _, slot := range option.Keys(p.Want.Volumes) {
		switch {
		case p.r.Config[slot] == "" || p.Have.Config[slot] != "":
		case p.Blocker != nil:
			return p.cannotBuild("it lacks " + slot + ": " + p.Blocker.Message)
		case len(p.Holds) > 0:
			return p.cannotBuild("it lacks " + slot + ": " + p.Holds[0].Message)
		default:
			return p.cannotBuild("it lacks " + slot)
		}
	}
	return nil
}

func (p recreation) rejoinHA() *step.Outcome {
	ha := cluster.HA{State: p.Op.HAState, Group: p.r.HAGroup}
	return step.Run(step.SetHA{On: p.On(), HA: ha}, "give %s back to HA", p.Have).If(ha.State != "" && (p.Have.HA == nil || *p.Have.HA != ha))
}

// Obstacle refuses a guest that has anything which a destroy would lose.
func Obstacle(d *diff.Diff) *step.Outcome {
	g := d.Have
	refuse := func(has bool, next, format string, args ...any) *step.Outcome {
		return operation.CannotRecreate(d, next, format, args...).If(has)
	}
	snapshots, snapshotsQuery := d.Snapshots(g)
	belongings, belongingsQuery := d.Belongings(step.ReadBelongings{Guest: g})
	_, lacksSecret := d.RootParams()
	return cmp.Or(
		refuse(d.Want.Snapshot.Takes(), "leave snapshot out for this once", "its document asks for a snapshot"),
		refuse(g.IsProtected(), "lift the protection", "it is protected"),
		refuse(d.IsReplicated(g.VMID), "remove the job", "it has a replication job"),
		rootObstacle(d),
		step.Each(g.OwnDisks(), func(drive cluster.Drive) *step.Outcome {
			id, record := drive.Volume, d.Next.RecordOf(drive.Volume)
			return cmp.Or(
				refuse(record != nil && mark.IsBorrowed(record.Name), "give it storage and size in place of volume", "%s is named by its id, which would change", drive.Key),
				refuse(strings.HasSuffix(id, ".subvol") || baseVolume.MatchString(id), "move it to another storage", "Proxmox cannot rename %s", id),
				d.InUse(id, g), input.UnknownOwner("onNewImage", id), d.CannotRename("onNewImage", g.Node, drive.Storage()))
		}),
		d.Claimed(g.Owns), snapshotsQuery, belongingsQuery,
		refuse(len(snapshots) > 0, "delete them", "it has snapshots"),
		refuse(belongings.ACLs > 0, "grant them on its pool instead", "it has permissions of its own"),
		refuse(belongings.Firewall, "remove them", "it has firewall rules or options"),
		refuse(len(personsLines(d, belongings.RawLXC)) > 0, "remove them", "it has lxc.* lines that are not its image's, which the API cannot write"),
		input.HiddenData("onNewImage", g, " first"),
		step.Each(creationPrivileges, func(privilege string) *step.Outcome {
			return step.Wait(status.Forbidden, "pvectl doctor", "the token would lack %s to make %s again", privilege, g).If(!slices.Contains(belongings.Privileges, privilege))
		}),
		preflight.MayMakeRoot(&d.Context), lacksSecret)
}

func personsLines(d *diff.Diff, lines []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(d.Next.OCI.Lines(), line) })
}

var creationPrivileges = []string{"VM.Allocate", "VM.PowerMgmt", "VM.Config.Disk", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options"}

// baseVolume matches the id of a template's disk, and of a linked clone of one.
var baseVolume = regexp.MustCompile(`[:/]base-\d+-`)
