package image

import (
	"regexp"
	"slices"
	"strings"
)

// How a file name falls into words, numbers and hashes.

var (
	// Words whose digits would pass for a version, since a separator stands before or after them.
	architecture = regexp.MustCompile(`x86_64_v[2-4]\b|x86-64-v[2-4]\b|x86[_-]64(v[2-4])?|amd64(v[2-4])?|aarch64|arm64|i[36]86`)
	synonyms     = strings.NewReplacer("x86_64", "amd64", "x86-64", "amd64", "aarch64", "arm64", "-", "", "_", "")

	uuid         = regexp.MustCompile(`\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b`)
	yearLastDate = regexp.MustCompile(`(^|[^0-9a-z])([0-3]\d-[0-3]\d-|[0-3]\d\.[0-3]\d\.)(20\d\d)($|-[^01]|-\d{3}|\.\D)`)
	yearLast     = regexp.MustCompile(`^([0-3]\d[0-3]\d)(20\d\d)$`)

	segmentPattern = regexp.MustCompile(`\.?[\pL\d]+`)
	runPattern     = regexp.MustCompile(`\d+|\D+`)
	// git describe puts a g before its hash.
	hexHash     = regexp.MustCompile(`^(g|git|sha)?[0-9a-f]{7,}$|^[0-9a-f]*\d[0-9a-f]*$`)
	datedLetter = regexp.MustCompile(`^20\d{6}[a-z]$`)

	// Ranks of the words that mark a version as coming before its release.
	preReleases = map[string]int{"dev": -5, "alpha": -4, "beta": -3, "pre": -2, "rc": -1}
	// shortPreReleases are those of 1.0a1 and 1.0b2.
	shortPreReleases = map[string]string{"a": "alpha", "b": "beta"}
	// Letters that announce a number: v2, r0, build45, 24h2, 20260712t1200.
	numberLabels = []string{"v", "r", "rev", "b", "build", "p", "patch", "u", "update", "sp", "h", "t"}
	// Words that stand in a version's place.
	movingWords  = []string{"latest", "current"}
	releaseWords = []string{"release", "final"}
)

// Flavour returns the words of a file name that are no part of its version, in
// alphabetical order. Files whose words differ are not versions of one another.
func Flavour(name string) string {
	words := readName(name).words
	slices.Sort(words)
	return strings.Join(slices.Compact(words), " ")
}

type nameReader struct {
	Version
	words []string
	// inNumber is true if the last segment ended in a number, which a dot continues.
	inNumber bool
}

func readName(name string) *nameReader {
	r := &nameReader{}
	text := architecture.ReplaceAllStringFunc(strings.ToLower(Stem(name)), func(word string) string {
		r.words = append(r.words, synonyms.Replace(word))
		return "-"
	})
	text = uuid.ReplaceAllStringFunc(strings.ReplaceAll(text, "_", "-"), func(id string) string { return strings.ReplaceAll(id, "-", "") })
	if m := yearLastDate.FindStringSubmatchIndex(text); m != nil {
		text = text[:m[3]] + "-" + strings.NewReplacer("-", "", ".", "").Replace(text[m[4]:m[7]]) + text[m[7]:]
	}
	segments := segmentPattern.FindAllString(text, -1)
	for i, segment := range segments {
		segment, afterDot := strings.CutPrefix(segment, ".")
		next, beforeDot := strings.CutPrefix(itemAt(segments, i+1), ".")
		// In web2.qcow2 the digit is all the version that there is.
		onlyNumber := i == 0 && !strings.ContainsAny(strings.Join(segments[1:], ""), "0123456789")
		r.readSegment(segment, afterDot && r.inNumber, beforeDot && isNumber(next) || onlyNumber)
	}
	r.demoteHashes()
	return r
}

