package spec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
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
		r.fail(n.children[0], "this is not %s; name a secret, as pvectl secret list shows it", plainName.what)
	}
	return nil
}

func (r *reader) hidden(n *node) {
	if hidden, _ := parseBool(n.text); !isTrue(hidden) {
		r.fail(n, "only hidden: true has a meaning, which is to keep what is stored")
	}
}

// Redacted returns the document with its literal passwords, or a Notifier's URL, hidden.
func (d *Document) Redacted() *Document {
	if d.Notifier != nil {
		return d.withURL(d.Notifier.URL.hidden())
	}
	return d.withGuests(func(g *Guest, _ int) {
		g.Password, g.Create.Password = g.Password.hidden(), g.Create.Password.hidden()
	})
}

// Brief returns the document with its passwords, its snippets and their vars hidden.
func (d *Document) Brief() *Document {
	brief, _ := d.Redacted().Hiding(func(string) bool { return true })
	return brief
}

// Hiding returns the document with some snippets and vars hidden, and their parts of cicustom.
// A var is judged as the line NAME: VALUE.
func (d *Document) Hiding(hides func(text string) bool) (_ *Document, parts []string) {
	d = d.withGuests(func(g *Guest, _ int) {
		for part, text := range g.Snippets {
			if hides(text) {
				g.Snippets[part], parts = "", append(parts, part)
			}
		}
		for part, vars := range g.Vars {
			for name, given := range vars {
				if given.Secret == "" && hides(name+": "+given.Text) {
					vars[name], parts = Var{Hidden: true}, append(parts, part)
				}
			}
		}
	})
	slices.Sort(parts)
	return d, slices.Compact(parts)
}

// WithSecretsOf returns the document with its hidden passwords, snippets and vars
// taken from stored, which may be nil.
func (d *Document) WithSecretsOf(stored *Document) *Document {
	if stored != nil && stored.Notifier != nil && d.Notifier != nil {
		return d.withURL(d.Notifier.URL.or(stored.Notifier.URL))
	}
	if stored == nil || stored.Guest == nil {
		return d
	}
	return d.withGuests(func(g *Guest, index int) {
		from := stored.Guest
		if index > 0 {
			from = cmp.Or(from.Each[index], &Guest{})
		}
		g.Password, g.Create.Password = g.Password.or(from.Password), g.Create.Password.or(from.Create.Password)
		for part, text := range g.Snippets {
			g.Snippets[part] = cmp.Or(text, from.Snippets[part])
		}
		for part, vars := range g.Vars {
			for name, given := range vars {
				if earlier, known := from.Vars[part][name]; given.Hidden && known {
					vars[name] = earlier
				}
			}
		}
	})
}

// withGuests returns a copy of the document, with a change to its guest, whose index is
// zero, and to each override. The change may write to their snippets and vars.
func (d *Document) withGuests(change func(g *Guest, index int)) *Document {
	if d.Guest == nil {
		return d
	}
	changed := func(g Guest, index int) *Guest {
		g.Snippets, g.Vars, g.Each = maps.Clone(g.Snippets), maps.Clone(g.Vars), maps.Clone(g.Each)
		for part, vars := range g.Vars {
			g.Vars[part] = maps.Clone(vars)
		}
		change(&g, index)
		return &g
	}
	document := *d
	document.Guest = changed(*d.Guest, 0)
	for index, own := range d.Guest.Each {
		document.Guest.Each[index] = changed(*own, index)
	}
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
