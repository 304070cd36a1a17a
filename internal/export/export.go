// Package export turns guests as Proxmox has them into documents that, applied
// back, change nothing. It does no I/O.
package export

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Cluster is what lies around the guests that are exported.
type Cluster struct {
	// Names holds every guest's name in Proxmox, by vmid, so that a guest gets
	// the same unique name whichever others are exported with it.
	Names map[int]string
	// Stored holds the documents that have been applied.
	Stored map[spec.Ref]*spec.Document
	// RawLXC holds each container's lxc.* lines, by vmid.
	RawLXC map[int][]string
}

// Documents returns a document for each guest, by vmid, and notes on what the
// documents leave out. They hold no password, and no power state, which would
// undo the next start or shutdown by hand.
func Documents(guests []*cluster.Guest, cluster Cluster) (documents []*spec.Document, notes []string) {
	subjects := make([]*subject, len(guests))
	for i, guest := range guests {
		subjects[i] = &subject{Guest: guest}
	}
	slices.SortFunc(subjects, func(a, b *subject) int { return cmp.Compare(a.VMID, b.VMID) })
	subjects = slices.CompactFunc(subjects, func(a, b *subject) bool { return a.VMID == b.VMID })

	names := uniqueNames(subjects, cluster)
	for _, s := range subjects {
		if document := s.document(spec.Ref{Kind: s.kind(), Name: names[s.VMID]}, cluster); document != nil {
			documents = append(documents, document)
		}
		notes = append(notes, s.remarks...)
	}
	return documents, notes
}

// subject is one guest on its way to becoming a document.
type subject struct {
	*cluster.Guest
	remarks []string
}

func (s *subject) kind() spec.Kind {
	if s.Type == option.Container {
		return spec.KindContainer
	}
	return spec.KindVM
}

func (s *subject) notef(format string, args ...any) {
	s.remarks = append(s.remarks, fmt.Sprintf("%s %d: ", s.kind().Word(), s.VMID)+fmt.Sprintf(format, args...))
}

// document returns nil for a guest that no document can describe.
func (s *subject) document(ref spec.Ref, cluster Cluster) *spec.Document {
	if s.Foreign != nil {
		s.notef("the pve-operator block in its notes is left out, since %v", s.Foreign)
	}
	if s.Mark != nil && s.Mark.Role != mark.RoleGuest {
		s.notef("left out: it only holds volumes for %s", s.Mark.Ref())
		return nil
	}
	if lines := cluster.RawLXC[s.VMID]; len(lines) > 0 {
		var keys []string // A value may be a secret, as in lxc.environment.
		for _, line := range lines {
			if key, _, _ := strings.Cut(line, ":"); !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
		s.notef("its raw lines (%s) are left out, and stay as they are: the API cannot write them, so a container that is made anew from this document lacks them", strings.Join(keys, ", "))
	}
	if stored := cluster.Stored[ref]; s.Mark != nil && stored.IsReplica() {
		s.notef("it is a replica of %s, whose document pvectl dump shows; this is the guest as Proxmox has it", stored.Guest.Fleet())
	} else if s.Mark != nil && stored != nil && stored.Guest != nil {
		s.notef("it is managed, so this is its stored document")
		document := stored.Brief()
		document.Guest.VMID = s.VMID
		return document
	}
	guest := &spec.Guest{Ref: ref, Node: s.Node, VMID: s.VMID, Pool: s.Pool}
	if s.HA != nil {
		guest.HA = &spec.HA{State: s.HA.State, Group: s.HA.Group}
	}
	s.addConfig(guest)
	if pending := slices.AppendSeq(slices.Clone(s.Deleted), maps.Keys(s.Pending)); len(pending) > 0 {
		slices.Sort(pending)
		s.notef("changes to %s are pending, and are not exported; restart it or revert them before adopting it", strings.Join(pending, ", "))
	}
	if lock := s.Config["lock"]; lock != "" {
		s.notef("it is locked (%s), and can be adopted once the lock is gone", lock)
	}
	return s.accepted(&spec.Document{Ref: ref, Guest: guest})
}

// accepted returns the document as the parser reads it. Proxmox keeps configs
// that it would no longer take, so whatever the parser refuses is taken out of the
// document, and an apply then leaves it alone.
func (s *subject) accepted(document *spec.Document) *spec.Document {
	for {
		parsed, problems := spec.Parse(spec.Source{Text: string(document.JSON())})
		if len(problems) == 0 {
			problems = misread(document.Guest, parsed[0].Guest)
		}
		if len(problems) == 0 {
			return parsed[0]
		}
		field, removed := remove(document.Guest, problems[0].Field)
		if !removed {
			s.notef("left out: %s", problems[0])
			return nil
		}
		s.leftOut(field, problems[0].Message)
	}
}

// misread finds a drive that the parser takes for another sort, as it takes any ISO for a CD-ROM.
func misread(meant, parsed *spec.Guest) spec.Problems {
	for _, slot := range option.Keys(meant.Volumes) {
		if v := meant.Volumes[slot]; parsed.Volumes[slot].Source != v.Source {
			return spec.Problems{{Field: "config." + slot, Message: "no document can attach " + v.ID + " as a disk"}}
		}
	}
	return nil
}

func (s *subject) leftOut(field, why string) {
	s.notef("%s is left out, and stays as it is: %s", field, why)
}

// remove takes out the option or field that holds a path such as config.mp0.quota.
func remove(g *spec.Guest, path string) (field string, removed bool) {
	field, rest, _ := strings.Cut(path, ".")
	switch field {
	case "ha":
		removed, g.HA = g.HA != nil, nil
	case "pool":
		removed, g.Pool = g.Pool != "", ""
	case "config", "extra":
		field, _, _ = strings.Cut(strings.TrimPrefix(rest, "extra."), ".")
		before := len(g.Settings) + len(g.Volumes) + len(g.Extra)
		delete(g.Settings, field)
		delete(g.Volumes, field)
		delete(g.Extra, field)
		removed = len(g.Settings)+len(g.Volumes)+len(g.Extra) < before
	}
	return field, removed
}
