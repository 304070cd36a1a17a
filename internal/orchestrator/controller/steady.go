package controller

import (
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/stored"
)

// steady returns an input for one plan, which gives the same answer each time it is asked. The observer's
// lock holds only the cluster still; other guests and the catalog move on while a plan is made.
func steady(in input.Input) input.Input {
	in.Leaving, in.Recall, in.Peer = remembering(in.Leaving), remembering(in.Recall), remembering(in.Peer)
	in.Images = &steadyImages{live: in.Images}
	return in
}

func remembering[K comparable, V any](ask func(K) V) func(K) V {
	var known memo[K, V]
	return func(key K) V { return known.get(key, ask) }
}

// memo keeps the first answer for each key.
type memo[K comparable, V any] map[K]V

func (m *memo[K, V]) get(key K, ask func(K) V) V {
	value, known := (*m)[key]
	if !known {
		if *m == nil {
			*m = memo[K, V]{}
		}
		value = ask(key)
		(*m)[key] = value
	}
	return value
}

// steadyImages embeds nothing, so that a new method of input.Images cannot pass it by.
type steadyImages struct {
	live       input.Images
	choices    memo[string, supply.Choice]
	deliveries memo[supply.Need, supply.Delivery]
	identities memo[nodeVolume, identity]
	archives   memo[image.Digest, *image.OCI]
	intents    memo[string, stored.Intent]
	halts      memo[imageFile, string]
	places     memo[string, snippetPlace]
}

type nodeVolume struct{ node, volume string }

type identity struct {
	digest image.Digest
	known  bool
}

type imageFile struct {
	name   string
	digest image.Digest
}

type snippetPlace struct {
	storage string
	nodes   []string
	err     error
}

func (s *steadyImages) Choose(name string) supply.Choice { return s.choices.get(name, s.live.Choose) }

func (s *steadyImages) Locate(need supply.Need) supply.Delivery {
	return s.deliveries.get(need, s.live.Locate)
}

func (s *steadyImages) Identify(node, volume string) (image.Digest, bool) {
	found := s.identities.get(nodeVolume{node, volume}, func(nodeVolume) (found identity) {
		found.digest, found.known = s.live.Identify(node, volume)
		return found
	})
	return found.digest, found.known
}

func (s *steadyImages) OCI(digest image.Digest) *image.OCI { return s.archives.get(digest, s.live.OCI) }

func (s *steadyImages) Intent(name string) stored.Intent { return s.intents.get(name, s.live.Intent) }

func (s *steadyImages) HaltedBy(name string, digest image.Digest) string {
	return s.halts.get(imageFile{name, digest}, func(imageFile) string { return s.live.HaltedBy(name, digest) })
}

func (s *steadyImages) SnippetPlace(node string) (string, []string, error) {
	place := s.places.get(node, func(string) (place snippetPlace) {
		place.storage, place.nodes, place.err = s.live.SnippetPlace(node)
		return place
	})
	return place.storage, place.nodes, place.err
}
