package diff

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
	"pve-operator/internal/vendordata"
)

// The name of a VM's vendor snippet holds the id of its mounting, and that part
// of it changes only while the VM is stopped. So the config always says what a
// running VM was told to mount, whoever started, restored or migrated it.

// mountsField stands for mp, fs and persist together, in a plan and in status.
const mountsField = "mounts"

var (
	mountingInName = regexp.MustCompile(`-mounts-([0-9a-f]{8})-[0-9a-f]{12}(-blank-[0-9a-f]+)?\.yaml$`)
	blankInName    = regexp.MustCompile(`-blank-[0-9a-f]+\.yaml`)
)

func mountingOf(snippet string) string {
	if match := mountingInName.FindStringSubmatch(snippet); match != nil {
		return match[1]
	}
	return ""
}

func (p *Diff) vendorSnippet() string { return p.Have.Coming("cicustom")["vendor"] }

// mountSnippet returns the vendor data: our script, and then the document's own.
func (p *Diff) mountSnippet() snippet {
	layout, own := p.Mounting.layout(), p.Want.Snippets["vendor"]
	text, suffix := vendordata.Compose(layout, own), ""
	lasting := text
	if slices.ContainsFunc(layout.Mounts, func(m vendordata.Mount) bool { return m.Format }) {
		for i := range layout.Mounts {
			layout.Mounts[i].Format = false
		}
		lasting, suffix = vendordata.Compose(layout, own), fmt.Sprintf("-blank-%.8s", stored.Fingerprint(text))
	}
	return snippet{name: fmt.Sprintf("%s-mounts-%s-%.12s%s.yaml", p.Ref.Name, p.Mounting.ID(), stored.Fingerprint(lasting), suffix), text: text}
}

// onlyEndsFormatting reports whether two values of cicustom differ in nothing that a guest would notice.
func onlyEndsFormatting(have, next option.Value) bool {
	lasting := func(value option.Value) string {
		return fmt.Sprint(value.With("vendor", blankInName.ReplaceAllString(value["vendor"], ".yaml")))
	}
	return lasting(have) == lasting(next)
}

// Remounts reports whether the VM's vendor data mounts something else than its document says.
func (p *Diff) Remounts() bool {
	has := mountingOf(p.vendorSnippet())
	if id := p.Mounting.ID(); id != "" {
		return has != id
	}
	named := p.Want.Settings["cicustom"]["vendor"]
	return has != "" && has != mountingOf(named) && (named != "" || p.managesVendor())
}

func (p *Diff) managesVendor() bool {
	return p.Want.Snippets["vendor"] != "" || slices.Contains(p.Have.Mark.Managed["cicustom"], "vendor")
}

// deferMounts leaves the vendor data as it is, where new mounts cannot take effect now.
func (p *builder) deferMounts(wanted map[string]option.Value) {
	if !p.Remounts() || (!p.Have.Running && p.mountsRefused == nil) {
		return
	}
	kept := p.vendorSnippet()
	if !p.managesVendor() && p.Want.Settings["cicustom"]["vendor"] == "" {
		kept = "" // What is not named stays anyway.
	}
	if wanted["cicustom"] = wanted["cicustom"].With("vendor", kept); len(wanted["cicustom"]) == 0 {
		delete(wanted, "cicustom")
	}
}

// compareMounts describes a change of the mounts, and keeps their records.
func (p *builder) compareMounts() {
	if p.Have.Mark.Operation != nil {
		p.State.Unchecked = false
	}
	p.mountsRefused = cmp.Or(p.runsNoScript(), p.changesFileSystem())
	p.hold(p.mountsRefused)
	remounts := p.Remounts()
	if remounts {
		p.change(mountsField, describeMounts(p.State.Mounts), cmp.Or(describeMounts(p.mounts()), "none"), p.cost(option.Restart), "")
		p.noteMounts()
		p.noteGivenUp()
	} else if p.State.Mounts = (stored.Mounts{}); p.Next.Mounts == p.Mounting.ID() {
		p.State.Mounts = p.mounts()
	}
	if remounts && p.Mounting.ID() == "" {
		p.notef("without our vendor data, its former mp paths stay mounted or locked until its next rebuild; to free them, drop mp alone first, and restart it")
	}
	for i, record := range p.Next.Volumes {
		at := slices.IndexFunc(p.Mounting.Mounts, func(m step.Mount) bool { return p.Wants(record, m.Slot) })
		switch {
		case at >= 0 && record.ID != "":
			p.Next.Volumes[i].Serial = p.Mounting.Mounts[at].Serial
			p.Next.Volumes[i].Persists = at == 0 && p.Mounting.keepsState()
		case record.Persists && remounts && p.Mounting.keepsState():
			p.notef("what persist has kept stays on the volume %s, and is not carried over to %s", record.Name, p.Mounting.Mounts[0].Slot)
		case !remounts:
			p.Next.Volumes[i].Serial, p.Next.Volumes[i].Persists = "", false
		}
	}
	if len(p.Mounting.Mounts) == 0 {
		p.Next.Mounts = ""
	}
}

