package acceptance

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"pve-operator/internal/pve"
	"pve-operator/internal/pve/option"
)

// marker is text in a volume that tells it from every other, and from a blank
// one. It is empty for a volume that is out of reach.
type marker string

const (
	markerOpening = "<marker "
	markerLength  = len(markerOpening) + 26 + 1
	// markerMargin is how far before a volume's end its marker begins.
	markerMargin = 4096
)

func newMarker() marker { return marker(markerOpening + rand.Text() + ">") }

// location is where a volume is on this host, and how its bytes are laid out there.
type location struct{ Path, Format string }

// locate fails for a volume that does not exist, and reports false for one that
// is out of reach: on Ceph, say, or a logical volume that is not active.
func (s *scenario) locate(volume string) (location, bool) {
	s.Helper()
	var found location
	s.must(s.admin.get(s.ctx, s.admin.volumePath(volume), &found))
	if s.simulator != nil {
		path, err := s.simulator.VolumePath(s.node, volume)
		s.must(err)
		return location{path, "raw"}, true // Its files are raw, whatever their names.
	}
	if _, err := os.Stat(found.Path); err != nil {
		s.markersUnseen.Add(1)
		return location{}, false
	}
	return found, true
}

// mark writes a marker near the end of a VM's volume, where no firmware keeps anything.
func (s *scenario) mark(volume string) marker {
	s.Helper()
	at, inReach := s.locate(volume)
	if !inReach {
		return ""
	}
	file, err := os.OpenFile(at.Path, os.O_WRONLY|os.O_SYNC, 0)
	s.must(err)
	defer file.Close()
	end, err := file.Seek(0, io.SeekEnd)
	s.must(err)
	if at.Format == "qcow2" {
		end = s.endOfClusters(at.Path)
	}
	m := newMarker()
	_, err = file.WriteAt([]byte(m), end-markerMargin)
	s.must(err)
	s.holds(volume, m)
	return m
}

// mark gives the volume in a slot a marker. A real container writes its own,
// which also shows that it has the volume mounted.
func (g *guest) mark(slot string) marker {
	s := g.s
	s.Helper()
	volume := g.volume(slot)
	if g.address.Type == option.VM || s.simulator != nil {
		return s.mark(volume)
	}
	var m marker
	if at, inReach := s.locate(volume); inReach {
		s.eventually(g.ref()+" has written to "+slot, func() bool {
			m = s.markerAt(at)
			return m != ""
		})
	}
	return m
}

// markerAt searches a volume's bytes, and so needs to know nothing of file systems.
func (s *scenario) markerAt(at location) marker {
	s.Helper()
	path := at.Path
	if at.Format == "qcow2" {
		path = s.rawCopy(path)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		inMount, _ := os.ReadFile(filepath.Join(path, "marker"))
		inRoot, _ := os.ReadFile(filepath.Join(path, "etc", "motd"))
		return marker(append(inMount, inRoot...))
	}
	file, err := os.Open(path)
	s.must(err)
	defer file.Close()
	// No marker lies across two blocks.
	for block, offset := make([]byte, 64*option.KiB), int64(0); ; offset += int64(len(block)) {
		if data, err := file.Seek(offset, unix.SEEK_DATA); err == nil {
			offset = data - data%int64(len(block))
		}
		n, err := file.ReadAt(block, offset)
		for rest := block[:n]; ; rest = rest[1:] {
			start := bytes.Index(rest, []byte(markerOpening))
			if start < 0 {
				break
			}
			// A container's init holds the opening too, in its code.
			if rest = rest[start:]; len(rest) >= markerLength && rest[markerLength-1] == '>' {
				return marker(rest[:markerLength])
			}
		}
		if err != nil {
			return ""
		}
	}
}

// holds checks that a volume exists and, if it is in reach, that it has the marker.
func (s *scenario) holds(volume string, want marker) {
	s.Helper()
	if at, inReach := s.locate(volume); inReach && want != "" {
		s.markersSeen.Add(1)
		expect(s, "the marker in "+volume, s.markerAt(at), want)
	}
}

func (g *guest) holds(slot string, want marker) {
	g.s.Helper()
	g.s.holds(g.volume(slot), want)
}

// freed checks that a volume is gone.
func (s *scenario) freed(volume string) {
	s.Helper()
	if s.isStored(volume) {
		s.Fatalf("%s is still there", volume)
	}
}

func (s *scenario) isStored(volume string) bool {
	s.Helper()
	owner, _ := option.OwnerOf(volume)
	volumes, err := s.admin.Volumes(s.ctx, s.node, option.StorageOf(volume), owner)
	s.must(err)
	return slices.ContainsFunc(volumes, func(v pve.Volume) bool { return v.ID == volume })
}
