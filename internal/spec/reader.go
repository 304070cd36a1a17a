package spec

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"pve-operator/internal/pve/option"
)

// reader turns the nodes of one document into its type. A method that meets a
// mistake notes it and returns a zero value, so that reading goes on.
type reader struct {
	source       Source
	ref          Ref
	problems     Problems
	inlinedBytes int
	// stored is for a document that a release has accepted, and that must therefore be read.
	stored bool
}

func (r *reader) note(at position, field, message string) {
	r.problems = append(r.problems, Problem{
		File: r.source.Name, Line: int(at.line), Column: int(at.column),
		Kind: r.ref.Kind, Name: r.ref.Name, Field: field, Message: message,
	})
}

// fail notes a mistake in a value.
func (r *reader) fail(n *node, format string, args ...any) {
	if len(r.problems) > MaxProblems {
		return
	}
	at := n.at
	if n.shape != scalar {
		at = n.keyAt
	}
	r.note(at, n.field(), fmt.Sprintf(format, args...))
}

// failKey notes a mistake in a key.
func (r *reader) failKey(n *node, format string, args ...any) {
	r.note(n.keyAt, n.field(), fmt.Sprintf(format, args...))
}

// require notes that a map lacks a key.
func (r *reader) require(n *node, key, hint string) {
	if n.child(key) == nil {
		r.note(n.keyAt, strings.TrimPrefix(n.field()+"."+key, "."), "missing; "+hint)
	}
}

// entries yields a map's entries under the names that resolve gives their keys.
// It skips a key whose name is empty, and refuses a name that comes twice.
func (r *reader) entries(n *node, resolve func(*node) string) iter.Seq2[string, *node] {
	return func(yield func(string, *node) bool) {
		if n.shape != mapping && n.shape != null {
			r.fail(n, "must be a map of keys and values, but is %s", n.shape)
			return
		}
		seen := map[string]*node{}
		for _, child := range n.children {
			if len(r.problems) > MaxProblems {
				return
			}
			name := resolve(child)
			switch first := seen[name]; {
			case name == "":
			case first != nil && name == "kind" && n.parent == nil:
				r.failKey(child, "given twice, first on line %d; put a line of --- between documents", first.keyAt.line)
				return
			case first != nil:
				r.failKey(child, "given twice, first on line %d; keep one", first.keyAt.line)
			default:
				seen[name] = child
				if !yield(name, child) {
					return
				}
			}
		}
	}
}

// fields yields the entries of a map whose keys must be among names.
func (r *reader) fields(n *node, names ...string) iter.Seq2[string, *node] {
	return r.entries(n, func(child *node) string {
		name, ok := findWord(child.key, names)
		if !ok {
			r.unknown(child, "field", suggestion(child.key, names))
		}
		return name
	})
}

// unknown notes a key that does not exist, unless its shape points to a more specific mistake.
func (r *reader) unknown(n *node, what, advice string) {
	switch {
	case n.shape == null && n.parent.parent != nil && followsSecret(n):
		r.note(n.keyAt, n.parent.field(), "a key without a value follows a password; put a password that holds a comma in quotes")
	case n.shape == null && r.ref.Kind == KindNotifier:
		r.note(n.keyAt, n.parent.field(), "a key has no value; put an address that holds a comma in quotes")
	case strings.Contains(n.key, "\u00a0"):
		r.failKey(n, "the key holds a no-break space, as text copied from a web page does; use plain spaces")
	case strings.ContainsAny(n.key, ":="):
		r.failKey(n, "write KEY: VALUE, with a colon and a space; inside { }, put a value that holds a comma in quotes")
	default:
		r.failKey(n, "unknown %s \"%s\"; %s", what, shownKey(n.key), advice)
	}
}

// followsSecret reports whether n may be the tail of a password that a comma cut.
func followsSecret(n *node) bool {
	return slices.ContainsFunc(n.parent.children, func(other *node) bool {
		return other != n && other.keyAt.line == n.keyAt.line && strings.HasSuffix(strings.ToLower(other.key), "password")
	})
}

// raw returns a scalar as it was typed.
func (r *reader) raw(n *node) (string, bool) {
	switch n.shape {
	case scalar:
		return n.text, true
	case null:
		r.fail(n, "the value is empty; give one, or leave the key out")
	default:
		r.fail(n, "must be a single value, but is %s", n.shape)
	}
	return "", false
}

