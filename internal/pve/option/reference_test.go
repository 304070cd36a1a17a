package option_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/testkit/shared"
)

var update = flag.Bool("update", false, "rewrite docs/options.md from the table")

const updateCommand = "go test ./internal/pve/option -run Reference -update"

func TestReferencePageIsCurrent(t *testing.T) {
	path, want := filepath.Join(shared.ModuleRoot(t), "docs", "options.md"), referencePage()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("docs/options.md is stale (%v); run: %s", err, updateCommand)
	}
}

const referenceIntroduction = `# Options

The keys under ` + "`config`" + ` are Proxmox's own, as ` + "`qm config` and `pct config`" + ` print them. This page lists those of
Proxmox VE 8.4 and 9, for [VMs](#vm) and [containers](#container). An option that a later release adds goes under
` + "`extra`" + `, unchecked. [Documents](documents.md) says how a slot names its volume.

- An option with sub-keys is a property string or a map. The sub-key marked *bare* needs no name in a string.
- Values are compared by meaning: sizes, booleans, defaults, the order of keys and tags, and the letter case of a MAC
  make no difference. A sub-key that the document does not name is left alone.
- **Change** is what Proxmox does with a change to a running guest: *live* is in force at once, *restart* waits for a
  stop and a start, and *create only* needs ` + "`pvectl rebuild --recreate`" + `.
- **Needs** is the token's privilege. No token may set what needs ` + "`root@pam`" + `: such an option is compared, and a
  mismatch waits with the command to run on the node.

<!-- Made from the table in internal/pve/option by: ` + updateCommand + ` -->
`

type page struct{ strings.Builder }

func (p *page) table(heading string, columns ...string) {
	fmt.Fprintf(p, "\n%s\n\n", heading)
	p.row(columns...)
	p.WriteString("|" + strings.Repeat("---|", len(columns)) + "\n")
}

func (p *page) row(cells ...string) {
	for _, cell := range cells {
		p.WriteString(strings.TrimRight("| "+strings.ReplaceAll(cell, "|", `\|`), " ") + " ")
	}
	p.WriteString("|\n")
}

func referencePage() string {
	var p page
	p.WriteString(referenceIntroduction)
	p.guest("VM", option.For(option.VM).Options())
	p.guest("Container", option.For(option.Container).Options())
	return p.String()
}

func (p *page) guest(kind string, options []*option.Option) {
	// Options that share most sub-keys, as the drives do, share a table.
	var sections []string
	members := map[string][]*option.Option{}
	p.table("## "+kind, "Option", "Meaning", "Takes", "Default", "Change", "Needs")
	for _, o := range options {
		if o.Refusal != "" {
			continue
		}
		takes, needs := o.Type.Describe(), o.Privilege
		if o.HasSubKeys() {
			section := kind + " " + cmp.Or(map[option.Role]string{option.Drive: "drives", option.Mount: "volumes"}[o.Role], o.Name)
			if members[section] == nil {
				sections = append(sections, section)
			}
			members[section] = append(members[section], o)
			takes = "[sub-keys](#" + strings.ToLower(strings.ReplaceAll(section, " ", "-")) + ")"
		}
		if summary := o.RootSummary(); summary != "" {
			needs += "; " + option.RootOnly + " for " + summary
		}
		p.row(keyRange(o), o.Description+releases(o.Releases), takes, code(o.Format(o.DefaultValue())), o.EffectSummary(), needs)
	}
	for _, section := range sections {
		p.subKeys(section, members[section])
	}
	p.table("### "+kind+" keys that are refused", "Key", "Why")
	for _, o := range options {
		if o.Refusal != "" {
			p.row(keyRange(o), o.Refusal)
		}
	}
}

func (p *page) subKeys(section string, options []*option.Option) {
	p.table("### "+section, "Sub-key", "Meaning", "Takes", "Default")
	listed := map[string]bool{}
	for _, o := range options {
		for _, sub := range o.SubKeys {
			if listed[sub.Name] {
				continue
			}
			listed[sub.Name] = true
			if sub.Refusal != "" {
				p.row(code(sub.Name), "Refused: "+sub.Refusal+".", "", "")
				continue
			}
			p.row(subKeyTitle(sub), sub.Description+onlyOn(sub.Name, options)+releases(sub.Releases), sub.Type.Describe(), code(sub.Default))
		}
	}
}

func subKeyTitle(sub option.SubKey) string {
	title := code(strings.Join(append([]string{sub.Name}, sub.Aliases...), "` or `"))
	if sub.Bare {
		title += ", bare"
	}
	if sub.Required {
		title += ", required"
	}
	return title
}

func onlyOn(subKey string, options []*option.Option) string {
	var names []string
	for _, o := range options {
		if slices.Contains(o.SubKeyNames(), subKey) {
			names = append(names, code(o.Name))
		}
	}
	if len(names) == len(options) {
		return ""
	}
	return " Only on " + strings.Join(names, ", ") + "."
}

func keyRange(o *option.Option) string {
	if o.Slots == 0 {
		return code(o.Name)
	}
	return fmt.Sprintf("`%s0` to `%s%d`", o.Name, o.Name, o.Slots-1)
}

func releases(r option.Releases) string {
	switch {
	case r.Since != 0:
		return fmt.Sprintf(" Since Proxmox VE %d.", r.Since)
	case r.Until != 0:
		return fmt.Sprintf(" Up to Proxmox VE %d.", r.Until)
	}
	return ""
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}
