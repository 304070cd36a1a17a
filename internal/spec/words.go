package spec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// sameWord compares words without regard to letter case, - and _, so that
// on_new_image is onNewImage.
func sameWord(a, b string) bool {
	for {
		a, b = skipJoiners(a), skipJoiners(b)
		if a == "" || b == "" {
			return a == b
		}
		if lowerASCII(a[0]) != lowerASCII(b[0]) {
			return false
		}
		a, b = a[1:], b[1:]
	}
}

func skipJoiners(s string) string {
	for s != "" && (s[0] == '-' || s[0] == '_') {
		s = s[1:]
	}
	return s
}

func lowerASCII(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// findWord returns the one of words that text spells.
func findWord[T ~string](text string, words []T) (T, bool) {
	for _, word := range words {
		if sameWord(text, string(word)) {
			return word, true
		}
	}
	return "", false
}

// likelyWord returns the one of words that text is a typo for, or "".
func likelyWord[T ~string](text string, words []T) T {
	const longestWord = 64
	if len(text) > longestWord {
		return ""
	}
	text = strings.ToLower(text)
	var best T
	least := min(max(len(text)/3, 1), 3) + 1
	for _, word := range words {
		lower := strings.ToLower(string(word))
		distance := levenshtein.ComputeDistance(text, lower)
		if distance == 2 && sameLetters(text, lower) {
			distance = 1
		}
		if distance < least {
			best, least = word, distance
		}
	}
	return best
}

func sameLetters(a, b string) bool {
	x, y := []byte(a), []byte(b)
	slices.Sort(x)
	slices.Sort(y)
	return slices.Equal(x, y)
}

// suggestion ends a message about an unknown word with the likely one, or else
// with all of them.
func suggestion[T ~string](text string, words []T) string {
	if word := likelyWord(text, words); word != "" {
		return fmt.Sprintf("did you mean %q?", word)
	}
	return "use " + alternatives(words)
}

func alternatives[T ~string](words []T) string {
	var b strings.Builder
	for i, word := range words {
		switch {
		case i == 0:
		case i == len(words)-1:
			b.WriteString(" or ")
		default:
			b.WriteString(", ")
		}
		b.WriteString(string(word))
	}
	return b.String()
}

var kinds = []Kind{KindVM, KindContainer, KindDisk, KindImage, KindProfile, KindNotifier}

// ParseKind reads a kind as people type it: in any case, in the plural, or as ct.
func ParseKind(word string) (Kind, error) {
	singular := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(word)), "s")
	switch singular {
	case "ct", "lxc":
		return KindContainer, nil
	case "qemu", "virtualmachine":
		return KindVM, nil
	}
	if kind, ok := findWord(singular, kinds); ok {
		return kind, nil
	}
	return "", fmt.Errorf("unknown kind %s; %s", quote(word), suggestion(word, kinds))
}