// readSegment takes the letters and digits between two separators. continues says that it
// follows a number and a dot, and endsInVersion that digits at its end are no part of a word.
func (r *nameReader) readSegment(segment string, continues, endsInVersion bool) {
	runs := runPattern.FindAllString(segment, -1)
	r.inNumber = false
	switch {
	case isHash(segment, runs):
		r.hashes = append(r.hashes, hash{segment, len(r.parts)})
	case len(runs) > 1 && !holdsVersion(runs, continues, endsInVersion):
		r.words = append(r.words, segment)
	default:
		for i, run := range runs {
			if r.inNumber = isNumber(run); r.inNumber {
				r.addNumber(run, continues && i == 0, i > 0 && runs[i-1] == "v")
			} else {
				r.addLetters(run, i > 0, i < len(runs)-1)
			}
		}
	}
}

// isNumber reports whether text starts with a digit.
func isNumber(text string) bool { return text != "" && text[0] >= '0' && text[0] <= '9' }

func isHash(segment string, runs []string) bool {
	const minOpaqueLength, minOpaqueRuns = 16, 6
	switch {
	case len(runs) == 1 && isNumber(segment), len(segment) < minHashDigits, datedLetter.MatchString(segment):
		return false
	case len(runs) == 2 && (runs[0] == "git" && dateDigits.MatchString(runs[1]) || runs[0] == "b" && len(segment) == minHashDigits):
		return false
	}
	// Other alphabets than hex, such as that of Nix's store, show in how often letters and digits alternate.
	return hexHash.MatchString(segment) || len(segment) >= minOpaqueLength && len(runs) >= minOpaqueRuns
}

// holdsVersion tells rc1, 1.1w and nightly20260712 from words with digits, such as ext4, k8s and 4k.
func holdsVersion(runs []string, continues, endsInVersion bool) bool {
	const minVersionDigits = 4
	if isNumber(runs[0]) && (continues || len(runs[0]) >= minVersionDigits) {
		return true
	}
	if len(runs) == 2 && isNumber(runs[1]) && (endsInVersion || len(runs[1]) >= minVersionDigits) {
		return true
	}
	for i, run := range runs {
		if labels := slices.Contains(numberLabels, run) && i < len(runs)-1; !isNumber(run) && preReleases[run] == 0 && !labels {
			return false
		}
	}
	return true
}

func (r *nameReader) addNumber(digits string, continues, labelled bool) {
	part := versionPart{rank: 1, numbers: []string{digits}, labelled: labelled}
	if m := yearLast.FindStringSubmatch(digits); m != nil && !dateDigits.MatchString(digits) {
		part.dayAndMonth, part.numbers = m[1], m[2:]
	} else if continues {
		last := &r.parts[len(r.parts)-1]
		last.numbers = append(last.numbers, digits)
		return
	}
	r.parts = append(r.parts, part)
}

func (r *nameReader) addLetters(letters string, afterNumber, beforeNumber bool) {
	if long := shortPreReleases[letters]; long != "" && afterNumber && beforeNumber {
		letters = long
	}
	switch {
	case preReleases[letters] != 0 && len(r.parts) > 0:
		r.parts = append(r.parts, versionPart{rank: preReleases[letters]})
	case beforeNumber && slices.Contains(numberLabels, letters), slices.Contains(releaseWords, letters):
	case afterNumber && !beforeNumber && len(letters) == 1:
		r.parts[len(r.parts)-1].letter = letters
	case slices.Contains(movingWords, letters):
		r.moving = true
	default:
		r.words = append(r.words, letters)
	}
}

// demoteHashes takes a long number for a hash if it is no date and the version comes after it.
func (r *nameReader) demoteHashes() {
	for at := 0; at < len(r.parts); at++ {
		p := r.parts[at]
		if !p.isLong() || p.isDate() || !slices.ContainsFunc(r.parts[at+1:], versionPart.isRelease) {
			continue
		}
		r.parts = slices.Delete(r.parts, at, at+1)
		for i := range r.hashes {
			if r.hashes[i].at > at {
				r.hashes[i].at--
			}
		}
		r.hashes = append(r.hashes, hash{p.lead(), at})
		at--
	}
}
