package spec

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
)

// String names the secret, and never shows its text.
func (s Secret) String() string {
	if s.Name != "" {
		return "secret " + s.Name
	}
	return "(hidden)"
}

// Format keeps the text out of every verb of fmt, %#v included.
func (s Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, s.String()) }

// MarshalJSON keeps the text out of logs and messages. Only Document.JSON and
// YAML write it.
func (s Secret) MarshalJSON() ([]byte, error) { return json.Marshal(s.String()) }

// secret reads a password. Its messages repeat nothing of what was typed.
func (r *reader) secret(n *node) *Secret {
	const forms = "give {secret: NAME}, or the password in quotes"
	switch {
	case n.shape == scalar:
		text := strings.TrimRight(n.text, "\n")
		if strings.TrimSpace(text) != "" && !strings.ContainsFunc(text, unicode.IsControl) {
			return &Secret{Text: text}
		}
		r.fail(n, "the password is empty, or holds a line break or control character; "+forms)
	case n.shape != mapping || len(n.children) != 1:
		r.fail(n, forms)
	case sameWord(n.children[0].key, "hidden"):
		r.hidden(n.children[0])
		return &Secret{}
	case !sameWord(n.children[0].key, "secret"):
		r.fail(n, forms)
	case plainName.pattern.MatchString(n.children[0].text):
		return &Secret{Name: n.children[0].text}
	default:
		r.fail(n.children[0], "this is not %s; name a file in the orchestrator's secrets folder", plainName.what)
	}
	return nil
}

func (r *reader) hidden(n *node) {
	if hidden, _ := parseBool(n.text); !isTrue(hidden) {
		r.fail(n, "only hidden: true has a meaning, which is to keep what is stored")
	}
}

// Redacted returns the document with its literal passwords hidden.
func (d *Document) Redacted() *Document {
	return d.withGuest(func(g *Guest) {
		g.Password, g.Create.Password = g.Password.hidden(), g.Create.Password.hidden()
	})
}

// Brief returns the document with its passwords and the text of its snippets hidden.
func (d *Document) Brief() *Document {
	return d.Redacted().withGuest(func(g *Guest) {
		parts := g.Snippets
		g.Snippets = nil
		for part := range parts {
			put(&g.Snippets, part, "")
		}
	})
}

// WithSecretsOf returns the document with its hidden passwords and snippets
// taken from stored, which may be nil.
func (d *Document) WithSecretsOf(stored *Document) *Document {
	if stored == nil || stored.Guest == nil {
		return d
	}
	return d.withGuest(func(g *Guest) {
		g.Password = g.Password.or(stored.Guest.Password)
		g.Create.Password = g.Create.Password.or(stored.Guest.Create.Password)
		parts := g.Snippets
		g.Snippets = nil
		for part, text := range parts {
			if text == "" {
				text = stored.Guest.Snippets[part]
			}
			put(&g.Snippets, part, text)
		}
	})
}

// withGuest returns a shallow copy of the document, with its guest changed.
func (d *Document) withGuest(change func(*Guest)) *Document {
	if d.Guest == nil {
		return d
	}
	document, guest := *d, *d.Guest
	change(&guest)
	document.Guest = &guest
	return &document
}

func (s *Secret) hidden() *Secret {
	if s == nil {
		return nil
	}
	return &Secret{Name: s.Name}
}

func (s *Secret) or(stored *Secret) *Secret {
	if s != nil && *s == (Secret{}) && stored != nil {
		return stored
	}
	return s
}
