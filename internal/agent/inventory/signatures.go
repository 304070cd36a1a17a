package inventory

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/signature"
)

// signedList names a checksum file and its detached signature, which is "" for an inline one.
type signedList struct{ list, detached string }

// signedLists returns the lists that have a file's checksum and some signature, by whatever
// key, and a mark that changes with them.
func (c *checksums) signedLists(name string, info image.Info) (found []signedList, mark string) {
	var sums []byte
	for _, list := range c.covering(name) {
		before := len(found)
		if !hasChecksumOf(list, name, info) {
			continue
		}
		if c.files[list.Name].signedInline {
			found = append(found, signedList{list: list.Name})
		}
		for _, suffix := range signature.Suffixes {
			if detached := c.files[list.Name+suffix]; detached.isSignature {
				found, sums = append(found, signedList{list.Name, list.Name + suffix}), append(sums, detached.sum[:]...)
			}
		}
		if len(found) > before {
			sums = fmt.Append(sums, list.Name, c.files[list.Name].sum)
		}
	}
	if found == nil {
		return nil, ""
	}
	return found, fmt.Sprintf("%.16x", sha256.Sum256(sums))
}

func (s *storage) setSignedLists(at place, e *entry) {
	found, _ := s.checksums[at.content].signedLists(at.name, e.reading.Info)
	s.mu.Lock()
	defer s.mu.Unlock()
	e.signedLists = found
}

func hasChecksumOf(list image.ChecksumFile, name string, info image.Info) bool {
	return slices.ContainsFunc(list.For(name), func(entry image.ChecksumEntry) bool { return entry.Matches(info) })
}

// CheckSignature says whether one of the keys has signed a list that has an announced file's checksum.
func (inv *Inventory) CheckSignature(request bus.SignatureRequest) (verdict bus.SignatureVerdict, err error) {
	keys, err := signature.ParseKeys([]byte(request.Keys))
	if err != nil {
		return verdict, bus.AgentInvalid.Errorf("the Image's key: %v", err)
	}
	files := inv.Find(func(f *bus.ImageFile) bool { return f.Volume == request.Volume && f.Digest == request.Digest })
	if len(files) == 0 {
		return verdict, bus.AgentConflict.Errorf("%s has changed since it was announced; ask again once it has been read", request.Volume)
	}
	file := files[0]
	dir, err := folder.OpenMounted(file.Storage, file.Content)
	if err != nil {
		return verdict, err
	}
	defer dir.Close()
	for _, pair := range file.signedLists {
		var detached []byte
		text, err := readChecksums(dir, pair.list)
		if err == nil && pair.detached != "" {
			detached, err = readChecksums(dir, pair.detached)
		}
		if err != nil {
			return verdict, err
		}
		signed, by, fault := keys.Verify(text, detached)
		if fault == nil && hasChecksumOf(image.ParseChecksumFile(pair.list, signed), file.Name, file.Info) {
			return bus.SignatureVerdict{Signer: &by}, nil
		}
		if fault == nil {
			fault = &image.SignatureFault{Cause: "the file's checksum is not in the part that is signed", Next: "get the file and its list from the publisher again"}
		}
		verdict = bus.SignatureVerdict{List: pair.list, Fault: fault}
	}
	return verdict, nil
}
