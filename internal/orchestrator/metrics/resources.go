package metrics

import (
	"strconv"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

// shownDigits of a digest tell it from any other that one cluster will see.
const shownDigits = len("sha256:") + 12

var (
	countedKinds = []spec.Kind{spec.KindVM, spec.KindContainer, spec.KindDisk, spec.KindImage}
	phases       = []status.Phase{status.Ready, status.Working, status.Waiting, status.Failed}
)

// totals shows every kind and reason, zeros too, so that a sum is never empty.
func (out sink) totals(all []api.Resource) {
	type class struct {
		kind   spec.Kind
		reason status.Reason
	}
	classes, paused, down := map[class]int{}, map[spec.Kind]int{}, map[status.Phase]int{}
	now, longest := time.Now(), time.Duration(0)
	for i := range all {
		kind, s := all[i].Kind, &all[i].Status
		classes[class{kind, s.Reason}]++
		if s.Paused {
			paused[kind]++
		}
		if s.Down {
			down[s.Phase]++
		}
		if s.Phase == status.Working && s.Step != nil && !s.Step.Since.IsZero() {
			longest = max(longest, now.Sub(s.Step.Since))
		}
	}
	for _, kind := range countedKinds {
		out.count(resourcesPaused, paused[kind], kind.Word())
		for _, entry := range status.Table() {
			if entry.Phase != status.Gone {
				out.count(resources, classes[class{kind, entry.Reason}], kind.Word(), string(entry.Phase), string(entry.Reason))
			}
		}
	}
	for _, phase := range phases {
		out.count(guestsDown, down[phase], string(phase))
	}
	out.gauge(longestStep, longest.Seconds())
}

func (out sink) images(all []api.Resource) {
	outdated, rollouts := map[string]int{}, progressOf(all, time.Now())
	for i := range all {
		if s := &all[i].Status; s.Outdated {
			outdated[s.Image]++
		}
	}
	for i := range all {
		if all[i].Kind != spec.KindImage {
			continue
		}
		name, s := all[i].Name, &all[i].Status
		var rollout api.Rollout
		if s.Rollout != nil {
			rollout = *s.Rollout
		}
		out.gauge(imageInfo, 1, name, s.File, short(s.Digest))
		out.count(imageGuests, rollout.Guests, name)
		out.count(imageUpToDate, rollout.UpToDate, name)
		out.count(imageBehind, rollout.Behind, name)
		out.count(imageOutdated, outdated[name], name)
		out.count(imageDue, rollouts[name].due, name)
		out.count(imageStuck, rollouts[name].stuck, name)
		out.flag(imageHalted, s.Reason == status.RolledBack || s.Reason == status.RolloutHalted, name)
		out.count(imageRejected, rejected(s.Detail), name)
		out.newestFile(name, s)
		out.promotion(name, s.Detail)
	}
}

func rejected(detail *api.ImageDetail) (files int) {
	if detail == nil {
		return 0
	}
	for _, candidate := range detail.Candidates {
		if candidate.Rejected || candidate.FailsChecksum {
			files++
		}
	}
	return files
}

func (out sink) volumes(all []api.Resource, loose []api.DetachedVolume) {
	var attached, free, previous, detached space
	for i := range all {
		switch s := &all[i].Status; {
		case s.Previous != nil:
			previous.add(s.Previous.SizeBytes)
		case all[i].Kind == spec.KindDisk && s.UsedBy != "":
			attached.add(s.SizeBytes)
		case all[i].Kind == spec.KindDisk && s.Volume != "":
			free.add(s.SizeBytes)
		}
	}
	for _, volume := range loose {
		detached.add(volume.SizeBytes)
	}
	out.gauge(disks, attached.volumes, "attached")
	out.gauge(diskBytes, attached.bytes, "attached")
	out.gauge(disks, free.volumes, "free")
	out.gauge(diskBytes, free.bytes, "free")
	out.gauge(previousDisks, previous.volumes)
	out.gauge(previousBytes, previous.bytes)
	out.gauge(detachedVolumes, detached.volumes)
	out.gauge(detachedBytes, detached.bytes)
}

type space struct{ volumes, bytes float64 }

func (s *space) add(bytes int64) {
	s.volumes++
	s.bytes += float64(bytes)
}

// each shows single resources. A guest that is well costs at most two series.
func (out sink) each(all []api.Resource, perGuest bool) {
	for i := range all {
		r, s := &all[i], &all[i].Status
		if !perGuest && r.Kind != spec.KindImage && r.Kind != spec.KindNotifier {
			continue
		}
		kind := r.Kind.Word()
		if s.Phase != status.Ready {
			out.timestamp(unreadySince, s.Since, kind, r.Name, string(s.Phase), string(s.Reason))
		}
		if !r.Kind.IsGuest() || s.VMID == 0 {
			continue
		}
		out.gauge(guestInfo, 1, kind, r.Name, strconv.Itoa(s.VMID), s.Node, s.Image, s.File, short(s.Digest))
		if s.Image != "" {
			out.flag(guestOutdated, s.Outdated, kind, r.Name, s.Image)
		}
		if s.Down {
			out.gauge(guestDown, 1, kind, r.Name)
		}
	}
}

func short(digest image.Digest) string {
	return string(digest[:min(len(digest), shownDigits)])
}
