package image

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

var (
	// Words whose digits are not a version.
	digitWords = regexp.MustCompile(`x86_64_v[2-4]\b|x86[_-]64(v[2-4])?|amd64(v[2-4])?|aarch64|arm64|i[36]86|ext[34]`)
	// A dotted number with an optional letter, as in 1.1.1w, or a word.
	versionToken = regexp.MustCompile(`\d+(\.\d+)*([a-z]\b)?|[a-z]+`)
	flavourWord  = regexp.MustCompile(`x86-64(v[2-4])?|amd64(v[2-4])?|aarch64|arm64|\b(bios|uefi|genericcloud|generic|nocloud|ext4|xfs|btrfs|lvm)\b`)

	// Ranks of the words that mark a version as coming before its release.
	preReleases = map[string]int{"dev": -5, "alpha": -4, "beta": -3, "pre": -2, "rc": -1}
)

// Version is the place of a file name in the order of versions: its numbers
// and pre-release marks. Other words do not count, since publishers add and
// move them between releases.
type Version []versionPart

// versionPart is a dotted number (rank 1) or a pre-release mark (rank below
// 0). The zero value stands for the end of a name.
type versionPart struct {
	rank    int
	numbers []string // without leading zeros; strings, as they may be of any length
	letter  string
}

// VersionOf returns the version in a file name.
func VersionOf(name string) Version {
	var version Version
	text := digitWords.ReplaceAllString(strings.ToLower(Stem(name)), "-")
	for _, token := range versionToken.FindAllString(strings.ReplaceAll(text, "_", "-"), -1) {
		if token[0] > '9' {
			if rank, ok := preReleases[token]; ok && len(version) > 0 {
				version = append(version, versionPart{rank: rank})
			}
			continue
		}
		digits := strings.TrimRightFunc(token, func(r rune) bool { return r > '9' })
		part := versionPart{rank: 1, letter: token[len(digits):]}
		for number := range strings.SplitSeq(digits, ".") {
			part.numbers = append(part.numbers, strings.TrimLeft(number, "0"))
		}
		version = append(version, part)
	}
	return version
}

// Compare returns -1, 0 or 1 as v is older than, the same as or newer than w.
// 12.12 is after 12.7, 12.7-1 after 12.7, and 18.0 after 18.0.rc1.
func (v Version) Compare(w Version) int {
	return comparePadded(v, w, func(a, b versionPart) int {
		return cmp.Or(
			cmp.Compare(a.rank, b.rank),
			comparePadded(a.numbers, b.numbers, compareNumbers),
			cmp.Compare(a.letter, b.letter),
		)
	})
}

func compareNumbers(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

// comparePadded compares two lists as if zero values filled up the shorter.
func comparePadded[T any](a, b []T, compare func(T, T) int) int {
	for i := range max(len(a), len(b)) {
		var x, y T
		if i < len(a) {
			x = a[i]
		}
		if i < len(b) {
			y = b[i]
		}
		if order := compare(x, y); order != 0 {
			return order
		}
	}
	return 0
}

// Flavour returns the words in a file name that say which machines it is for,
// such as "amd64v3" or "amd64 uefi". Two files of different flavours are not
// versions of one another.
func Flavour(name string) string {
	name = strings.ReplaceAll(strings.ToLower(name), "x86_64_v", "x86_64v")
	words := flavourWord.FindAllString(strings.ReplaceAll(name, "_", "-"), -1)
	for i, word := range words {
		words[i] = flavourSynonyms.Replace(word)
	}
	slices.Sort(words)
	return strings.Join(slices.Compact(words), " ")
}

var flavourSynonyms = strings.NewReplacer("x86-64", "amd64", "aarch64", "arm64", "-", "")
