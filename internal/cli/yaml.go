package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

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
