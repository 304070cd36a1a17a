package option

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// Kind is the broad class of a Type.
type Kind int

// The kinds.
const (
	Text Kind = iota
	Boolean
	Integer
	Number
	Choice    // one of Type.Enum
	Mebibytes // a whole number of MiB, which a document may give with a unit
	List      // items, joined by Type.Separator
)

// Type says which texts an option or sub-key takes, and which mean the same.
type Type struct {
	Kind Kind
	// Min and Max bound the numeric kinds. Max is +Inf where there is no bound.
	Min, Max float64
	Enum     []string
	// Pattern must match all of a Text, or each item of a List.
	Pattern   string
	MaxLength int
	Separator string
	// Multiline lets a Text hold line breaks.
	Multiline bool

	hint     string // what Pattern or check takes, in words
	matches  func(string) bool
	synonyms map[string]string // lower-case words for canonical texts
	check    func(string) bool
	optional bool                   // empty text is a value
	meaning  func(string) string    // a form in which texts of one meaning are equal
	alike    func(a, b string) bool // further pairs of meanings that count as equal
	encode   func(string) string
	decode   func(string) string
}

var (
	errEmpty = errors.New("the value is empty; give one, or leave the key out")

	unbounded = math.Inf(1)
	decimal   = regexp.MustCompile(`^\+?(\d+(\.\d*)?|\.\d+)$`)

	booleans = map[string]string{"1": "1", "true": "1", "yes": "1", "on": "1", "0": "0", "false": "0", "no": "0", "off": "0"}
	boolean  = Type{Kind: Boolean}
	freeText = Type{}
)

// largestExact is the largest whole number that survives as a float64.
const largestExact = 1<<53 - 1

func integer(low, high float64) Type   { return Type{Kind: Integer, Min: low, Max: high} }
func number(low, high float64) Type    { return Type{Kind: Number, Min: low, Max: high} }
func mebibytes(low, high float64) Type { return Type{Kind: Mebibytes, Min: low, Max: high} }
func choice(values ...string) Type     { return Type{Kind: Choice, Enum: values} }

func pattern(expression, hint string) Type {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + expression + `)$`) })
	return Type{Pattern: expression, hint: hint, matches: func(s string) bool { return compiled().MatchString(s) }}
}

// list makes a list of item, whose order matters.
func list(separator string, item Type) Type {
	item.Kind, item.Separator = List, separator
	return item
}

// set makes a list of item, whose order and repeats mean nothing.
func set(separator string, item Type) Type {
	t := list(separator, item)
	t.meaning = func(s string) string {
		if item.meaning != nil {
			s = item.meaning(s)
		}
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(splitList(s)))), separator)
	}
	return t
}

func (t Type) upTo(length int) Type                    { t.MaxLength = length; return t }
func (t Type) orEmpty() Type                           { t.optional = true; return t }
func (t Type) comparedBy(f func(string) string) Type   { t.meaning = f; return t }
func (t Type) alsoTaking(words map[string]string) Type { t.synonyms = words; return t }

// Describe says in words what the type takes.
func (t Type) Describe() string {
	switch t.Kind {
	case Boolean:
		return "true or false"
	case Integer:
		return "a whole number" + t.bounds()
	case Number:
		return "a number" + t.bounds()
	case Mebibytes:
		return "a number of MiB" + t.bounds() + ", or a size such as 2G"
	case Choice:
		return "one of " + strings.Join(t.Enum, ", ")
	case List:
		return "a list, each item " + t.hint
	case Text:
	}
	return cmp.Or(t.hint, "text")
}

func (t Type) bounds() string {
	if t.Max == unbounded {
		return " from " + formatNumber(t.Min)
	}
	return " from " + formatNumber(t.Min) + " to " + formatNumber(t.Max)
}

