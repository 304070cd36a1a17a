package stored

import (
	"slices"
	"time"

	"pve-operator/internal/image"
)

// Image is what we remember of the files of an Image that has test or from.
type Image struct {
	// Verdicts and Promotions have the latest first.
	Verdicts   []Verdict   `json:"verdicts,omitempty"`
	Promotions []Promotion `json:"promotions,omitempty"`
	// Earned is how long all running guests of the Image Upstream have served each digest.
	Upstream string                         `json:"upstream,omitempty"`
	Earned   map[image.Digest]time.Duration `json:"earned,omitempty"`
}

// Verdict is what a test saw of a digest.
type Verdict struct {
	Digest image.Digest `json:"digest"`
	Passed bool         `json:"passed,omitempty"`
	// Seen is the failure, or what the pass rests on.
	Seen string    `json:"seen"`
	At   time.Time `json:"at"`
}

// Promotion is a file that an Image has taken. It has all that a guest needs to know of it.
type Promotion struct {
	Digest      image.Digest `json:"digest"`
	File        string       `json:"file"`
	Use         image.Use    `json:"use,omitempty"`
	VirtualSize int64        `json:"virtualSize,omitempty"`
	Why         string       `json:"why"`
	At          time.Time    `json:"at"`
}

// remembered is how many verdicts, and promotions, an Image keeps. It is as many as it lists files.
const remembered = 200

// VerdictOn returns the verdict on a digest, or nil. A retry sets a failure aside.
func (i Image) VerdictOn(digest image.Digest, retried time.Time) *Verdict {
	at := slices.IndexFunc(i.Verdicts, func(v Verdict) bool { return v.Digest == digest && (v.Passed || !retried.After(v.At)) })
	if at < 0 {
		return nil
	}
	return &i.Verdicts[at]
}

// Judged returns the record with a verdict in place of any other on its digest.
func (i Image) Judged(v Verdict) Image {
	i.Verdicts = prepend(v, i.Verdicts, func(old Verdict) bool { return old.Digest == v.Digest })
	return i
}

// Promoted returns the record with a file as its present one.
func (i Image) Promoted(p Promotion) Image {
	i.Promotions = prepend(p, i.Promotions, func(old Promotion) bool { return old.Digest == p.Digest })
	return i
}

// prepend returns a new list with an item in front, and without those that it replaces.
func prepend[T any](item T, others []T, replaced func(T) bool) []T {
	all := append([]T{item}, slices.DeleteFunc(slices.Clone(others), replaced)...)
	return all[:min(len(all), remembered)]
}
