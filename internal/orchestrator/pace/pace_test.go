package pace_test

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"pve-operator/internal/orchestrator/pace"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/spec"
)

const guests = 8

func guest(i int) spec.Ref { return spec.Ref{Kind: spec.KindVM, Name: strconv.Itoa(i)} }

func count[V any](all map[spec.Ref]V, match func(V) bool) int {
	return len(slices.DeleteFunc(slices.Collect(maps.Values(all)), func(v V) bool { return !match(v) }))
}

func TestSlotsKeepToTheirLimitsAndLeaveNoRoomUnused(t *testing.T) {
	const perNode, perStorage = 3, 2
	places := []pace.Place{
		{Node: "a"}, {Node: "a", Storage: "local", StorageNode: "a"}, {Node: "a", Storage: "shared"},
		{Node: "b", Storage: "local", StorageNode: "b"}, {Node: "b", Storage: "shared"},
	}
	rapid.Check(t, func(t *rapid.T) {
		held, waiting := map[spec.Ref]pace.Place{}, map[spec.Ref]pace.Place{}
		slots := pace.NewSlots(perNode, perStorage, func(ref spec.Ref) {
			held[ref] = waiting[ref]
			delete(waiting, ref)
		})
		// room is negative past a limit.
		room := func(at pace.Place) int {
			room := perNode - count(held, func(p pace.Place) bool { return p.Node == at.Node })
			if at.Storage == "" {
				return room
			}
			return min(room, perStorage-count(held, func(p pace.Place) bool { return p.Storage == at.Storage && p.StorageNode == at.StorageNode }))
		}
		for range 60 {
			ref := guest(rapid.IntRange(1, guests).Draw(t, "guest"))
			delete(held, ref)
			delete(waiting, ref)
			if rapid.IntRange(0, 2).Draw(t, "move") == 0 {
				slots.Release(ref)
			} else if place := rapid.SampledFrom(places).Draw(t, "place"); slots.Take(ref, place) {
				held[ref] = place
			} else {
				waiting[ref] = place
			}
			if count(held, func(p pace.Place) bool { return room(p) < 0 }) > 0 || count(waiting, func(p pace.Place) bool { return room(p) > 0 }) > 0 || slots.Waiting() != len(waiting) {
				t.Fatalf("held %v, waiting %v", held, waiting)
			}
		}
	})
}

func TestTurnsKeepToImageAndGroupAndServeEveryGuest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 3).Draw(t, "maxUnavailable")
		var woken []spec.Ref
		permits := pace.NewPermits(func(ref spec.Ref) { woken = append(woken, ref) })
		defer permits.Close()
		rollout := &spec.Image{Rollout: spec.Rollout{MaxUnavailable: limit}}
		permits.SetImages(map[string]*spec.Image{"a": rollout, "b": rollout})
		left := map[spec.Ref]step.Permit{}
		for i := range guests {
			left[guest(i)] = step.Permit{
				Image: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "image"), Group: rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "group"),
			}
			woken = append(woken, guest(i))
		}

		// A guest acts only when it is woken, or has just been given a turn.
		for len(woken) > 0 {
			i := rapid.IntRange(0, len(woken)-1).Draw(t, "next")
			ref := woken[i]
			woken = slices.Delete(woken, i, i+1)
			if permits.Held(ref) == step.Disrupt {
				delete(left, ref)
				permits.Rest(ref, step.Permit{}, step.Permit{})
			} else {
				turn := left[ref]
				if turn.Level = permits.Held(ref) + 1; permits.Take(ref, turn) == nil {
					woken = append(woken, ref)
				}
			}
			down := maps.Clone(left)
			maps.DeleteFunc(down, func(ref spec.Ref, _ step.Permit) bool { return permits.Held(ref) != step.Disrupt })
			for _, one := range down {
				ofImage := count(down, func(other step.Permit) bool { return other.Image == one.Image })
				ofGroup := count(down, func(other step.Permit) bool { return other.Group == one.Group })
				if ofImage > limit || (one.Group != "" && ofGroup > 1) {
					t.Fatalf("down together: %v", down)
				}
			}
		}
		if len(left) > 0 {
			t.Fatalf("never woken: %v", left)
		}
	})
}
