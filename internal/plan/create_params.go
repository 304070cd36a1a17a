package plan

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// creationParams returns the settings that a token may give a new guest.
func (p *guestPlanner) creationParams(g *Guest) (map[string]string, bool) {
	table := option.For(g.Type)
	params := map[string]string{nameKey(g.Type): p.hostname()}
	if g.isContainer() && p.want.Create.Restore == "" {
		// Proxmox 8 and 9 disagree on the default.
		params["unprivileged"] = cmp.Or(p.want.Settings["unprivileged"][option.Scalar], "1")
	}
	if !p.isCopy() || p.have != nil || p.parking != nil { // A clone has its source's.
		maps.Copy(params, p.imageDefaults())
	}
	for key, value := range p.want.Settings {
		o, _ := table.Lookup(key)
		// These wait until the guest has its drives, and is in its pool.
		later := key == "boot" || key == "protection" || key == "tags"
		if text := o.FormatRequest(value); !later && text != "" && !o.NeedsRoot(nil, value, params) {
			params[key] = text
		}
	}
	maps.Copy(params, p.want.Extra)
	if p.want.Pool != "" {
		params["pool"] = p.want.Pool
	}
	if g.isContainer() && !p.isCopy() && !p.addRootParams(params) {
		return nil, false
	}
	return params, true
}

// addRootParams adds what a container's root is made with, each time.
func (p *guestPlanner) addRootParams(params map[string]string) bool {
	create := p.want.Create
	password, ready := p.reveal(create.Password)
	if !ready {
		return false
	}
	setUnlessEmpty(params, "password", password)
	setUnlessEmpty(params, "ssh-public-keys", create.SSHPublicKeys)
	p.addUnpackParams(params)
	return true
}

func (p *guestPlanner) addUnpackParams(params map[string]string) {
	if limit := p.want.Create.BWLimit; limit != 0 {
		params["bwlimit"] = strconv.Itoa(limit)
	}
	if isTrue(p.want.Create.IgnoreUnpackErrors) {
		params["ignore-unpack-errors"] = "1"
	}
}

func (p *guestPlanner) addRestore(params map[string]string) {
	params["ostemplate"], params["restore"] = p.want.Create.Restore, "1"
	setUnlessEmpty(params, "storage", cmp.Or(p.want.Create.Storage, p.want.Volumes[rootSlot].Storage))
	if isTrue(p.want.Create.Unique) {
		params["unique"] = "1"
	}
	p.addUnpackParams(params)
}

// addVolumes adds the volumes that are made with the guest, and returns the
// storage of the boot disk.
func (p *guestPlanner) addVolumes(params map[string]string, file supply.Location, origin *mark.Origin) string {
	guest := p.want.Type()
	for slot, volume := range p.want.Volumes {
		switch volume.Source {
		case spec.Own, spec.CloudInit:
			params[slot] = allocation(guest, slot, volume)
		case spec.CDROM:
			params[slot] = mediumLine(slot, cmp.Or(volume.ID, "none"), volume.Options)
		case spec.FromImage:
			p.addBootDisk(params, slot, volume.Options, file, origin)
		case spec.FromDisk, spec.Existing: // Attached later, once no other guest has them.
		}
	}
	if guest == option.VM {
		if order := slices.DeleteFunc(p.firstBootOrder(), func(key string) bool { return params[key] == "" }); len(order) > 0 {
			params["boot"] = bootLine(order)
		}
	}
	return p.want.Volumes[p.boot.slot].Storage
}

// addBootDisk adds the parameters that make a boot disk from an image file.
func (p *guestPlanner) addBootDisk(params map[string]string, slot string, options option.Value, file supply.Location, origin *mark.Origin) {
	volume := p.want.Volumes[p.boot.slot]
	if p.want.Type() == option.Container {
		params["ostemplate"] = file.Volume
		params[slot] = driveLine(option.Container, slot, volume.Storage+":"+cmp.Or(volume.Size, defaultRootSize).GiBText(), options)
		return
	}
	params[slot] = driveLine(option.VM, slot, volume.Storage+":0", with(options, "serial", origin.Serial())) + ",import-from=" + file.Volume
}

const defaultRootSize = 4 * option.GiB
