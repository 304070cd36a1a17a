package image

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Version is the place of a file name in the order of versions: its numbers and
// pre-release marks. Words and hashes do not count.
type Version struct {
	parts []versionPart
	// hashes are what tells builds apart without ordering them.
	hashes []hash
	// moving is true of a name that says that it is whichever build is the latest.
	moving bool
}

// versionPart is a dotted number (rank 1) or a pre-release mark (rank below
// 0). The zero value stands for the end of a name.
type versionPart struct {
	rank    int
	numbers []string // as written; strings, as they may be of any length
	letter  string
	// labelled is true after a "v".
	labelled bool
	// dayAndMonth come before the year in numbers, in an order that the name does not tell.
	dayAndMonth string
}

type hash struct {
	text string
	// at is the index of the part that follows.
	at int
}

// minHashDigits is the fewest to which people cut a hash. One in 17 of those has no letter.
const minHashDigits = 6

var (
	// A day, with or without its time; or the seconds since 1970.
	dateDigits = regexp.MustCompile(`^(20\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(\d\d){0,3}|1[5-9]\d{8})$`)
	yearDigits = regexp.MustCompile(`^20\d\d$`)
)

func (p versionPart) lead() string {
	if len(p.numbers) == 0 {
		return ""
	}
	return p.numbers[0]
}

func (p versionPart) isDate() bool {
	return dateDigits.MatchString(p.lead()) || yearDigits.MatchString(p.lead())
}

// isRelease reports whether the part is written as only a version is.
func (p versionPart) isRelease() bool { return p.labelled || len(p.numbers) > 1 }

// mayBeHash reports whether the part has the shape of a hash without letters.
func (p versionPart) mayBeHash() bool { return !p.isRelease() && len(p.lead()) >= minHashDigits }

// isLong is mayBeHash, less what may be a date such as 260712.
func (p versionPart) isLong() bool { return p.mayBeHash() && len(p.lead()) > minHashDigits }

func (p versionPart) compare(q versionPart) int {
	return cmp.Or(cmp.Compare(p.rank, q.rank), comparePadded(p.numbers, q.numbers, compareNumbers), cmp.Compare(p.letter, q.letter))
}

// VersionOf returns the version in a file name.
func VersionOf(name string) Version { return readName(name).Version }

// Compare returns -1, 0 or 1 as v ranks below, with or above w. 12.12 is after
// 12.7, 12.7-1 after 12.7, and 18.0 after 18.0.rc1. It orders any two names;
// Ambiguity says when that is no more than a guess.
func (v Version) Compare(w Version) int { return comparePadded(v.parts, w.parts, versionPart.compare) }

// Ambiguity says why two names do not tell which is the newer, or is "".
func (v Version) Ambiguity(w Version) string {
	for at := range max(len(v.parts), len(w.parts)) {
		p, q := itemAt(v.parts, at), itemAt(w.parts, at)
		if p.compare(q) != 0 {
			return cmp.Or(v.ambiguityAt(at, w), w.ambiguityAt(at, v))
		}
		if p.dayAndMonth != q.dayAndMonth {
			return "their dates do not say which number is the day"
		}
	}
	switch {
	case !slices.EqualFunc(v.hashes, w.hashes, func(a, b hash) bool { return a.text == b.text }):
		return "they differ only in a hash"
	case v.moving != w.moving:
		return namesNoBuild
	}
	return ""
}

const namesNoBuild = "one of them names no build"

// ambiguityAt looks at the first part in which v differs from w.
func (v Version) ambiguityAt(at int, w Version) string {
	if at >= len(v.parts) {
		return ""
	}
	p, q := v.parts[at], itemAt(w.parts, at)
	switch {
	case p.mayBeHash() && slices.ContainsFunc(w.hashes, func(h hash) bool { return h.at == at }):
		return p.lead() + " may be a hash"
	case at >= len(w.parts):
		if w.moving || at == 0 || p.rank > 0 && slices.ContainsFunc(v.parts[at:], func(p versionPart) bool { return dateDigits.MatchString(p.lead()) }) {
			return namesNoBuild
		}
	case p.dayAndMonth != "" && q.dayAndMonth == "",
		len(p.lead()) >= 4 && q.rank > 0 && len(q.lead()) <= 2 && (p.isDate() || !p.isRelease() && q.isRelease()):
		return "they are numbered in different ways"
	case p.mayBeHash() && len(p.lead()) == len(q.lead()):
		// What follows a date may be its time or a counter, which starts again each day.
		dates := p.isDate() && q.isDate() || !p.isLong()
		keep := func(rest []versionPart) []versionPart {
			return slices.DeleteFunc(slices.Clone(rest), func(r versionPart) bool { return dates && !r.isRelease() })
		}
		if comparePadded(keep(v.parts[at+1:]), keep(w.parts[at+1:]), versionPart.compare) == -p.compare(q) {
			return p.lead() + " and " + q.lead() + " are in one order, and the numbers after them in the other"
		}
	}
	return ""
}

func compareNumbers(a, b string) int {
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

// comparePadded compares two lists as if zero values filled up the shorter.
func comparePadded[T any](a, b []T, compare func(T, T) int) int {
	for i := range max(len(a), len(b)) {
		if order := compare(itemAt(a, i), itemAt(b, i)); order != 0 {
			return order
		}
	}
	return 0
}

// itemAt returns the zero value beyond the end of the list.
func itemAt[T any](list []T, i int) (item T) {
	if i < len(list) {
		return list[i]
	}
	return item
}
