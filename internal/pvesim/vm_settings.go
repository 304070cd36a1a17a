package pvesim

import (
	"encoding/base64"
	"maps"
	"strings"
)

// This file is how the settings in a request are checked and put in their stored form.

// resolveCDROM turns the alias cdrom into ide2.
func resolveCDROM(settings params) {
	if value := settings.take("cdrom"); value != "" {
		if settings["ide2"] = value; !strings.Contains(value, "media=") {
			settings["ide2"] += ",media=cdrom"
		}
	}
}

// tidySettings checks drives and reprints them and NICs, as Proxmox does with a request.
func (w *worker) tidySettings(settings params) error {
	for _, d := range drives(settings) {
		if isUnusedSlot(d.key) {
			settings[d.key] = d.volid()
			continue
		}
		if err := w.tidyDrive(d); err != nil {
			return err
		}
		settings[d.key] = d.String()
	}
	for _, key := range keysOf(settings, "net") {
		settings[key] = w.cluster.printNIC(nicFormat.read(settings[key]))
	}
	if settings["vmgenid"] == "1" {
		settings["vmgenid"] = w.cluster.newUUID()
	}
	if settings.has("tags") {
		settings["tags"] = tidyTags(settings["tags"])
	}
	if settings.integer("cpuunits") > maxCPUUnits {
		settings["cpuunits"] = formatNumber(maxCPUUnits)
	}
	return nil
}

const maxCPUUnits = 10000

func (w *worker) tidyDrive(d drive) error {
	_, size, isNew := d.wantsVolume()
	imports := d.has("import-from")
	switch {
	case !d.isConsistent():
		return badParam(d.key, "unable to parse drive options")
	case imports && (!isNew || size != 0):
		return badParam(d.key, "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>")
	case imports && d.key == "efidisk0" && !d.has("efitype"):
		return badParam(d.key, "need to specify 'efitype' when using 'import-from'")
	case imports && d.key == "tpmstate0" && !d.has("version"):
		return badParam(d.key, "need to specify 'version' when using 'import-from'")
	case d.isEmpty() && !d.has("media"):
		d.params["media"] = "cdrom"
	case isNew || d.wantsCloudInit() || !volidPattern.MatchString(d.volid()):
	default:
		v, err := w.cluster.volume(w.node, d.volid())
		if err == nil && v.content == "iso" && !d.isCDROM() {
			return badParam(d.key, "explicit 'media=cdrom' is required for iso images")
		}
		return err
	}
	return nil
}

// checkSSHKeys wants each line to hold a key whose data names its own type.
func checkSSHKeys(encoded string) error {
	for line := range strings.Lines(unescape(encoded)) {
		words, valid := strings.Fields(line), false
		for i := 1; i < len(words); i++ {
			data, _ := base64.StdEncoding.DecodeString(words[i])
			valid = valid || len(data) > 4 && strings.HasPrefix(string(data[4:]), words[i-1])
		}
		if !valid && len(words) > 0 && !strings.HasPrefix(words[0], "#") {
			return fail("SSH public key validation error")
		}
	}
	return nil
}

// vmSettings picks the config keys out of a request.
func vmSettings(p params) params {
	settings := p.clone()
	maps.DeleteFunc(settings, func(key, _ string) bool { _, ok := vmOptions[key]; return !ok })
	resolveCDROM(settings)
	return settings
}
