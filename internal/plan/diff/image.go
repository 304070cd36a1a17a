package diff

import (
	"cmp"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/spec"
)

// compareImage says whether the boot disk is outdated. It only describes: the rollout takes the steps.
func (p *builder) compareImage() {
	unfollowed := p.State.Unfollowed
	p.State.Unfollowed = ""
	switch b, origin := p.Boot, p.Next.Boot; {
	case b.Slot == "":
	case origin == nil:
		if !p.AskedToRebuild() {
			p.notef("its boot disk is not on record as made from image %s, so it counts as data and stays until: %s", b.Name, p.Command("rebuild"))
		}
		if p.OptsIn() && !p.Have.IsTemplate() && p.Next.Operation == nil {
			p.State.Unfollowed = cmp.Or(unfollowed, b.Newest.Digest)
			p.hold(step.Wait(status.RebuildNeeded, p.Command("rebuild"), "image %s is now %s, and a boot disk that counts as data is not replaced unasked; a rebuild keeps it", b.Name, b.Newest.File).
				If(b.Newest.Digest != "" && b.Newest.Digest != p.State.Unfollowed && !p.AskedToRebuild()))
		}
	case p.WouldDowngrade(origin):
		p.Boot.Follows = false
		p.notef("it stays on %s, which is newer than any file that the agents report", origin.File)
	case b.Newest.Digest != "" && b.Newest.Digest != origin.Digest:
		effect := status.Rebuild
		if p.Want.OnNewImage == spec.Recreate || p.ForeseenDestroy() != "" {
			effect = status.Recreate
		}
		if p.Outdated = true; p.IsDue() {
			p.change(b.Slot, origin.File, b.Best.File, effect, "a new boot disk, "+digests(*origin, b.Best.Digest)+"; data volumes are kept")
		}
	}
}

// digests tells apart two files of one name.
func digests(from mark.Origin, to image.Digest) string {
	const digits = 12
	return cmp.Or(from.Digest.Prefix(digits), "unknown") + " to " + to.Prefix(digits)
}

// IsDue reports whether the guest is to get the newest image without being asked.
func (p *Diff) IsDue() bool {
	b := p.Boot
	return b.Slot != "" && p.Outdated && b.Follows && b.Best.Digest == b.Newest.Digest && !p.Have.IsTemplate()
}
