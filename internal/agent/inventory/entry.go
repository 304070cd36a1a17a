package inventory

import (
	"errors"
	"io/fs"
	"time"
	"unicode/utf8"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// quietTime is how long a file that nobody has open must stay unchanged. It
// spans the chmod and touch that follow a copy, and the tick of a file's clock.
const quietTime = 200 * time.Millisecond

// entry is a file on its way from seen, through complete, to read and announced.
type entry struct {
	seen      folder.Stamp
	seenSince time.Time
	// inPieces says that the file grew after it had been closed, as under >>.
	inPieces           bool
	queued             bool   // complete, and waiting to be read
	stopRead           func() // set while it is being read
	record             *folder.Record
	checksumGeneration int // of the checksum files that it was announced with
	// knownAs is the digest with which an earlier run announced a file that has to be read again.
	knownAs image.Digest

	// Changed under the storage's lock.
	reading       *reading       // the latest; it may be of bytes that are gone
	announced     *bus.ImageFile // likewise; never nil unless pending
	signedLists   []signedList
	pending       bool
	listedPending bool // the last inventory listed it as pending, so another is due
}

// reading is what a file held while it had a stamp.
type reading struct {
	Stamp folder.Stamp `json:"stamp"`
	Info  image.Info   `json:"info"`
	// retryAt is set if another reading of the same bytes may tell more.
	retryAt time.Time
	// outdated marks a reading that was made under earlier checks. It is used until the file is read again.
	outdated bool
	// mayBeOCI marks an outdated reading that is not used: an OCI archive would pass for a template that declares no volume.
	mayBeOCI bool
}

func (e *entry) cancelRead() {
	e.queued = false
	if e.stopRead != nil {
		e.stopRead()
	}
}

// check moves one file to its next state. It returns fs.ErrNotExist if the file is gone.
func (s *storage) check(dir *folder.Folder, at place) error {
	stamp, isLink, err := dir.Stat(at.name)
	switch {
	case errors.Is(err, folder.ErrFolder):
		return fs.ErrNotExist
	case err != nil && (isLink || errors.Is(err, folder.ErrNotAFile)):
		s.refuse(at, image.Reject(image.ReasonUnreadable, "%v; put the file itself there", err))
		return nil
	case err != nil:
		return err
	case !utf8.ValidString(at.name):
		s.refuse(at, image.Reject(image.ReasonUnsupported, "the file's name is not UTF-8; rename it"))
		return nil
	}

	e := s.ensureEntry(at)
	if stamp != e.seen {
		// The file was overwritten in place. Deleting the agent's link now, and not once it is read, spares its source a second reading.
		if r := e.reading; r != nil && r.Stamp.Inode == stamp.Inode && !stamp.Relinked(r.Stamp) && isAgentLink(dir, at) && dir.Remove(at.name) == nil {
			return fs.ErrNotExist
		}
		s.noteChange(e, stamp)
	}
	if !e.pending && e.checksumGeneration == s.checksums[at.content].generation && e.reading.retryAt.IsZero() {
		return nil
	}
	if s.isRead(at, e) {
		if e.pending {
			e.record = dir.Record(at.name, stamp)
		}
		s.announceIfFinished(dir, at, e)
		return nil
	}
	if e.queued || e.stopRead != nil {
		return nil
	}
	if e.reading == nil || e.reading.Stamp != stamp || e.reading.retryAt.IsZero() {
		s.setPending(e)
	}
	if wait := s.timeToComplete(dir, at, e); wait > 0 {
		s.recheck(at, wait)
		return nil
	}
	e.queued = true
	s.queue = append(s.queue, at)
	return nil
}

func (s *storage) noteChange(e *entry, stamp folder.Stamp) {
	wasClosed := e.queued || e.stopRead != nil || e.reading != nil && e.reading.Stamp == e.seen
	grew := stamp.Inode == e.seen.Inode && stamp.Size > e.seen.Size
	e.inPieces = e.inPieces || wasClosed && grew && (e.pending || time.Since(time.Unix(0, e.seen.Changed)) < s.inv.Settle)
	if !e.pending {
		// Links to it have changed too, and raise no event of their own.
		s.nextScan = time.Now()
	}
	e.cancelRead()
	e.seen, e.seenSince = stamp, time.Now()
	s.setPending(e)
}

// isRead reports whether reading the file again would tell nothing new.
func (s *storage) isRead(at place, e *entry) bool {
	switch r := e.reading; {
	case r == nil || r.Stamp != e.seen:
		return false
	case !r.retryAt.IsZero():
		return time.Now().Before(r.retryAt)
	default:
		return r.Info.SHA512 != "" || !s.needsSHA512(at)
	}
}

func (s *storage) needsSHA512(at place) bool {
	return image.NeedsSHA512(at.name, s.checksums[at.content].covering(at.name))
}

// timeToComplete returns how long to wait before the file can count as complete.
func (s *storage) timeToComplete(dir *folder.Folder, at place, e *entry) time.Duration {
	unchanged := time.Since(e.seenSince)
	if unchanged < quietTime {
		return quietTime - unchanged
	}
	file, stamp, err := dir.OpenFile(at.name)
	if err != nil {
		return 0 // reading it will say what is wrong
	}
	defer file.Close()
	switch writers := folder.WritersOf(file); {
	case stamp != e.seen, writers == folder.WritersPresent:
		return quietTime // closing a file raises no event that fsnotify passes on
	case writers == folder.WritersUnknown:
		return s.inv.Settle - unchanged
	}
	return 0
}

// announceIfFinished announces a file that has been read, unless it looks like the first
// part of something and its writer may yet come back.
func (s *storage) announceIfFinished(dir *folder.Folder, at place, e *entry) {
	age := max(time.Since(e.seenSince), time.Since(time.Unix(0, e.seen.Changed)))
	if e.pending && looksUnfinished(e.reading.Info, e.inPieces) && age < s.inv.Settle {
		s.recheck(at, s.inv.Settle-age)
		return
	}
	digest := e.reading.Info.Digest
	if derivation, derived := folder.ParseDerivedName(at.name); derived && digest != "" && !derivation.Intact(digest) &&
		isAgentLink(dir, at) && dir.Remove(at.name) == nil {
		s.remove(at)
		return
	}
	e.inPieces, e.checksumGeneration = false, s.checksums[at.content].generation
	s.setSignedLists(at, e)
	s.announce(e, s.describe(at, e.reading, e.record))
	if e.reading.outdated {
		e.reading.retryAt = time.Now()
		s.recheck(at, 0)
	}
}

func looksUnfinished(info image.Info, inPieces bool) bool {
	if info.Rejection == nil {
		// Every other format says where it ends.
		const sector = 512
		return info.Format == image.FormatRaw && info.Compression == "" && (inPieces || info.Size%sector != 0)
	}
	switch info.Rejection.Reason {
	case image.ReasonEmpty, image.ReasonTruncated, image.ReasonInconsistent, image.ReasonBrokenArchive, image.ReasonNotAnImage:
		return true
	default:
		return false
	}
}

// isAgentLink reports whether a name is a hard link that the agent gave a file to make it
// importable. Deleting that loses nothing: the bytes stay, under their own name.
func isAgentLink(dir *folder.Folder, at place) bool {
	// A guest's config may name an ISO, which is why the agent links none.
	if _, derived := folder.ParseDerivedName(at.name); !derived || at.content == image.UseISO {
		return false
	}
	file, _, err := dir.OpenFile(at.name)
	if err != nil {
		return false
	}
	defer file.Close()
	return folder.HasOtherNames(file)
}

// refuse announces a name that cannot be read at all.
func (s *storage) refuse(at place, why *image.Rejection) {
	e := s.ensureEntry(at)
	e.cancelRead()
	e.seen = folder.Stamp{}
	s.announce(e, s.describe(at, &reading{Info: image.Info{Rejection: why}}, nil))
}
