package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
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

// list makes an empty list print as [] and not as null.
func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

const formatMarkdown format = "markdown"

// planFormat is the value of --output for a plan.
type planFormat struct{ format }

func addPlanOutputFlag(cmd *cobra.Command) *planFormat {
	output := new(planFormat)
	cmd.Flags().VarP(output, "output", "o", "print json, yaml or markdown in place of text")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml", "markdown"}, cobra.ShellCompDirectiveNoFileComp))
	return output
}

func (f *planFormat) Set(text string) error {
	if strings.EqualFold(text, string(formatMarkdown)) {
		f.format = formatMarkdown
	} else if f.format.Set(text) != nil {
		return errors.New("give json, yaml, markdown or text")
	}
	return nil
}
