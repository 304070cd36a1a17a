package diff

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// A mount point that is added to a container takes the owner of the folder that it covers, by
// keepattrs. Proxmox would do that again at each start, to a volume that holds data by then,
// so keepattrs goes once the volume has been mounted.

const keepAttrs = guest.KeepAttrs

// takesOwner reports whether the write that makes a mount point is to have keepattrs, and what to say of that.
func (p *Diff) takesOwner(slot string, v spec.Volume) (takes bool, notes []string) {
	if _, named := v.Options[keepAttrs]; named || !p.Have.IsContainer() || v.Options["mp"] == "" || v.Options["ro"] == "1" {
		return false, nil
	}
	if p.Site.Release < 9 || (p.Site.Release == 9 && p.Site.Minor < 2) {
		return false, []string{fmt.Sprintf("before Proxmox VE 9.2 an added mount point belongs to root; if a service is to write to %s, run chown in the container, once", slot)}
	}
	if owner, mount := p.Next.OCI.Owner(), v.Options["mp"]; owner != "" && !p.isForNextImage(mount) {
		return true, []string{fmt.Sprintf("%s belongs to root unless the image has a folder there; for its program to write to it, %s", slot, p.Chown(owner, mount))}
	}
	return true, nil
}

// awaitsOwner reports whether a mount point is still to have the keepattrs that we gave it.
func (p *Diff) awaitsOwner(record mark.Volume, d cluster.Drive, want option.Value) bool {
	// It goes by the notes, whose write also says that keepattrs is ours to drop. The record may be ahead of them.
	written := cmp.Or(p.Have.Mark.Record(record.Name), &mark.Volume{})
	_, named := want[keepAttrs]
	return !named && p.Have.IsContainer() && record.Made && !written.Mounted && d.Value[keepAttrs] == "1"
}

// noteOwners is for a container whose previous root ran as another user. A health check seldom shows that it cannot write.
func (p *builder) noteOwners(previous *mark.OCI) {
	if change := p.OwnerChange(previous, p.Next.OCI); change != "" {
		p.notef("since its last rebuild %s; if it cannot write there, %s", change, p.Chown(p.Next.OCI.Owner(), p.OwnPaths()...))
	}
}

// isForNextImage reports whether a mount point was added for a volume that only the coming OCI image declares, and whose owner that has.
func (p *Diff) isForNextImage(mount string) bool {
	declares := func(oci *image.OCI) bool { return oci != nil && slices.Contains(oci.Volumes, path.Clean("/"+mount)) }
	running := p.Boot.Running(p.Have.Mark)
	return p.Boot.Follows && running != p.Boot.Best.Digest && declares(p.NextOCI()) && !declares(p.Images.OCI(running))
}

// onlyDropsKeepAttrs reports whether a running container would notice nothing of a mount point's next value.
func (p *Diff) onlyDropsKeepAttrs(slot string, next option.Value) bool {
	d := p.Have.InForce(slot)
	return p.Have.Running && d.Value[keepAttrs] == "1" && d.Option.Equal(d.Value.With(keepAttrs, ""), next)
}

// dropKeepAttrs leaves that pending, which is worth no restart: Proxmox applies it before the next start.
func (p *builder) dropKeepAttrs(d cluster.Drive, target option.Value) {
	if d.Option.Equal(d.Value, target) {
		p.incidental = append(p.incidental, d.Key)
		return
	}
	p.queue(nil, edit{rank: rankOptions, key: d.Key, unprotected: true,
		step: step.Set(p.Have, d.Key, d.Option.Format(target), "leave the owner of %s on %s as it is from now on", d.Key, p.Have)})
}
