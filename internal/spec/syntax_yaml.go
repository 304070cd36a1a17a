package spec

import (
	"errors"
	"io"
	"iter"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

var (
	errTooDeep = errors.New("nested too deep")

	yamlLimits = yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthFunc(func(depth int, _ *loaderlimits.DepthContext) error {
		if depth > MaxDepth {
			return errTooDeep
		}
		return nil
	})))
)

// yamlDocuments yields the documents of text. Each part between two lines of --- is parsed
// alone, so a syntax error in one hides no mistake in the next, and memory does not grow
// with the file.
func yamlDocuments(text string, b *budget) iter.Seq2[*node, *textError] {
	return func(yield func(*node, *textError) bool) {
		part, start, offset, line, filled := yamlPart{budget: b}, 0, 0, int32(0), false
		for content := range strings.Lines(text) {
			rest, marker := strings.CutPrefix(content, "---")
			if marker && (rest == "" || strings.ContainsRune(" \t\n", rune(rest[0]))) {
				if part.text = text[start:offset]; filled && !part.read(yield) {
					return
				}
				start, part.linesBefore, filled = offset, line, !isBlank(rest)
			} else if !filled {
				filled = !isBlank(content) && !strings.HasPrefix(content, "%YAML")
			}
			offset += len(content)
			line++
		}
		if part.text = text[start:]; filled {
			part.read(yield)
		}
	}
}

