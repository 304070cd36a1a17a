package plan

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"pve-operator/internal/mark"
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

func (g *Guest) vendorSnippet() string { return g.coming("cicustom")["vendor"] }

// mountSnippet returns the vendor data: our script, and then the document's own.
func (p *guestPlanner) mountSnippet() snippet {
	layout, own := p.mounting.layout(), p.want.Snippets["vendor"]
	text, suffix := vendordata.Compose(layout, own), ""
	lasting := text
	if slices.ContainsFunc(layout.Mounts, func(m vendordata.Mount) bool { return m.Format }) {
		for i := range layout.Mounts {
			layout.Mounts[i].Format = false
		}
		lasting, suffix = vendordata.Compose(layout, own), fmt.Sprintf("-blank-%.8s", fingerprint(text))
	}
	return snippet{name: fmt.Sprintf("%s-mounts-%s-%.12s%s.yaml", p.Ref.Name, p.mounting.id(), fingerprint(lasting), suffix), text: text}
}

// onlyEndsFormatting reports whether two values of cicustom differ in nothing that a guest would notice.
func onlyEndsFormatting(have, next option.Value) bool {
	lasting := func(value option.Value) string {
		return fmt.Sprint(with(value, "vendor", blankInName.ReplaceAllString(value["vendor"], ".yaml")))
	}
	return lasting(have) == lasting(next)
}

// remounts reports whether the VM's vendor data mounts something else than its document says.
func (p *guestPlanner) remounts() bool {
	has := mountingOf(p.have.vendorSnippet())
	if id := p.mounting.id(); id != "" {
		return has != id
	}
	named := p.want.Settings["cicustom"]["vendor"]
	return has != "" && has != mountingOf(named) && (named != "" || p.managesVendor())
}

func (p *guestPlanner) managesVendor() bool {
	return p.want.Snippets["vendor"] != "" || slices.Contains(p.have.Mark.Managed["cicustom"], "vendor")
}

// deferMounts leaves the vendor data as it is, where new mounts cannot take effect now.
func (p *guestPlanner) deferMounts(wanted map[string]option.Value) {
	if !p.remounts() || (!p.have.Running && !p.mountsRefused) {
		return
	}
	kept := p.have.vendorSnippet()
	if !p.managesVendor() && p.want.Settings["cicustom"]["vendor"] == "" {
		kept = "" // What is not named stays anyway.
	}
	if wanted["cicustom"] = with(wanted["cicustom"], "vendor", kept); len(wanted["cicustom"]) == 0 {
		delete(wanted, "cicustom")
	}
}

// compareMounts describes a change of the mounts, and keeps their records.
func (p *guestPlanner) compareMounts() {
	if p.have.Mark.Operation != nil {
		p.Known.Unchecked = false
	}
	p.mountsRefused = len(p.mounting.mounts) > 0 && p.check(p.runsNoScript)
	remounts := p.remounts()
	if remounts {
		p.change(mountsField, "", p.describeMounts(), p.cost(option.Restart), "")
		p.noteMounts()
	}
	for i, record := range p.next.Volumes {
		at := slices.IndexFunc(p.mounting.mounts, func(m Mount) bool { return p.wants(record, m.Slot) })
		switch {
		case at >= 0 && record.ID != "":
			p.next.Volumes[i].Serial = p.mounting.mounts[at].Serial
			p.next.Volumes[i].Persists = at == 0 && p.mounting.keepsState()
		case record.Persists && remounts && p.mounting.keepsState():
			p.notef("what persist has kept stays on the volume %s, and is not carried over to %s", record.Name, p.mounting.mounts[0].Slot)
		case !remounts:
			p.next.Volumes[i].Serial, p.next.Volumes[i].Persists = "", false
		}
	}
	if len(p.mounting.mounts) == 0 {
		p.next.Mounts = ""
	}
}

// runsNoScript refuses mp for what a VM has in Proxmox, and its document does not name.
func (p *guestPlanner) runsNoScript() bool {
	field := "config." + p.mounting.mounts[0].Slot + ".mp"
	if key, cause := spec.CannotMount(p.comingSetting); cause != "" {
		return p.refuse(field, status.Unsupported, "leave mp out, or name another "+key, "by the %s of %s, %s", key, p.have, cause)
	}
	vendor := p.have.vendorSnippet()
	return vendor != "" && mountingOf(vendor) == "" && !p.managesVendor() &&
		p.refuse(field, status.Unsupported, "give that snippet as cicustom: {vendor: {file: PATH}}",
			"the script that mounts it would replace the vendor data of %s, %s", p.have, vendor)
}

