package inventory

import (
	"cmp"
	"time"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// describe joins what a file's bytes, name, record and checksums say of it.
func (s *storage) describe(at place, r *reading, record *folder.Record) bus.ImageFile {
	info := r.Info
	file := bus.ImageFile{
		Volume: folder.Volume(s.config.ID, at.content, at.name), Storage: s.config.ID, Content: at.content, Name: at.name,
		Size: r.Stamp.Size, Modified: time.Unix(0, r.Stamp.Modified).UTC(), Stamp: r.Stamp.Token(),
		Digest: info.Digest, Format: info.Format, Compression: info.Compression, VirtualSize: info.VirtualSize, OCI: info.OCI,
		Checksum: image.Verify(at.name, info, s.checksums[at.content].covering(at.name)), Rejection: info.Rejection,
		Note: cmp.Or(info.Note, info.Misnamed(at.name)),
	}
	_, file.Signatures = s.checksums[at.content].signedLists(at.name, info)
	derivation, derived := folder.ParseDerivedName(at.name)
	switch {
	case derived && derivation.Intact(info.Digest):
		file.Made = &bus.Provenance{By: bus.MadeByPrepare, From: derivation.From}
	case derived && file.Rejection == nil:
		file.Rejection = image.Reject(image.ReasonInconsistent, "an agent made this file, and it has been changed since; delete it, or give it a name of your own")
	case !derived && record != nil && record.Digest == info.Digest:
		file.Name, file.Made = folder.Untagged(at.name), &bus.Provenance{By: record.By}
		if record.Verified {
			file.Checksum = image.Verification{State: image.Verified, Source: "the checksum of its source"}
		}
	}
	if file.Rejection == nil && info.UsableAs(at.content, at.name) {
		file.ReadyFor = at.content
	}
	return file
}