func isBlank(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

type yamlPart struct {
	text        string
	linesBefore int32
	budget      *budget
}

// read yields the part's documents, and reports whether to go on.
func (p *yamlPart) read(yield func(*node, *textError) bool) bool {
	if len(p.text) > MaxDocumentBytes {
		return yield(nil, tooLarge(p.position(1, 1)))
	}
	loader, err := yaml.NewLoader(strings.NewReader(p.text), yamlLimits)
	for err == nil {
		var document yaml.Node
		if err = loader.Load(&document); err != nil {
			break
		}
		roots := document.Content
		if len(roots) == 1 && roots[0].Kind == yaml.SequenceNode && len(roots[0].Content) > 0 {
			roots = roots[0].Content
		}
		for _, root := range roots {
			if !yield(p.document(root)) {
				return false
			}
		}
	}
	return errors.Is(err, io.EOF) || yield(nil, p.explain(err))
}

func (p *yamlPart) document(root *yaml.Node) (*node, *textError) {
	if err := p.budget.startDocument(p.position(root.Line, root.Column)); err != nil {
		return nil, err
	}
	if root.Kind == yaml.SequenceNode && len(root.Content) == 0 {
		return &node{}, nil
	}
	return p.convert(root, 0)
}

func (p *yamlPart) position(line, column int) position {
	return position{p.linesBefore + int32(max(line, 1)), int32(max(column, 1))}
}

// convert expands aliases within the budget. One that holds itself ends at the
// limit of depth.
func (p *yamlPart) convert(from *yaml.Node, depth int) (*node, *textError) {
	at := p.position(from.Line, from.Column)
	if from.Kind == yaml.AliasNode {
		from = from.Alias
	}
	if err := p.budget.spend(at, depth, len(from.Value)); err != nil {
		return nil, err
	}
	if from.Style&yaml.TaggedStyle != 0 && !knownTags[from.ShortTag()] {
		return nil, &textError{at: at, message: "YAML tags are not supported; put a value that starts with ! in quotes"}
	}
	n := &node{at: at, keyAt: at}
	switch {
	case from.Kind == yaml.MappingNode:
		n.shape = mapping
		return n, p.entries(n, from, depth+1)
	case from.Kind == yaml.SequenceNode:
		n.shape = list
		for _, item := range from.Content {
			child, err := p.convert(item, depth+1)
			if err != nil {
				return nil, err
			}
			n.adopt(child)
		}
	case from.ShortTag() != "!!null":
		n.shape, n.text = scalar, from.Value
	}
	return n, nil
}

var knownTags = map[string]bool{"!!str": true, "!!int": true, "!!float": true, "!!bool": true, "!!null": true, "!!map": true, "!!seq": true, "!!merge": true}

func (p *yamlPart) entries(n *node, from *yaml.Node, depth int) *textError {
	var merged []*node
	n.children = make([]*node, 0, len(from.Content)/2)
	for i := 0; i+1 < len(from.Content); i += 2 {
		key := from.Content[i]
		keyAt := p.position(key.Line, key.Column)
		if key.Kind != yaml.ScalarNode {
			return &textError{at: keyAt, message: "a key must be a word; if this is a template's {{ placeholder }}, fill it in first"}
		}
		p.budget.count(len(key.Value))
		child, err := p.convert(from.Content[i+1], depth)
		switch {
		case err != nil:
			return err
		case key.ShortTag() != "!!merge":
			child.key, child.keyAt = key.Value, keyAt
			n.adopt(child)
		case child.shape == list:
			merged = append(merged, child.children...)
		default:
			merged = append(merged, child)
		}
	}
	return mergeInto(n, merged)
}

// mergeInto applies YAML's << key: the map's own keys win, then the earlier maps'.
func mergeInto(n *node, maps []*node) *textError {
	if len(maps) == 0 {
		return nil
	}
	taken := map[string]bool{}
	for _, child := range n.children {
		taken[child.key] = true
	}
	for _, other := range maps {
		if other.shape != mapping {
			return &textError{at: other.at, message: "<< takes a map or a list of maps"}
		}
		for _, child := range other.children {
			if !taken[child.key] {
				taken[child.key] = true
				n.adopt(child)
			}
		}
	}
	return nil
}

// explain words a syntax error. It never repeats the text, which may be a password.
func (p *yamlPart) explain(err error) *textError {
	var load *yaml.LoadError
	if !errors.As(err, &load) {
		return &textError{at: p.position(1, 1), message: "not valid YAML"}
	}
	mark, message := load.Mark, load.Message
	if strings.Contains(message, "end of stream") || strings.Contains(message, "expected ':'") {
		mark = load.ContextMark
	}
	at := p.position(mark.Line, mark.Column)
	lines := strings.Split(p.text, "\n")
	index := min(max(mark.Line, 1), len(lines)) - 1
	line := lines[index]
	// A key with a no-break space is plain text to YAML, which stumbles a line later.
	if index > 0 && strings.Contains(lines[index-1], ":\u00a0") {
		line, at = lines[index-1], p.position(index, 1)
	}
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t\u00a0"))]
	switch {
	case strings.Contains(message, errTooDeep.Error()):
		return tooDeep(at)
	case strings.Contains(indent, "\t"):
		message = "the line is indented with a tab; use spaces"
	case strings.Contains(line, "\u00a0"):
		message = "the line holds a no-break space, as text copied from a web page does; use plain spaces"
	case strings.HasPrefix(line, "```"):
		message = "this is the fence of a Markdown code block; remove the line"
	case strings.HasPrefix(line, "<<<<<<<") || strings.HasPrefix(line, "=======") || strings.HasPrefix(line, ">>>>>>>"):
		message = "this is the mark of a merge conflict; resolve it"
	case strings.Contains(message+load.ContextMsg, "anchor") || strings.Contains(load.ContextMsg, "alias"):
		message = "this alias has no anchor earlier in its document; put a value that starts with * or & in quotes, and share settings between documents with a Profile"
	case strings.Contains(message, "end of stream"):
		message = "the quote that opens here is never closed"
	case strings.Contains(message, "mapping values are not allowed"):
		message += "; check the indentation and the space after each key's colon, and put a value that holds \": \" in quotes"
	case strings.Contains(message, "cannot start any token"):
		message = "a value cannot start with this character; put it in quotes"
	case strings.Contains(message, "expected key"):
		message += "; check the indentation and the quotes"
	case load.ContextMsg != "":
		message += " " + load.ContextMsg
	}
	return &textError{at: at, message: "not valid YAML: " + message}
}