// comingSetting returns an option as the document names it, or else as the guest has it.
func (p *guestPlanner) comingSetting(key string) option.Value {
	if value, named := p.want.Settings[key]; named || p.have == nil {
		return value
	}
	return p.have.coming(key)
}

func (p *guestPlanner) describeMounts() string {
	var parts []string
	for _, m := range p.mounting.mounts {
		parts = append(parts, fmt.Sprintf("%s at %s (%s)", m.Slot, m.Path, m.FS))
	}
	if len(p.mounting.persist) > 0 {
		parts = append(parts, "persist "+strings.Join(p.mounting.persist, " "))
	}
	if len(parts) == 0 {
		return "none"
	}
	return strings.Join(parts, ", ")
}

// noteMounts says what the next start does to each volume that has not been mounted yet.
func (p *guestPlanner) noteMounts() {
	for _, m := range p.mounting.mounts {
		switch record := p.recordOf(m.Slot); {
		case record != nil && record.Mounted:
		case !m.Format:
			p.notef("%s is not on record as made by us, so it is never formatted; unless it holds %s, with no partition table, the guest powers off at boot", m.Slot, m.FS)
		case record != nil:
			p.notef("%s is formatted as %s if it is blank; if it holds anything but %[2]s, the guest powers off at boot", m.Slot, m.FS)
		}
	}
}

// isMounted reports whether the running VM was told to mount a drive.
func (p *guestPlanner) isMounted(d drive) bool {
	record := recordIn(p.next, d)
	return p.have.Running && record != nil && record.Serial != "" && mountingOf(p.have.vendorSnippet()) != ""
}

// cannotMount waits while a start would not bring the mounts that the document names.
func (p *guestPlanner) cannotMount() bool {
	for _, m := range p.mounting.mounts {
		if d := p.driveOf(m.Slot); (!d.isDisk() || d.isUnused()) && !slices.ContainsFunc(p.edits, func(e edit) bool { return e.key == m.Slot }) {
			return p.wait(status.VolumeMissing, "pvectl describe "+p.Ref.String(), "%s is not started without the volume for %s", p.have, m.Path)
		}
	}
	if !p.remounts() {
		return false
	}
	if _, _, err := p.Images.SnippetPlace(p.have.Node); err != nil && len(p.mounting.mounts) > 0 {
		return p.waitFor(noSnippets(err))
	}
	return p.mountsRefused && p.runsNoScript()
}

// awaitsMounts keeps a rebuild from discarding what the boot disk holds at a new
// path. A restart copies that to its volume.
func (p *guestPlanner) awaitsMounts() bool {
	if p.cannotMount() {
		return true
	}
	const cause = "its mounts have changed, and must be in force before its boot disk is discarded"
	if p.asked(Rebuild, Recreate) {
		return p.remounts() && p.decline("first: "+p.command("restart"), cause)
	}
	return p.remounts() && p.wait(status.RestartNeeded, p.command("restart"), cause)
}

// owesMountCheck reports whether the VM's mounts have not been seen since they
// changed, or since we started it outside an operation.
func (p *guestPlanner) owesMountCheck() bool {
	id := p.mounting.id()
	return id != "" && !p.remounts() && (p.next.Mounts != id || p.Known.Unchecked)
}

// checkMounts begins that check. A VM that we started and that has powered off
// gets one more start, so that it fails and is not started for ever.
func (p *guestPlanner) checkMounts() bool {
	starts := p.Known.Unchecked && p.want.State == spec.Running
	if !p.owesMountCheck() || !p.mayRun() || (!p.have.Running && !starts) || isUnproven(p.next.Failure) || p.asked(Restart) {
		return false
	}
	p.activity, p.why = status.Restarting, "its mounts have yet to pass a check"
	return p.checkOwed() || p.begin(&mark.Operation{Type: mark.Restart, Running: true, Stopped: true, Failure: p.next.Failure})
}

// recordMounted notes that a check has seen these volumes mounted.
func (p *guestPlanner) recordMounted(mounts []Mount) {
	for _, m := range mounts {
		if record := p.recordOf(m.Slot); record != nil {
			record.Mounted = true
		}
		p.next.Mounts = p.mounting.id()
	}
}

// recordMounted copies that from a Disk's user to its holder, where the next user finds it.
func (p *diskPlanner) recordMounted() bool {
	held := *p.holder.Mark.Held
	user, d := p.user()
	if held.Mounted || user == nil || user.Mark == nil {
		return false
	}
	record := recordIn(user.Mark, d)
	held.Mounted = record != nil && record.Mounted
	return held.Mounted && p.writeHeld(p.holder, held, "record that the Disk has been mounted")
}
