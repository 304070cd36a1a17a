package spec

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"pve-operator/internal/cloudconfig"
	"pve-operator/internal/pve/option"
)

// The vars of a snippet, from the document to the text that the guest gets.

// Var is the value of a placeholder: a text, or the name of a secret.
type Var struct {
	Text, Secret string
	// Hidden stands for a text that a dump left out.
	Hidden bool
}

// Vars are those of one snippet, by name. Even an empty one has the placeholders filled in.
type Vars map[string]Var

// builtInVars need no entry under vars.
var builtInVars = []string{"name", "index", "address"}

var varName = newFormat(cloudconfig.VarName, "a name of letters, digits, _ and -")

func (r *reader) vars(root *node) Vars {
	vars := Vars{}
	for _, n := range r.entries(root, func(n *node) string { return "." + n.key }) {
		switch {
		case !varName.pattern.MatchString(n.key):
			r.failKey(n, "this is not %s", varName.what)
		case slices.Contains(builtInVars, n.key):
			r.failKey(n, "every snippet has %s already; choose another name", alternatives(builtInVars))
		case n.shape == scalar:
			vars[n.key] = Var{Text: n.text}
		case n.shape != mapping || len(n.children) != 1 || (n.child("secret") == nil && n.child("hidden") == nil):
			r.fail(n, "give one text, or {secret: NAME}")
		default:
			if secret := r.secret(n); secret != nil {
				vars[n.key] = Var{Secret: secret.Name, Hidden: secret.Name == ""}
			}
		}
	}
	return vars
}

func (v Vars) tree() *node {
	if v == nil {
		return nil
	}
	n := inlineMap()
	for _, name := range slices.Sorted(maps.Keys(v)) {
		if given := v[name]; given.Secret != "" || given.Hidden {
			n.with(name, (&Secret{Name: given.Secret}).tree())
		} else {
			n.with(name, &node{shape: scalar, text: given.Text})
		}
	}
	return n
}

func (v Vars) over(base Vars) Vars {
	merged := Vars{}
	maps.Copy(merged, base)
	maps.Copy(merged, v)
	return merged
}

// SecretSnippet is a snippet that still lacks its secrets, which only the planner reads.
type SecretSnippet struct {
	template *cloudconfig.Template
	values   map[string]string
	// secrets maps a var's name to its secret's.
	secrets map[string]string
}

// secretStandIn has a secret's place while a snippet is checked.
const secretStandIn = "secret"

type compiled struct {
	template *cloudconfig.Template
	err      error
}

// fillSnippets returns the guest with its vars in its snippets. A replica's need no vars for that.
func (c *combiner) fillSnippets(d *Document, g *Guest, whole bool) *Guest {
	if len(g.Vars) == 0 && (g.Replica.Of == "" || len(g.Snippets) == 0) {
		return g
	}
	filled := *g
	filled.Snippets = maps.Clone(g.Snippets)
	for _, part := range option.Keys(g.Vars) {
		if _, inlined := g.Snippets[part]; !inlined && whole {
			c.fail(d, "config.cicustom."+part+".vars", "there is no snippet to put them in; give file or text beside vars")
		}
	}
	for _, part := range option.Keys(g.Snippets) {
		if text := g.Snippets[part]; text != "" && (g.Vars[part] != nil || g.Replica.Of != "") {
			if err := filled.fill(part, c.compile(text)); err != nil && whole {
				c.fail(d, "config.cicustom."+part, "%v", err)
			}
		}
	}
	return &filled
}

func (c *combiner) compile(text string) compiled {
	known, ok := c.templates[text]
	if !ok {
		known.template, known.err = cloudconfig.NewTemplate(text)
		put(&c.templates, text, known)
	}
	return known
}

func (g *Guest) fill(part string, snippet compiled) (err error) {
	if snippet.err != nil {
		return snippet.err
	}
	s := SecretSnippet{template: snippet.template, values: map[string]string{}}
	for _, name := range s.template.Names() {
		if s.values[name], err = g.valueOf(part, name); err != nil {
			return err
		}
		if secret := g.Vars[part][name].Secret; secret != "" {
			put(&s.secrets, name, secret)
		}
	}
	for _, name := range option.Keys(g.Vars[part]) {
		if word := likelyWord(name, s.template.Names()); word != "" && !slices.Contains(s.template.Names(), name) {
			return fmt.Errorf("the snippet has no ${{ %s }}; correct that var to %s, or take it out", name, word)
		}
	}
	text, err := s.render(s.values)
	if err != nil {
		return err
	}
	if g.Snippets[part] = text; len(s.secrets) > 0 {
		put(&g.SecretSnippets, part, s)
	}
	return nil
}

func (s SecretSnippet) render(values map[string]string) (string, error) {
	size := 0
	for _, name := range s.template.Names() {
		size += len(values[name])
	}
	if size > MaxSnippetBytes {
		return "", errSnippetTooLarge
	}
	text, err := s.template.Render(values)
	if len(text) > MaxSnippetBytes {
		return "", errSnippetTooLarge
	}
	return text, err
}

func (g *Guest) valueOf(part, name string) (string, error) {
	switch given, known := g.Vars[part][name]; {
	case given.Secret != "", given.Hidden:
		return secretStandIn, nil
	case known:
		return given.Text, nil
	case name == "name":
		return g.Name, nil
	case name == "index" && g.Replica.Of != "":
		return strconv.Itoa(g.Replica.Index), nil
	case name == "index":
		return "", errors.New("${{ index }} is a replica's number, and this guest is none; give replicas, or use a var of your own")
	case name == "address" && len(g.staticAddresses()) > 0:
		return g.staticAddresses()[0].IP, nil
	case name == "address":
		return "", errors.New("${{ address }} is the guest's first static address, and it has none; give ipconfig0 an ip")
	}
	advice := "add it under vars"
	if word := likelyWord(name, slices.Concat(builtInVars, option.Keys(g.Vars[part]))); word != "" {
		advice = fmt.Sprintf("correct it to %s", word)
	}
	return "", fmt.Errorf("${{ %s }} has no value; %s, or write $${{ %[1]s }} for that text itself", name, advice)
}

// SecretNames returns the secrets that the guest needs.
func (g *Guest) SecretNames() (names []string) {
	for _, secret := range []*Secret{g.Password, g.Create.Password} {
		if secret != nil && secret.Name != "" {
			names = append(names, secret.Name)
		}
	}
	for _, s := range g.SecretSnippets {
		names = slices.AppendSeq(names, maps.Values(s.secrets))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// WithSecrets returns the guest with the secrets in its snippets, or else the guest as it is and why.
func (g *Guest) WithSecrets(read func(name string) (string, error)) (*Guest, error) {
	if len(g.SecretSnippets) == 0 {
		return g, nil
	}
	filled := *g
	filled.Snippets = maps.Clone(g.Snippets)
	for _, part := range option.Keys(g.SecretSnippets) {
		s := g.SecretSnippets[part]
		var err error
		values := maps.Clone(s.values)
		for _, name := range option.Keys(s.secrets) {
			if values[name], err = read(s.secrets[name]); err != nil {
				return g, fmt.Errorf("secret %s: %w", s.secrets[name], err)
			}
		}
		if filled.Snippets[part], err = s.render(values); err != nil {
			return g, fmt.Errorf("the %s snippet, %w", part, err)
		}
	}
	return &filled, nil
}
