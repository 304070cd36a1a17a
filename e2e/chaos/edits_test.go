package chaos

import (
	"maps"
	"slices"

	"pve-operator/internal/spec"
)

// field is a place in the documents that changes during a run.
type field struct {
	kinds []spec.Kind
	path  string
	// values follow each other in a circle. A document begins with the first.
	values []string
	// once is for what cannot be taken back. Such a field changes after the faults.
	once bool
}

var (
	vms        = []spec.Kind{spec.KindVM}
	containers = []spec.Kind{spec.KindContainer}
	anyGuest   = slices.Concat(vms, containers)

	tags         = field{kinds: anyGuest, path: "config.tags", values: []string{"red", "green", "blue"}}
	keepPrevious = field{kinds: anyGuest, path: "keepPrevious", values: []string{"20h", "22h"}}
)

var fields = []field{
	tags,
	keepPrevious,
	{kinds: anyGuest, path: "config.cores", values: []string{"2", "3"}},
	{kinds: vms, path: "config.scsi1.mbps_rd", values: []string{"100", "200"}},
	{kinds: containers, path: "config.mp0.mountoptions", values: []string{"noatime", "nosuid"}},
	{kinds: vms, path: "config.scsi1.size", values: []string{"1G", "2G"}, once: true},
	{kinds: vms, path: "config.scsi1.name", values: []string{"", "rows"}, once: true},
	{kinds: containers, path: "config.mp0.size", values: []string{"1G", "2G"}, once: true},
	{kinds: anyGuest, path: "onNewImage", values: []string{"replace", "recreate"}},
	{kinds: anyGuest, path: "shutdown.timeout", values: []string{"2m", "4m"}},
	{kinds: anyGuest, path: "group", values: []string{"", "east", "west"}},
	{kinds: []spec.Kind{spec.KindImage}, path: "rollout.maxUnavailable", values: []string{"6", "8"}},
	{kinds: []spec.Kind{spec.KindImage}, path: "keep", values: []string{"100", "200"}},
	{kinds: []spec.Kind{spec.KindProfile}, path: "config.startup.order", values: []string{"5", "6", "7"}},
	{kinds: []spec.Kind{spec.KindProfile}, path: "health.timeout", values: []string{"5s", "6s"}},
}

var (
	osImage = spec.Ref{Kind: spec.KindImage, Name: "os"}
	profile = spec.Ref{Kind: spec.KindProfile, Name: "base"}
)

// place is one field of one document.
type place struct {
	spec.Ref
	path string
}

// edition holds the values of the documents' fields at one time.
type edition map[place]string

// turned returns a copy in which a field of some documents has its next value.
func (e edition) turned(f field, refs ...spec.Ref) edition {
	next := maps.Clone(e)
	for _, ref := range refs {
		at := place{ref, f.path}
		next[at] = f.values[(slices.Index(f.values, e[at])+1)%len(f.values)]
	}
	return next
}

// owners returns the documents that have a field.
func (s *site) owners(f field) []spec.Ref {
	refs := []spec.Ref{osImage, profile}
	for _, m := range s.fleet {
		refs = append(refs, m.Ref)
	}
	return slices.DeleteFunc(refs, func(ref spec.Ref) bool { return !slices.Contains(f.kinds, ref.Kind) })
}

func (s *site) firstEdition() edition {
	e := edition{}
	for _, f := range fields {
		for _, ref := range s.owners(f) {
			e[place{ref, f.path}] = f.values[0]
		}
	}
	for i, m := range s.fleet {
		if i%5 == 2 || i%5 == 4 {
			e[place{m.Ref, "onNewImage"}] = string(spec.Recreate)
		}
	}
	return e
}

func (s *site) editAnyField() {
	lasting := slices.DeleteFunc(slices.Clone(fields), func(f field) bool { return f.once })
	f := lasting[s.random.IntN(len(lasting))]
	owners := s.owners(f)
	s.written = s.written.turned(f, owners[s.random.IntN(len(owners))])
}