// mounts returns what the document asks for, in the form that the store keeps.
func (p *Diff) mounts() stored.Mounts {
	mounts := stored.Mounts{Persist: p.Mounting.persist}
	for _, m := range p.Mounting.Mounts {
		mounts.Volumes = append(mounts.Volumes, stored.Mount{Name: mark.RecordName(m.Slot, p.Want.Volumes[m.Slot]), Slot: m.Slot, Path: m.Path, FS: m.FS})
	}
	return mounts
}

func describeMounts(mounts stored.Mounts) string {
	var parts []string
	for _, m := range mounts.Volumes {
		parts = append(parts, fmt.Sprintf("%s at %s (%s)", m.Slot, m.Path, m.FS))
	}
	if len(mounts.Persist) > 0 {
		parts = append(parts, "persist "+strings.Join(mounts.Persist, " "))
	}
	return strings.Join(parts, ", ")
}

func pathsOf(mounts stored.Mounts) []string {
	paths := slices.Clone(mounts.Persist)
	for _, m := range mounts.Volumes {
		paths = append(paths, m.Path)
	}
	return paths
}

// noteGivenUp names the paths that go back to the boot disk.
func (p *builder) noteGivenUp() {
	kept := pathsOf(p.mounts())
	for _, path := range pathsOf(p.State.Mounts) {
		if !slices.Contains(kept, path) {
			p.notef("%s is no longer kept: it goes back to the boot disk, and its files stay on their volume", path)
		}
	}
}

// changesFileSystem refuses another fs for a volume that is mounted, at which the VM would power off.
func (p *Diff) changesFileSystem() *step.Outcome {
	return step.Each(p.mounts().Volumes, func(want stored.Mount) *step.Outcome {
		return step.Each(p.State.Mounts.Volumes, func(has stored.Mount) *step.Outcome {
			return step.Refuse("config."+want.Slot+".fs", status.Unsupported, "leave fs as it was; or take mp off, restart the VM, and make the file system yourself",
				"%s holds %s, and a volume is never formatted again", want.Slot, has.FS).If(has.Name == want.Name && has.FS != want.FS)
		})
	})
}

// noteMounts says what the next start does to each volume that has not been mounted yet.
func (p *builder) noteMounts() {
	for _, m := range p.Mounting.Mounts {
		switch record := p.recordOf(m.Slot); {
		case record != nil && record.Mounted:
		case !m.Format:
			p.notef("%s was not made blank by us, so it is never formatted; unless it holds %s, with no partition table, the guest powers off at boot", m.Slot, m.FS)
		case record != nil:
			p.notef("%s is formatted as %s if it is blank; if it holds anything but %[2]s, the guest powers off at boot", m.Slot, m.FS)
		}
	}
}

// isMounted reports whether the running VM was told to mount a drive.
func (p *Diff) isMounted(d cluster.Drive) bool {
	record := p.Next.RecordOf(d.Volume)
	return p.Have.Running && record != nil && record.Serial != "" && mountingOf(p.vendorSnippet()) != ""
}

// OwesMountCheck reports whether the VM's mounts have not been seen since they
// changed, or since we started it outside an operation.
func (p *Diff) OwesMountCheck() bool {
	return len(p.Mounting.Mounts) > 0 && !p.Remounts() && (p.Next.Mounts != p.Mounting.ID() || p.State.Unchecked)
}

// runsNoScript refuses mp for what a VM has in Proxmox, and its document does not name.
func (p *Diff) runsNoScript() *step.Outcome {
	if len(p.Mounting.Mounts) == 0 {
		return nil
	}
	field, vendor := "config."+p.Mounting.Mounts[0].Slot+".mp", p.vendorSnippet()
	if key, cause := spec.CannotMount(p.Setting); cause != "" {
		return step.Refuse(field, status.Unsupported, "leave mp out, or name another "+key, "by the %s of %s, %s", key, p.Have, cause)
	}
	return step.Refuse(field, status.Unsupported, "give that snippet as cicustom: {vendor: {file: PATH}}",
		"the script that mounts it would replace the vendor data of %s, %s", p.Have, vendor).If(vendor != "" && mountingOf(vendor) == "" && !p.managesVendor())
}

// CannotMount waits while a start would not bring the mounts that the document names.
func (p *Diff) CannotMount() *step.Outcome {
	for _, m := range p.Mounting.Mounts {
		if d := p.driveOf(m.Slot); (!d.IsDisk() || d.IsUnused()) && !slices.ContainsFunc(p.edits, func(e edit) bool { return e.key == m.Slot }) {
			return step.Wait(status.VolumeMissing, "pvectl describe "+p.Ref.String(), "%s is not started without the volume for %s", p.Have, m.Path)
		}
	}
	if p.Mounting.ID() == "" || !p.Remounts() {
		return nil
	}
	return cmp.Or(p.cannotWriteSnippets(), p.mountsRefused)
}

func (p *Diff) cannotWriteSnippets() *step.Outcome {
	if _, _, err := p.Images.SnippetPlace(p.Have.Node); err != nil {
		return step.WaitFor(noSnippets(err))
	}
	return nil
}
