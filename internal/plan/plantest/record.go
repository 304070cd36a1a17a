package plantest

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// Record returns an input that works as live does, and one that fills with each
// answer that the planner gets from it.
func Record(live input.Input) (input.Input, *Input) {
	saved := &Input{
		Now: live.Now, Site: live.Site, Ref: live.Ref, Documents: documentsOf(live.Set), Paused: live.Paused,
		Intent: live.Intent, Stored: live.Stored, Answers: live.Answers, Attempts: maps.Clone(live.Attempts), Held: live.Held, Drained: live.Drained,
	}
	in := live
	in.Cluster, in.Images = clusterRecorder{live.Cluster, &saved.Cluster}, imageRecorder{live.Images, &saved.Images}
	in.Leaving = func(ref spec.Ref) bool { return keep(&saved.Leaving, ref.String(), live.Leaving(ref)) }
	in.Recall = func(ref spec.Ref) stored.GuestState { return keep(&saved.Others, ref.String(), live.Recall(ref)) }
	in.Peer = func(ref spec.Ref) input.Peer { return keep(&saved.Peers, ref.String(), live.Peer(ref)) }
	in.Secret = func(name string) (string, error) {
		text, err := live.Secret(name)
		keep(&saved.SecretErrors, name, textOf(err))
		return keep(&saved.Secrets, name, text), err
	}
	in.SecretHash = func(name string) (string, error) {
		hash, err := live.SecretHash(name)
		return keep(&saved.SecretHashes, name, hash), err
	}
	return in, saved
}

// keep puts a value in a map, unless it is the zero value that a map gives anyway.
func keep[K comparable, V any](m *map[K]V, key K, value V) V {
	if !reflect.ValueOf(value).IsZero() {
		put(m, key, value)
	}
	return value
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func documentsOf(set *spec.Set) (texts []json.RawMessage) {
	for _, d := range set.Documents {
		texts = append(texts, d.JSON())
	}
	slices.SortFunc(texts, func(a, b json.RawMessage) int { return bytes.Compare(a, b) })
	return texts
}

type clusterRecorder struct {
	live  input.Cluster
	saved *Cluster
}

func (r clusterRecorder) keep(guests ...*cluster.Guest) []*cluster.Guest {
	for _, g := range guests {
		if g != nil {
			plain := *g
			plain.Foreign = nil
			put(&r.saved.Guests, g.VMID, &plain)
			keep(&r.saved.Foreign, g.VMID, textOf(g.Foreign))
		}
	}
	return guests
}

func (r clusterRecorder) Guest(vmid int) *cluster.Guest        { return r.keep(r.live.Guest(vmid))[0] }
func (r clusterRecorder) Marked(ref spec.Ref) []*cluster.Guest { return r.keep(r.live.Marked(ref)...) }
func (r clusterRecorder) Named(name string) []*cluster.Guest   { return r.keep(r.live.Named(name)...) }
func (r clusterRecorder) Users(id string) []*cluster.Guest     { return r.keep(r.live.Users(id)...) }
func (r clusterRecorder) Taken(vmid int) bool                  { return keep(&r.saved.InUse, vmid, r.live.Taken(vmid)) }

func (r clusterRecorder) Online(node string) bool {
	r.Node(node)
	return r.saved.Nodes[node]
}

func (r clusterRecorder) Node(name string) (cluster.Node, bool) {
	node, has := r.live.Node(name)
	if has {
		put(&r.saved.Nodes, name, r.live.Online(name))
	}
	return keep(&r.saved.Sizes, name, node), has
}

func (r clusterRecorder) Hiding(ref spec.Ref) string {
	return keep(&r.saved.Hidden, ref.String(), r.live.Hiding(ref))
}

func (r clusterRecorder) Storage(node, name string) (cluster.Storage, bool) {
	storage, known := r.live.Storage(node, name)
	return keep(&r.saved.Storages, key(node, name), storage), known
}

func (r clusterRecorder) Replication(vmid int) []cluster.ReplicationJob {
	return keep(&r.saved.Jobs, vmid, r.live.Replication(vmid))
}

type imageRecorder struct {
	live  input.Images
	saved *Images
}

func (r imageRecorder) Choose(name string) supply.Choice {
	return keep(&r.saved.Choices, name, r.live.Choose(name))
}

func (r imageRecorder) Locate(need supply.Need) supply.Delivery {
	return keep(&r.saved.Deliveries, needKey(need), r.live.Locate(need))
}

func (r imageRecorder) Identify(node, volume string) (image.Digest, bool) {
	digest, known := r.live.Identify(node, volume)
	return keep(&r.saved.Digests, key(node, volume), digest), known
}

func (r imageRecorder) OCI(digest image.Digest) *image.OCI {
	return keep(&r.saved.OCIs, string(digest), r.live.OCI(digest))
}

func (r imageRecorder) Intent(name string) stored.Intent {
	return keep(&r.saved.Intents, name, r.live.Intent(name))
}

func (r imageRecorder) HaltedBy(name string, digest image.Digest) string {
	return keep(&r.saved.Halts, key(name, string(digest)), r.live.HaltedBy(name, digest))
}

func (r imageRecorder) SnippetPlace(node string) (string, []string, error) {
	storage, nodes, err := r.live.SnippetPlace(node)
	keep(&r.saved.Snippets, node, SnippetPlace{storage, nodes, textOf(err)})
	return storage, nodes, err
}
