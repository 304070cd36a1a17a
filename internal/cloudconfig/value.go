package cloudconfig

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

var errTooLarge = errors.New("its aliases expand too far")

// valueBytes is what a value counts for beside its text.
const valueBytes = 16

// kind is the Python type that PyYAML gives a value.
type kind int

const (
	null kind = iota
	boolean
	number
	str
	list
	mapping
)

// value is YAML as PyYAML reads it. A nil value is an absent one.
type value struct {
	kind   kind
	text   string
	items  []*value
	fields map[string]*value
	at     Place
	// block marks a literal scalar, whose lines follow the line that it begins on.
	block bool
}

// PyYAML follows YAML 1.1, but takes y and n for text.
var (
	nullWord   = regexp.MustCompile(`^(~|null|Null|NULL|)$`)
	boolWord   = regexp.MustCompile(`^(yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF)$`)
	numberWord = regexp.MustCompile(`^[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|[0-9][0-9_]*(\.[0-9_]*([eE][-+][0-9]+)?)?|\.[0-9][0-9_]*)$`)
	zeroWord   = regexp.MustCompile(`^[-+]?(0[bx])?[0_.]+([eE].*)?$`)
)

// readYAML reads a text that begins at start.
func readYAML(text string, start Place) (*value, error) {
	loader, err := yaml.NewLoader(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	var document yaml.Node
	if err := loader.Load(&document); err != nil || len(document.Content) == 0 {
		return nil, err
	}
	c := converter{start: start, done: map[*yaml.Node]converted{}}
	root := c.convert(document.Content[0])
	if c.bytes > maxUnpacked {
		return nil, errTooLarge
	}
	return root, nil
}

type converter struct {
	start Place
	// done has the anchors, whose values their aliases share.
	done map[*yaml.Node]converted
	// bytes is the size so far, with aliases expanded.
	bytes int
}

type converted struct {
	*value
	bytes int
}

func (c *converter) convert(n *yaml.Node) *value {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if anchor, done := c.done[n]; done {
		if c.bytes <= maxUnpacked { // Beyond it the sum could overflow.
			c.bytes += anchor.bytes
		}
		return anchor.value
	}
	v, before := &value{at: c.start.below(n.Line - 1)}, c.bytes
	if n.Anchor != "" {
		c.done[n] = converted{v, maxUnpacked} // An alias inside its own anchor has no end.
		defer func() { c.done[n] = converted{v, c.bytes - before} }()
	}
	c.bytes += valueBytes + len(n.Value)
	switch n.Kind {
	case yaml.SequenceNode:
		v.kind = list
		for _, item := range n.Content {
			v.items = append(v.items, c.convert(item))
		}
	case yaml.MappingNode:
		v.kind, v.fields = mapping, c.fields(n)
	default:
		v.kind, v.text, v.block = scalarKind(n), n.Value, n.Style&yaml.LiteralStyle != 0
		if n.Tag == "!!binary" {
			v.text = decodeBase64(v.text)
		}
	}
	return v
}

// fields lets the last of two equal keys win, and a map's own keys win over merged ones.
func (c *converter) fields(n *yaml.Node) map[string]*value {
	merged, own := map[string]*value{}, map[string]*value{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, v := c.convert(pair[0]), c.convert(pair[1])
		if key.text != "<<" || pair[0].Style&^yaml.TaggedStyle != 0 {
			own[key.text] = v
			continue
		}
		if c.bytes > maxUnpacked {
			return nil
		}
		for _, source := range slices.Backward(append([]*value{v}, v.items...)) {
			maps.Copy(merged, source.fields)
		}
	}
	maps.Copy(merged, own)
	return merged
}

func scalarKind(n *yaml.Node) kind {
	if n.Style&yaml.TaggedStyle != 0 {
		if tagged, known := map[string]kind{"!!null": null, "!!bool": boolean, "!!int": number, "!!float": number}[n.Tag]; known {
			return tagged
		}
	}
	switch {
	case n.Style != 0:
		return str
	case nullWord.MatchString(n.Value):
		return null
	case boolWord.MatchString(n.Value):
		return boolean
	case numberWord.MatchString(n.Value):
		return number
	}
	return str
}

func (v *value) is(k kind) bool { return v != nil && v.kind == k }

func (v *value) get(key string) *value {
	if v == nil {
		return nil
	}
	return v.fields[key]
}

func (v *value) elements() []*value {
	if v == nil {
		return nil
	}
	return v.items
}

// String returns a scalar as it is written, and "" for anything else.
func (v *value) String() string {
	if v == nil || v.kind == null {
		return ""
	}
	return v.text
}

// words returns the scalars of a list, or the value itself.
func (v *value) words() []string {
	if !v.is(list) {
		return []string{v.String()}
	}
	words := make([]string, len(v.items))
	for i, item := range v.items {
		words[i] = item.String()
	}
	return words
}

// truthy is Python's bool(), by which the text "false" is true.
func (v *value) truthy() bool {
	switch {
	case v.is(boolean):
		return v.saysYes()
	case v.is(number):
		return !zeroWord.MatchString(v.text)
	}
	return v.String() != "" || (v != nil && len(v.items)+len(v.fields) > 0)
}

// saysYes is cloud-init's is_true.
func (v *value) saysYes() bool {
	return slices.Contains([]string{"true", "1", "on", "yes"}, strings.ToLower(strings.TrimSpace(v.String())))
}

func (v *value) keys() []string { return slices.Sorted(maps.Keys(v.fields)) }
