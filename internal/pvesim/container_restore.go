package pvesim

import (
	"io"
	"strconv"
)

// BackupConfigPath is where a container's backup keeps its config.
const BackupConfigPath = "etc/vzdump/pct.conf"

// readBackup returns the config in a backup. If the request names no volumes,
// it asks for one like each of the backup's.
func (b *containerBuild) readBackup(e *containerEdit) (*guestFile, error) {
	saved, err := b.backupConfig(e)
	if err != nil {
		return nil, err
	}
	for key, value := range saved.config {
		if family(key) == "net" && !b.options.has(key) {
			if err := e.checkNICAccess(value); err != nil {
				return nil, err
			}
		}
	}
	if !b.params.has("unprivileged") && saved.config.has("unprivileged") {
		e.config["unprivileged"] = saved.config["unprivileged"]
	}
	wasPrivileged := b.replaced != nil && !b.replaced.config.flag("unprivileged")
	if !e.config.flag("unprivileged") && !wasPrivileged && b.cluster.options.Release != Release8 {
		if err := b.cluster.require(b.who, "/", "Sys.Modify"); err != nil {
			return nil, err
		}
	}
	if len(b.mounts) > 0 {
		return saved, nil
	}
	return saved, b.askForMountsOf(saved.config)
}

// backupConfig reads a backup that the simulator made, or a tar file from elsewhere.
func (b *containerBuild) backupConfig(e *containerEdit) (*guestFile, error) {
	file, err := b.cluster.existingVolume(b.node, b.params["ostemplate"])
	if err != nil {
		return nil, err
	}
	if made := b.cluster.membership.archives[file.file()]; made != nil && made.kind == kindContainer {
		b.backup = made
		return newGuestFile(made.config), nil
	}
	var found archiveFiles
	e.unlocked(func() { found, err = readArchive(file.file(), io.Discard) })
	text, ok := found[BackupConfigPath]
	if !ok {
		if err != nil {
			e.logf("%v", err)
		}
		return nil, fail("ERROR: archive contains no configuration file")
	}
	return parseGuestFile(kindContainer, text), nil
}

// fillFromBackup leaves empty the new volumes that the backup left out.
func (b *containerBuild) fillFromBackup(e *containerEdit) error {
	for _, v := range b.made {
		for _, m := range mountsOf(e.config) {
			if saved, ok := b.backup.disks[m.key]; ok && m.volid() == v.id() {
				if err := e.fill(v, saved.file); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (b *containerBuild) askForMountsOf(saved params) error {
	if !saved.has("rootfs") {
		return fail("rootfs configuration could not be recovered, please check and specify manually!")
	}
	for _, m := range mountsOf(saved) {
		switch size, hasSize := parseSize(m.parts.take("size")); {
		case m.isVolume() && !hasSize:
			return fail("unable to detect disk size - please specify %s (size)", m.key)
		case m.isVolume():
			m.parts["volume"] = b.defaultStorage() + ":" + strconv.FormatFloat(float64(size)/float64(gib), 'f', -1, 64)
		case m.key == "rootfs":
			return fail("restoring rootfs to %s mount is only possible by specifying -rootfs manually!", m.kind())
		case !b.who.isRoot():
			return fail("restoring '%s' to %s mount is only possible for root", m.key, m.kind())
		}
		b.mounts[m.key] = m.String()
	}
	return nil
}

// mergeBackup takes from the backup the options that the request does not set.
func (b *containerBuild) mergeBackup(e *containerEdit, saved *guestFile) {
	losesFeatures := !b.who.isRoot() && saved.config.flag("unprivileged") && !e.config.flag("unprivileged")
	for _, key := range saved.config.keys() {
		switch kind := family(key); {
		case isMountKey(key) || kind == "unused" || key == "unprivileged" || key == "parent" || key == "template":
		case key == "features" && losesFeatures:
			e.logf("changing from unprivileged to privileged, skipping features")
		case kind == "net" && b.params.flag("unique"):
			// This overrides the request's own NIC too.
			nic := b.cluster.completeNIC(saved.config[key])
			nic["hwaddr"] = b.cluster.newMAC()
			e.config[key] = containerNICParts.print(nic)
		case !e.config.has(key):
			e.config[key] = saved.config[key]
		}
	}
	if b.who.isRoot() {
		e.rawLXC = saved.rawLXC
	} else if len(saved.rawLXC) > 0 {
		e.warnf("skipping custom lxc options, restore manually as root")
	}
}
