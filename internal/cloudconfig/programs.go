package cloudconfig

import (
	"regexp"
	"slices"
	"strings"
)

// What the programs in a script do to disks.

// hasFlag finds one of some short options, alone or among others, or a long one.
func hasFlag(args []string, letters string, long ...string) bool {
	return slices.ContainsFunc(args, func(arg string) bool {
		if name, isLong := strings.CutPrefix(arg, "--"); isLong {
			name, _, _ = strings.Cut(name, "=")
			return slices.Contains(long, name)
		}
		return shortFlags.MatchString(arg) && strings.ContainsAny(arg, letters)
	})
}

var shortFlags = regexp.MustCompile(`^-[a-zA-Z]{1,4}[0-9]*$`)

func hasWord(args []string, words ...string) bool {
	return slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(words, arg) })
}

// refusesUnforced reports whether mkfs leaves a device alone that has a signature.
// mke2fs does not: it asks only on a terminal.
func refusesUnforced(fsType string, args []string) bool {
	return slices.Contains([]string{"xfs", "btrfs", "f2fs"}, fsType) && !hasFlag(args, "f", "force")
}

// destroys reports whether a command overwrites its devices without looking at them.
func destroys(program string, args []string) bool {
	if fsType, isMkfs := strings.CutPrefix(program, "mkfs."); isMkfs {
		return !refusesUnforced(fsType, args) && (!strings.HasPrefix(fsType, "ext") || !slices.Contains(args, "-n"))
	}
	switch program {
	case "mkfs":
		for i, arg := range args {
			if (arg == "-t" || arg == "--type") && i+1 < len(args) {
				return destroys("mkfs."+args[i+1], args[i+2:])
			} else if fsType := joinedType.FindStringSubmatch(arg); fsType != nil {
				return destroys("mkfs."+fsType[1], args[i+1:])
			}
		}
		return true
	case "mke2fs":
		return destroys("mkfs.ext2", args)
	case "mkswap", "mkdosfs", "mkntfs", "blkdiscard", "shred", "dd":
		return true
	case "wipefs":
		return hasFlag(args, "ao", "all", "offset") && !hasFlag(args, "n", "no-act")
	case "sgdisk":
		return hasFlag(args, "Zzod", "zap-all", "zap", "clear", "delete") && !hasFlag(args, "P", "pretend")
	case "parted":
		return hasWord(args, "mklabel", "mktable", "rm")
	case "sfdisk":
		return !hasFlag(args, "ldJsVFgNanA", "list", "dump", "json", "show-size", "verify", "list-free", "show-geometry", "partno", "append",
			"no-act", "activate", "part-type", "part-label", "part-uuid", "part-attrs", "disk-id", "relocate")
	case "cryptsetup":
		return hasWord(args, "luksFormat", "erase", "luksErase")
	case "pvcreate":
		return hasFlag(args, "fy", "force", "yes")
	case "zpool":
		return (hasWord(args, "create") && hasFlag(args, "f")) || hasWord(args, "labelclear")
	case "mdadm":
		return (hasFlag(args, "C", "create") && hasFlag(args, "R", "run")) || hasFlag(args, "", "zero-superblock")
	}
	return false
}

var joinedType = regexp.MustCompile(`^(?:-t|--type=)(\w+)$`)

// targets returns the disks among a command's arguments.
func targets(program string, args []string) (devices []string) {
	for _, arg := range args {
		device, isOutput := strings.CutPrefix(arg, "of=")
		if mayBeDisk(device) && (program != "dd" || isOutput) {
			devices = append(devices, device)
		}
	}
	return devices
}

// probes are the programs whose result tells what a disk holds, unless they destroy it.
var probes = []string{
	"blkid", "lsblk", "findfs", "file", "wipefs", "mount", "dumpe2fs", "tune2fs", "e2label", "e2fsck", "fsck", "xfs_admin", "xfs_info",
	"btrfs", "swapon", "swaplabel", "sfdisk", "sgdisk", "fdisk", "parted", "partx", "cryptsetup", "mdadm", "zpool", "zfs",
	"pvs", "vgs", "lvs", "pvdisplay", "vgdisplay", "lvdisplay", "vgchange", "cmp",
}

func isProbe(program string, args []string) bool {
	switch {
	case program == "udevadm":
		return hasWord(args, "info")
	case hasWord(args, "mkpart"):
		return false
	case program == "pvcreate" || program == "vgcreate" || program == "lvcreate" || strings.HasPrefix(program, "mkfs."):
		return true // Each fails where its like exists already.
	}
	return slices.Contains(probes, program) || strings.HasPrefix(program, "fsck.")
}

// checks are the programs that conditions are made of. They tell what a disk
// holds only through a probe's result, or through a name that depends on it.
var checks = []string{"[", "test", "grep", "ls", "stat", "mountpoint", "findmnt", "df", "cat", "echo", "printf", "readlink"}

// assertions are the programs that set -e makes a guard of.
var assertions = []string{"[", "test", "grep", "false", "cmp", "pvcreate", "vgcreate", "lvcreate"}

// unrelated are the programs whose result says nothing of a disk.
var unrelated = []string{"true", "false", ":", "sleep", "command", "which", "type", "mkdir", "touch", "umount", "udevadm", "partprobe", "parted"}

// namesContent reports whether a device exists only once a disk has been set up.
func namesContent(device string) bool {
	return mayBeDisk(device) && (partition.MatchString(device) || !wholeDisk.MatchString(device))
}

var wholeDisk = regexp.MustCompile(`^/dev/((sd|vd|hd|xvd)[a-z]+$|nvme[0-9]+n[0-9]+$|disk/by-(id|path)/)`)

// unwrap returns the command that sudo, env and their like run.
func unwrap(words []string) []string {
	for len(words) > 1 {
		switch program := baseName(words[0]); {
		case program == "cloud-init-per" && len(words) > 3:
			words = words[3:] // Its record of what has run is on the boot disk.
		case slices.Contains([]string{"sudo", "env", "exec", "nice", "nohup", "timeout", "busybox"}, program), program == "command" && !strings.HasPrefix(words[1], "-"):
			words = words[1:]
			for len(words) > 1 && wrapperArgument.MatchString(words[0]) {
				words = words[1:]
			}
		default:
			return words
		}
	}
	return words
}

var wrapperArgument = regexp.MustCompile(`^(-|[0-9]|\w+=|root$)`)

func baseName(program string) string { return program[strings.LastIndex(program, "/")+1:] }