// line returns one line of text, or "" after a mistake.
func (r *reader) line(n *node) string {
	text, ok := r.raw(n)
	switch text = strings.TrimSpace(text); {
	case !ok:
	case text == "":
		r.fail(n, "the value is empty; give one, or leave the key out")
	case strings.ContainsFunc(text, unicode.IsControl):
		r.fail(n, "the value holds a line break or control character; write it on one line")
	default:
		return text
	}
	return ""
}

// parsed reads one line with a function whose errors are fit for the user.
func parsed[T any](r *reader, n *node, parse func(string) (T, error)) T {
	var zero T
	text := r.line(n)
	if text == "" {
		return zero
	}
	value, err := parse(text)
	if err != nil {
		r.fail(n, "%v", err)
		return zero
	}
	return value
}

func choice[T ~string](r *reader, n *node, words ...T) T {
	return parsed(r, n, func(text string) (T, error) {
		if word, ok := findWord(text, words); ok {
			return word, nil
		}
		return "", fmt.Errorf("unknown value %s; %s", quote(text), suggestion(text, words))
	})
}

func parseBool(text string) (*bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "y", "on", "1":
		return new(true), nil
	case "false", "no", "n", "off", "0":
		return new(false), nil
	}
	return nil, fmt.Errorf("%s is not true or false", quote(text))
}

func (r *reader) boolean(n *node) *bool { return parsed(r, n, parseBool) }

func isTrue(b *bool) bool { return b != nil && *b }

func parseInteger(text string, low, high int) (int, error) {
	value, err := strconv.Atoi(strings.TrimSuffix(text, ".0"))
	if err != nil || value < low || value > high {
		return 0, fmt.Errorf("%s is not a whole number from %d to %d", quote(text), low, high)
	}
	return value, nil
}

func (r *reader) integer(n *node, low, high int) int {
	return parsed(r, n, func(text string) (int, error) { return parseInteger(text, low, high) })
}

func (r *reader) duration(n *node) time.Duration { return parsed(r, n, parseDuration) }

func (r *reader) positiveDuration(n *node) time.Duration {
	const least = time.Second
	return parsed(r, n, func(text string) (time.Duration, error) {
		d, err := parseDuration(text)
		if err == nil && d < least {
			err = fmt.Errorf("%s is too short; give %s or more", quote(text), FormatDuration(least))
		}
		return d, err
	})
}

func (r *reader) size(n *node) option.Size {
	return parsed(r, n, func(text string) (option.Size, error) {
		size, err := option.ParseSize(text)
		if err == nil && size == 0 {
			err = fmt.Errorf("%s holds nothing; give a size such as 20G", quote(text))
		}
		return size, err
	})
}

// format is a kind of name.
type format struct {
	pattern *regexp.Regexp
	what    string
}

func newFormat(pattern, what string) format {
	return format{regexp.MustCompile(`^(?:` + pattern + `)$`), what}
}

// NamePattern matches a document's name.
const NamePattern = `[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?`

const storagePattern = `[a-zA-Z][a-zA-Z0-9_.-]*[a-zA-Z0-9]`

var (
	documentName = newFormat(NamePattern, "a name of up to 63 lower-case letters, digits and inner hyphens")
	nodeName     = newFormat(`[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?`, "a node's name, such as pve1, without its domain")
	storageName  = newFormat(storagePattern, "a storage's name, such as local-lvm")
	volumeID     = newFormat(storagePattern+`:[^,\s][^,]*`, "a volume id such as local-lvm:vm-100-disk-0")
	poolName     = newFormat(`[\w.-]+(/[\w.-]+){0,2}`, "a pool's name of letters, digits and . _ -")
	haGroupName  = newFormat(`[a-zA-Z][\w-]+`, "a name that starts with a letter and goes on with letters, digits, _ and -")
	plainName    = newFormat(`\w[\w.-]{0,127}`, "a name of letters, digits and . _ -, without a folder or arguments")
)

func (f format) parse(text string) (string, error) {
	switch lower := strings.ToLower(text); {
	case f.pattern.MatchString(text):
		return text, nil
	case f.pattern.MatchString(lower):
		return "", fmt.Errorf("%s has capital letters; write %s", quote(text), quote(lower))
	}
	return "", fmt.Errorf("%s is not %s", quote(text), f.what)
}

func (r *reader) name(n *node, f format) string { return parsed(r, n, f.parse) }
