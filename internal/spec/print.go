package spec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// JSON returns the document's canonical form, which is stored and sent: two
// documents that say the same give the same bytes. It holds literal passwords,
// so show only that of Redacted.
func (d *Document) JSON() []byte { return d.tree(subKeyMaps).appendJSON(make([]byte, 0, 512)) }

// Equal reports whether two documents say the same, wherever they were read.
func (d *Document) Equal(other *Document) bool {
	if d == nil || other == nil {
		return d == other
	}
	return reflect.DeepEqual(d.Stored(), other.Stored()) || bytes.Equal(d.JSON(), other.JSON())
}

func (n *node) appendJSON(out []byte) []byte {
	switch {
	case n.literal:
		return append(out, n.text...)
	case n.shape == scalar:
		return appendJSONString(out, n.text)
	}
	brackets := "[]"
	if n.shape == mapping {
		brackets = "{}"
	}
	out = append(out, brackets[0])
	for i, child := range n.children {
		if i > 0 {
			out = append(out, ',')
		}
		if n.shape == mapping {
			out = append(appendJSONString(out, child.key), ':')
		}
		out = child.appendJSON(out)
	}
	return append(out, brackets[1])
}

func appendJSONString(out []byte, s string) []byte {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) }) {
		return append(append(append(out, '"'), s...), '"')
	}
	quoted, _ := json.Marshal(s) // never fails for a string
	return append(out, quoted...)
}

// YAML prints documents as one file, fit to be committed. It holds literal
// passwords, so show only that of Redacted.
func YAML(documents ...*Document) string {
	var out strings.Builder
	for i, d := range documents {
		if i > 0 {
			out.WriteString("---\n")
		}
		printed, err := yaml.Dump(d.tree(propertyStrings).yaml(), yaml.WithIndent(2), yaml.WithLineWidth(-1))
		if err != nil {
			// Text that is not UTF-8 gets here. JSON mends it, and is YAML too.
			printed = fmt.Appendf(nil, "%s\n", d.JSON())
		}
		out.Write(printed)
	}
	return out.String()
}

func (n *node) yaml() *yaml.Node {
	switch {
	case n.literal:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: n.text}
	case n.shape == scalar:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: n.text, Style: yamlStyle(n.text)}
	}
	out := &yaml.Node{Kind: yaml.SequenceNode}
	if n.inline {
		out.Style = yaml.FlowStyle
	}
	if n.shape == mapping {
		out.Kind = yaml.MappingNode
	}
	for _, child := range n.children {
		if n.shape == mapping {
			out.Content = append(out.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: child.key})
		}
		out.Content = append(out.Content, child.yaml())
	}
	return out
}

// yamlStyle picks a block for lines of text, unless a block could lose something.
func yamlStyle(s string) yaml.Style {
	switch {
	case s != strings.TrimLeftFunc(s, unicode.IsSpace), s == "<<", strings.HasSuffix(s, "\n\n"),
		strings.ContainsFunc(s, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }):
		return yaml.DoubleQuotedStyle
	case strings.Contains(s, "\n"):
		return yaml.LiteralStyle
	}
	return 0
}
