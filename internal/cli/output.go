package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v4"
)

// format is the value of --output. Empty is text for people.
type format string

const (
	formatText format = ""
	formatJSON format = "json"
	formatYAML format = "yaml"
)

func addOutputFlag(cmd *cobra.Command) *format {
	output := new(format)
	cmd.Flags().VarP(output, "output", "o", "print json or yaml in place of text")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
	return output
}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(text string) error {
	switch word := format(strings.ToLower(text)); word {
	case formatJSON, formatYAML:
		*f = word
	case "text":
		*f = formatText
	default:
		return errors.New("give json, yaml or text")
	}
	return nil
}

// print writes value as JSON or YAML, or calls asText.
func (a *App) print(output format, value any, asText func()) error {
	if output == formatText {
		asText()
		return nil
	}
	text, err := encodeJSON(value, "  ")
	if err == nil && output == formatYAML {
		text, err = jsonToYAML(text)
	}
	a.Out.Data(text)
	return err
}

func encodeJSON(value any, indent string) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return "", fmt.Errorf("encode the output: %w", err)
	}
	return text.String(), nil
}

// jsonToYAML goes by way of JSON so that both formats have the same fields, in
// the same order.
func jsonToYAML(text string) (string, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	node, err := readNode(decoder)
	if err != nil {
		return "", fmt.Errorf("encode the output: %w", err)
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(node), encoder.Close()); err != nil {
		return "", fmt.Errorf("encode the output: %w", err)
	}
	return out.String(), nil
}

func readNode(decoder *json.Decoder) (*yaml.Node, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode}
	switch token := token.(type) {
	case nil:
		node.Value = "null"
	case string:
		node = stringNode(token)
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for decoder.More() {
			child, err := readNode(decoder)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = decoder.Token()
	default:
		node.Value = fmt.Sprint(token)
	}
	return node, err
}

// stringNode quotes all but plain words, since YAML's readers disagree on
// whether on, 1:30 and 2026-01-01 are text.
func stringNode(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if !plainText.MatchString(text) || oldBoolean.MatchString(text) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

var (
	plainText  = regexp.MustCompile(`^[A-Za-z/][ -~]*$`)
	oldBoolean = regexp.MustCompile(`^(?i:y|n|yes|no|on|off)$`)
)

// list makes an empty list print as [] and not as null.
func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
