package cloudconfig

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Template is a snippet with ${{ NAME }} in it. It knows how the text around each
// placeholder is quoted, so that a value stays text whatever it holds.
type Template struct {
	// between has the text before, between and after the placeholders.
	between      []string
	placeholders []placeholder
}

type placeholder struct {
	name    string
	line    int
	quoting quoting
	// indent is that of a block's lines. opensBlock is true for a block's first word, from which YAML takes that.
	indent     int
	opensBlock bool
	// jinja is true where cloud-init's Jinja reads the value after us, and raw in one of its raw blocks.
	jinja, raw bool
}

// VarName matches the name of a var.
const VarName = `[A-Za-z_][A-Za-z0-9_-]{0,63}`

var (
	placeholderText = regexp.MustCompile(`\$?\$\{\{ *(` + VarName + `) *\}\}`)
	rawBlock        = regexp.MustCompile(`(?s)\{%[-+]?\s*raw\s*-?%\}.*?\{%[-+]?\s*endraw`)
)

// compiler works on the snippet with a word in place of each placeholder, which YAML takes anywhere.
type compiler struct {
	Template
	text string
	// stem begins and ends each such word, and is nowhere in the snippet.
	stem  string
	words *regexp.Regexp
	// expressions are Jinja's, which get words too while the YAML is read.
	expressions []string
}

// NewTemplate finds a snippet's placeholders. $${{ NAME }} stands for ${{ NAME }} itself.
func NewTemplate(snippet string) (*Template, error) {
	c := compiler{stem: "Zq"}
	for strings.Contains(snippet, c.stem) {
		c.stem += "q"
	}
	c.words = regexp.MustCompile(c.stem + `([vj])(\d+)` + c.stem)
	c.text = placeholderText.ReplaceAllStringFunc(snippet, func(found string) string {
		if strings.HasPrefix(found, "$$") {
			return found[1:]
		}
		c.placeholders = append(c.placeholders, placeholder{name: strings.Trim(found, "${} ")})
		return c.word('v', len(c.placeholders)-1)
	})
	if len(c.placeholders) > maxPlaceholders {
		return nil, fmt.Errorf("there are more than %d placeholders; use fewer", maxPlaceholders)
	}
	if err := c.locate(); err != nil {
		return nil, err
	}
	c.between = c.words.Split(c.text, -1)
	return &c.Template, nil
}

const maxPlaceholders = 1000

func (c *compiler) word(sort byte, i int) string {
	return c.stem + string(sort) + strconv.Itoa(i) + c.stem
}

// placeholdersIn returns the indexes of the placeholders in a text.
func (c *compiler) placeholdersIn(text string) (indexes []int) {
	for _, match := range c.words.FindAllStringSubmatch(text, -1) {
		if i, _ := strconv.Atoi(match[2]); match[1] == "v" {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// locate says where each placeholder stands.
func (c *compiler) locate() error {
	masked, contentType := c.text, typeOf(c.text, "")
	for i := range c.placeholders {
		before, _, _ := strings.Cut(c.text, c.word('v', i))
		c.placeholders[i].line, c.placeholders[i].jinja = strings.Count(before, "\n")+1, contentType == typeTemplate
	}
	if contentType == typeTemplate {
		for _, i := range c.placeholdersIn(strings.Join(rawBlock.FindAllString(c.text, -1), "")) {
			c.placeholders[i].raw = true
		}
		masked = c.maskJinja()
		_, body, _ := strings.Cut(strings.TrimSpace(masked), "\n")
		contentType = typeOf(body, "")
	}
	isConfig := strings.HasPrefix(contentType, typeConfig)
	if len(c.placeholders) == 0 || (!isConfig && (contentType != "" || strings.Contains(strings.ToLower(masked), "mime-version:"))) {
		return nil
	}
	var document yaml.Node
	switch err := yaml.Load([]byte(masked), &document); {
	case err != nil && isConfig:
		return errors.New("it is not YAML, so no value can be put in as text; mend it, and have each Jinja branch hold whole entries")
	case err != nil || len(document.Content) == 0 || document.Content[0].Kind == yaml.ScalarNode:
		return nil //nolint:nilerr // Text that is no YAML, such as a script, takes its values as they are.
	}
	for _, i := range c.placeholdersIn(masked) {
		c.placeholders[i].quoting = inComment // unless a scalar has it
	}
	return c.walk(&document, masked)
}

func (c *compiler) maskJinja() string {
	return jinjaTag.ReplaceAllStringFunc(c.text, func(tag string) string {
		if !strings.HasPrefix(tag, "{{") {
			return ""
		}
		c.expressions = append(c.expressions, tag)
		return c.word('j', len(c.expressions)-1)
	})
}

func (c *compiler) unmask(text string) string {
	return c.words.ReplaceAllStringFunc(text, func(word string) string {
		match := c.words.FindStringSubmatch(word)
		if i, _ := strconv.Atoi(match[2]); match[1] == "j" {
			return c.expressions[i]
		}
		return word
	})
}

func (c *compiler) walk(n *yaml.Node, masked string) error {
	for _, child := range n.Content {
		if err := c.walk(child, masked); err != nil {
			return err
		}
	}
	indexes := c.placeholdersIn(n.Value)
	if n.Kind != yaml.ScalarNode || len(indexes) == 0 {
		return nil
	}
	for _, i := range indexes {
		p := &c.placeholders[i]
		inValue, _, _ := strings.Cut(n.Value, c.word('v', i))
		inSnippet, _, _ := strings.Cut(masked, c.word('v', i))
		p.quoting, p.indent, p.opensBlock = quotingOf(n.Style), len(lastLine(inSnippet))-len(lastLine(inValue)), strings.TrimSpace(inValue) == ""
	}
	if n.Style&^yaml.TaggedStyle == 0 {
		return c.quote(n.Value, indexes[0])
	}
	return nil
}

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }

// quote puts a plain scalar in double quotes, since no value could be escaped in it.
func (c *compiler) quote(scalar string, first int) error {
	plain, word := c.unmask(scalar), c.word('v', first)
	before, after, found := strings.Cut(c.text, plain)
	restOfLine, _, _ := strings.Cut(after, "\n")
	if p := c.placeholders[first]; !found || (p.jinja && strings.Contains(lastLine(before)+restOfLine, "{%")) || !strings.Contains(plain, word) {
		return fmt.Errorf("line %d: ${{ %s }} is in a value that spans lines or Jinja branches; put that value in double quotes", p.line, p.name)
	}
	c.text = before + `"` + c.unmask(escape(scalar)) + `"` + after
	return nil
}

// Names returns the name of each placeholder.
func (t *Template) Names() []string {
	names := make([]string, len(t.placeholders))
	for i, p := range t.placeholders {
		names[i] = p.name
	}
	return names
}

// Render returns the snippet with the values in it. Its errors repeat no value.
func (t *Template) Render(values map[string]string) (string, error) {
	if len(t.placeholders) == 0 {
		return t.between[0], nil
	}
	var out strings.Builder
	for i, p := range t.placeholders {
		text, advice := p.write(values[p.name])
		if advice != "" {
			return "", fmt.Errorf("line %d: the value of %s would not stay text there; %s", p.line, p.name, advice)
		}
		out.WriteString(t.between[i])
		out.WriteString(text)
	}
	return out.String() + t.between[len(t.placeholders)], nil
}
