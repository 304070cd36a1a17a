package cloudinit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/vendordata"
)

// The name of a VM's vendor snippet holds the id of its mounting, and that part
// of it changes only while the VM is stopped. So the config always says what a
// running VM was told to mount, whoever started, restored or migrated it.
var (
	mountingInName = regexp.MustCompile(`-mounts-([0-9a-f]{8})-[0-9a-f]{12}(-blank-[0-9a-f]+)?\.yaml$`)
	blankInName    = regexp.MustCompile(`-blank-[0-9a-f]+\.yaml`)
)

// Snippet is a file for cicustom. It is named for its content, so a changed
// Snippet is a changed option.
type Snippet struct{ Name, Text string }

// Snippets returns the files that we write for the guest, by part of cicustom.
func (p *Guest) Snippets() map[string]Snippet {
	files, public := map[string]Snippet{}, p.publicSnippets()
	for part, text := range p.Want.Snippets {
		files[part] = Snippet{Name: fmt.Sprintf("%s-%s-%.12s.yaml", p.Ref.Name, part, stored.Fingerprint(public[part])), Text: text}
	}
	if p.Mounting.ID() != "" {
		files["vendor"] = p.mountSnippet(public["vendor"])
	}
	return files
}

// publicSnippets returns the texts that names are made from. Every auditor sees a name, and
// could test guesses at a secret against a quick hash of the real text.
func (p *Guest) publicSnippets() map[string]string {
	public, _ := p.Set.Guests[p.Ref].WithSecrets(p.SecretHash) // LacksSecret has the error.
	return public.Snippets
}

// NamesOldSnippet reports whether a value of cicustom has user or vendor data that the
// document has replaced. We cannot read that back, so it may be one that formats.
func (p *Guest) NamesOldSnippet(cicustom option.Value) bool {
	files := p.Snippets()
	return slices.ContainsFunc([]string{"user", "vendor"}, func(part string) bool {
		file, ours := files[part]
		has := cicustom[part]
		// Vendor data with mounts was judged before it was written.
		return ours && has != "" && MountingOf(has) == "" && !strings.HasSuffix(has, ":snippets/"+file.Name)
	})
}

func MountingOf(snippet string) string {
	if match := mountingInName.FindStringSubmatch(snippet); match != nil {
		return match[1]
	}
	return ""
}

func (p *Guest) VendorSnippet() string { return p.Have.Coming("cicustom")["vendor"] }

// mountSnippet returns the vendor data: our script, and then the document's own.
func (p *Guest) mountSnippet(public string) Snippet {
	layout := p.Mounting.layout()
	text, suffix := vendordata.Compose(layout, p.Want.Snippets["vendor"]), ""
	if slices.ContainsFunc(layout.Mounts, func(m vendordata.Mount) bool { return m.Format }) {
		suffix = fmt.Sprintf("-blank-%.8s", stored.Fingerprint(vendordata.Compose(layout, public)))
		for i := range layout.Mounts {
			layout.Mounts[i].Format = false
		}
	}
	lasting := text
	if suffix != "" || public != p.Want.Snippets["vendor"] {
		lasting = vendordata.Compose(layout, public)
	}
	return Snippet{Name: fmt.Sprintf("%s-mounts-%s-%.12s%s.yaml", p.Ref.Name, p.Mounting.ID(), stored.Fingerprint(lasting), suffix), Text: text}
}

// OnlyEndsFormatting reports whether two values of cicustom differ in nothing that a guest would notice.
func OnlyEndsFormatting(have, next option.Value) bool {
	lasting := func(value option.Value) string {
		return fmt.Sprint(value.With("vendor", blankInName.ReplaceAllString(value["vendor"], ".yaml")))
	}
	return lasting(have) == lasting(next)
}

// Remounts reports whether the VM's vendor data mounts something else than its document says.
func (p *Guest) Remounts() bool {
	has := MountingOf(p.VendorSnippet())
	if id := p.Mounting.ID(); id != "" {
		return has != id
	}
	named := p.Want.Settings["cicustom"]["vendor"]
	return has != "" && has != MountingOf(named) && (named != "" || p.ManagesVendor())
}

func (p *Guest) ManagesVendor() bool {
	return p.Want.Snippets["vendor"] != "" || slices.Contains(p.Have.Mark.Managed["cicustom"], "vendor")
}

// SnippetPlace returns where the guest's snippets go, or why they cannot be written.
func (p *Guest) SnippetPlace() (storage string, nodes []string, wait *step.Outcome) {
	storage, nodes, err := p.Images.SnippetPlace(p.Node())
	switch {
	case p.LacksSecret != nil:
		wait = step.Wait(status.SecretMissing, "mend that; to store a secret: pvectl secret set NAME", "%v", p.LacksSecret)
	case err != nil:
		wait = step.Wait(status.StorageUnusable, "check that the node's agent runs, and that a storage takes the content snippets; see: pvectl doctor",
			"the snippets cannot be written: %v", err)
	}
	return storage, nodes, wait
}

// CannotWriteSnippets is the wait of SnippetPlace.
func (p *Guest) CannotWriteSnippets() *step.Outcome {
	_, _, wait := p.SnippetPlace()
	return wait
}
