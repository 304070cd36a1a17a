package cloudconfig

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// quoting is what surrounds a placeholder.
type quoting int

const (
	// unquoted is in a script or a Jinja tag, whose quoting we do not follow.
	unquoted quoting = iota
	inComment
	doubleQuoted
	singleQuoted
	literalBlock
	foldedBlock
)

// quotingOf counts a plain scalar as double-quoted, which it is made.
func quotingOf(style yaml.Style) quoting {
	switch {
	case style&yaml.SingleQuotedStyle != 0:
		return singleQuoted
	case style&yaml.LiteralStyle != 0:
		return literalBlock
	case style&yaml.FoldedStyle != 0:
		return foldedBlock
	}
	return doubleQuoted
}

// oneWord matches what every shell reads as itself.
var oneWord = regexp.MustCompile(`^[\w.,:/@%+=-]+$`)

// write returns the text that stands for a value, or advice if there is none.
func (p placeholder) write(value string) (text, advice string) {
	const useQuotes = "put the placeholder in double quotes"
	printable := !strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && r != '\n' && needsEscape(r) })
	oneLine, padded := printable && !strings.Contains(value, "\n"), value == "" || value != strings.TrimSpace(value)
	switch {
	case p.quoting == inComment:
		return p.name, ""
	case !utf8.ValidString(value):
		return "", "give it as UTF-8, or in base64"
	case p.raw && strings.Contains(value, "{%"):
		return "", "put the placeholder outside Jinja's raw block"
	case p.quoting == unquoted && !oneWord.MatchString(value):
		return "", "outside YAML a value may only have letters, digits and _ . , : / @ % + = -, so use a #cloud-config that writes it to a file"
	case (p.quoting == singleQuoted || p.quoting == foldedBlock) && (!oneLine || padded),
		p.quoting == literalBlock && (!printable || (p.opensBlock && (value == "" || unicode.IsSpace(rune(value[0]))))):
		return "", useQuotes
	case p.quoting == doubleQuoted:
		value = escape(value)
	case p.quoting == singleQuoted:
		value = strings.ReplaceAll(value, "'", "''")
	case p.quoting == literalBlock:
		value = strings.ReplaceAll(value, "\n", "\n"+strings.Repeat(" ", p.indent))
	}
	if p.jinja && !p.raw {
		value = strings.ReplaceAll(value, "{", `{{ "{" }}`)
	}
	return value, ""
}

// needsEscape is true for what YAML takes for a line break, or does not take at all.
func needsEscape(r rune) bool {
	return unicode.IsControl(r) || strings.ContainsRune("\u2028\u2029\ufeff\ufffe\uffff", r)
}

// escape returns a text as it stands between double quotes, in YAML and in Ignition's JSON alike.
func escape(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			out.WriteString(`\` + string(r))
		case needsEscape(r):
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}
