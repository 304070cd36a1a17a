package pvesim

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// params holds named text values: a request's parameters, a section of a
// guest's config, or the parts of a property string.
type params map[string]string

func (p params) has(name string) bool { _, ok := p[name]; return ok }

// flag is Perl's idea of truth.
func (p params) flag(name string) bool { return p[name] != "" && p[name] != "0" }

// integer is 0 for a value that is absent or no integer.
func (p params) integer(name string) int { return p.integerOr(name, 0) }

func (p params) integerOr(name string, fallback int) int {
	n, err := strconv.Atoi(p[name])
	if err != nil {
		return fallback
	}
	return n
}

// take removes a value and returns it.
func (p params) take(name string) string {
	value := p[name]
	delete(p, name)
	return value
}

func (p params) keys() []string { return slices.Sorted(maps.Keys(p)) }

func (p params) clone() params {
	clone := make(params, len(p))
	maps.Copy(clone, p)
	return clone
}

// splitList splits at commas, semicolons and white space.
func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' || r == 0 || unicode.IsSpace(r) })
}

type fieldKind string

const (
	kindText    fieldKind = "string"
	kindInteger fieldKind = "integer"
	kindNumber  fieldKind = "number"
	kindBoolean fieldKind = "boolean"
)

// field describes a parameter, or a part of a property string. It is optional
// unless marked required.
type field struct {
	kind             fieldKind
	isRequired       bool
	isList           bool
	isDefaultKey     bool
	only9            bool
	enum             []string
	minimum, maximum *float64
	maxLength        int
	pattern          *regexp.Regexp
	format           func(string) error
	properties       schema
	companion        string
	// aliasOf is the part that this one stands for. Its own name then goes to keyAlias, if set.
	aliasOf, keyAlias string
}

func text() field    { return field{kind: kindText} }
func integer() field { return field{kind: kindInteger} }
func number() field  { return field{kind: kindNumber} }
func boolean() field { return field{kind: kindBoolean} }

// oneOf takes the values as one text, separated by spaces.
func oneOf(values string) field { return field{kind: kindText, enum: strings.Fields(values)} }

// matching takes a pattern for the whole value.
func matching(pattern string) field {
	return field{kind: kindText, pattern: regexp.MustCompile(`^(?:` + pattern + `)$`)}
}

// formatted is a text that check accepts. Its error follows "invalid format - ".
func formatted(check func(string) error) field { return field{kind: kindText, format: check} }

// propertyString is a text of the form a,key=b.
func propertyString(parts schema) field { return field{kind: kindText, properties: parts} }

func alias(of string) field { return field{aliasOf: of} }

func (f field) required() field               { f.isRequired = true; return f }
func (f field) repeated() field               { f.isList = true; return f }
func (f field) defaultKey() field             { f.isDefaultKey = true; return f }
func (f field) since9() field                 { f.only9 = true; return f }
func (f field) atLeast(n float64) field       { f.minimum = &n; return f }
func (f field) between(lo, hi float64) field  { f.minimum, f.maximum = &lo, &hi; return f }
func (f field) upTo(length int) field         { f.maxLength = length; return f }
func (f field) requires(another string) field { f.companion = another; return f }

type schema map[string]field

// with returns the union of schemas. Later ones win.
func (s schema) with(others ...schema) schema {
	union := schema{}
	for _, other := range append([]schema{s}, others...) {
		maps.Copy(union, other)
	}
	return union
}

// numbered returns the fields prefix0 to prefix(count-1).
func numbered(prefix string, count int, f field) schema {
	s := schema{}
	for i := range count {
		s[prefix+strconv.Itoa(i)] = f
	}
	return s
}

// family returns a key without its number: scsi for scsi12.
func family(key string) string { return strings.TrimRight(key, "0123456789") }

// check returns what is wrong with each value.
func (s schema) check(values params, release Release) map[string]string {
	problems := map[string]string{}
	for name, f := range s {
		if f.isRequired && !values.has(name) {
			problems[name] = "property is missing and it is not optional"
		}
	}
	for name, value := range values {
		f, known := s[name]
		if !known || f.only9 && release == Release8 {
			problems[name] = "property is not defined in schema and the schema does not allow additional properties"
		} else if problem := f.check(name, value, release); problem != "" {
			problems[name] = problem
		} else if f.companion != "" && !values.has(f.companion) {
			problems[f.companion] = "missing property required by '" + name + "'"
		}
	}
	return problems
}

var (
	integerPattern = regexp.MustCompile(`^[+-]?\d+$`)
	numberPattern  = regexp.MustCompile(`^[+-]?(\d+\.\d+|\d+\.|\.\d+|\d+)([eE][+-]?\d+)?$`)
)

func (f field) check(name, value string, release Release) string {
	if f.kind == kindInteger && !integerPattern.MatchString(value) ||
		f.kind == kindNumber && !numberPattern.MatchString(value) ||
		f.kind == kindBoolean && value != "0" && value != "1" {
		return "type check ('" + string(f.kind) + "') failed - got '" + value + "'"
	}
	if f.enum != nil && !slices.Contains(f.enum, value) {
		return "value '" + value + "' does not have a value in the enumeration '" + strings.Join(f.enum, ", ") + "'"
	}
	if f.properties != nil {
		if _, err := f.properties.parseNamed(name, value, release); err != nil {
			return "invalid format - " + err.Error() + "\n"
		}
	}
	if f.format != nil {
		if err := f.format(value); err != nil {
			return "invalid format - " + err.Error() + "\n"
		}
	}
	n, _ := strconv.ParseFloat(value, 64) // only numbers have bounds
	switch {
	case f.pattern != nil && !f.pattern.MatchString(value):
		return "value does not match the regex pattern"
	case f.maxLength > 0 && utf8.RuneCountInString(value) > f.maxLength:
		return "value may only be " + strconv.Itoa(f.maxLength) + " characters long"
	case f.maximum != nil && n > *f.maximum:
		return "value must have a maximum value of " + formatNumber(*f.maximum)
	case f.minimum != nil && n < *f.minimum:
		return "value must have a minimum value of " + formatNumber(*f.minimum)
	}
	return ""
}

func formatNumber(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

// typed gives a config value the JSON type in which Proxmox returns it.
func (s schema) typed(key, value string) any {
	if kind := s[key].kind; kind == kindInteger || kind == kindBoolean {
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			return n
		}
	}
	return value
}