// parse returns the canonical form of text as people type it.
func (t Type) parse(text string) (string, error) {
	if t.Multiline {
		text = strings.TrimRightFunc(strings.ReplaceAll(text, "\r\n", "\n"), unicode.IsSpace)
	} else {
		text = strings.TrimSpace(text)
	}
	if t.Kind == List {
		text = strings.Join(splitList(text), t.Separator)
	}
	// These errors leave the text out, since it may be a password.
	switch {
	case text == "" && t.optional:
		return "", nil
	case text == "":
		return "", errEmpty
	case !utf8.ValidString(text):
		return "", errors.New("the value is not UTF-8 text")
	case strings.ContainsFunc(text, t.forbids):
		return "", errors.New("the value holds a line break or control character, which Proxmox cannot store")
	case t.MaxLength > 0 && utf8.RuneCountInString(text) > t.MaxLength:
		return "", fmt.Errorf("the value is longer than Proxmox's limit of %d characters", t.MaxLength)
	}
	if t.synonyms != nil {
		if canonical, ok := t.synonyms[strings.ToLower(text)]; ok {
			return canonical, nil
		}
	}
	canonical, ok := t.canonical(text)
	if !ok {
		return "", fmt.Errorf("%s is not %s", quote(text), t.Describe())
	}
	return canonical, nil
}

func (t Type) forbids(r rune) bool {
	return unicode.IsControl(r) && r != '\t' && (r != '\n' || !t.Multiline)
}

func (t Type) canonical(text string) (string, bool) {
	switch t.Kind {
	case Boolean:
		canonical, ok := booleans[strings.ToLower(text)]
		return canonical, ok
	case Integer, Number, Mebibytes:
		return t.canonicalNumber(text)
	case Choice:
		i := slices.IndexFunc(t.Enum, func(value string) bool { return strings.EqualFold(value, text) })
		if i < 0 {
			return "", false
		}
		return t.Enum[i], true
	case List:
		items := splitList(text)
		for i := range items {
			var ok bool
			if items[i], ok = t.canonicalItem(items[i]); !ok {
				return "", false
			}
		}
		return strings.Join(items, t.Separator), true
	case Text:
	}
	return t.canonicalItem(text)
}

// canonicalItem keeps the case of text, unless only its lower case is valid.
func (t Type) canonicalItem(text string) (string, bool) {
	valid := func(s string) bool { return (t.matches == nil || t.matches(s)) && (t.check == nil || t.check(s)) }
	if valid(text) {
		return text, true
	}
	lower := strings.ToLower(text)
	return lower, valid(lower)
}

func (t Type) canonicalNumber(text string) (string, bool) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !decimal.MatchString(text) {
		size, err := ParseSize(text)
		if err != nil || t.Kind != Mebibytes {
			return "", false
		}
		n = float64(size) / float64(MiB)
	}
	whole := t.Kind == Number || n == math.Trunc(n)
	return formatNumber(n), whole && n >= t.Min && n <= min(t.Max, largestExact)
}

// read returns the canonical form of text from Proxmox, or else the text itself.
func (t Type) read(text string) string {
	if t.decode != nil {
		text = t.decode(text)
	}
	if t.Kind == Text && t.synonyms == nil && isPlain(text) {
		return text // Valid or not, so the patterns need not be tried.
	}
	if canonical, err := t.parse(text); err == nil {
		return canonical
	}
	return text
}

// isPlain reports whether text has no space to trim and no letter to lower.
func isPlain(text string) bool {
	for i := range len(text) {
		if b := text[i]; b <= ' ' || b > '~' || ('A' <= b && b <= 'Z') {
			return false
		}
	}
	return true
}

func (t Type) format(text string) string {
	if t.encode != nil {
		return t.encode(text)
	}
	return text
}

func (t Type) same(a, b, absent string) bool {
	a, b = t.meaningOf(a, absent), t.meaningOf(b, absent)
	return a == b || (t.alike != nil && (t.alike(a, b) || t.alike(b, a)))
}

func (t Type) meaningOf(text, absent string) string {
	if strings.TrimSpace(text) == "" {
		text = absent
	}
	if canonical, err := t.parse(text); err == nil {
		text = canonical
	}
	if t.meaning != nil {
		return t.meaning(text)
	}
	return strings.TrimSpace(text)
}

// splitList splits as Proxmox does: at commas, semicolons and white space.
func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
}

func formatNumber(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

// quote quotes a user's text for an error, cut to a length that can be read.
func quote(text string) string {
	const limit = 80
	if utf8.RuneCountInString(text) > limit {
		return fmt.Sprintf("%.*q...", limit, text)
	}
	return strconv.Quote(text)
}
