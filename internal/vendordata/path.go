package vendordata

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxPath is the length of the longest path, in bytes. It is also Linux's limit for one name.
const MaxPath = 255

const (
	neededEarlier = "the guest needs it before any volume is mounted"
	madeAtBoot    = "the guest makes it anew at each boot"
	partOfImage   = "it belongs to the image, and must change with it"
	hostKeys      = "it holds the SSH host keys, which an own volume with mp keeps by itself"
	accounts      = "the accounts belong to the image, and the files' owners are kept by name"
)

// reserved lists the places that cannot be kept. Nor can a folder that holds one.
var reserved = []struct {
	path   string
	within bool // what lies within it is reserved too
	reason string
}{
	{"/etc", false, neededEarlier},
	{"/usr", false, partOfImage},
	{"/var", false, neededEarlier},
	{"/var/lib", false, neededEarlier},
	{"/bin", true, partOfImage},
	{"/boot", true, partOfImage},
	{"/dev", true, madeAtBoot},
	{"/etc/cloud", true, neededEarlier},
	{"/etc/fstab", true, neededEarlier},
	{"/etc/group", true, accounts},
	{"/etc/gshadow", true, accounts},
	{"/etc/machine-id", true, neededEarlier},
	{"/etc/netplan", true, neededEarlier},
	{"/etc/network", true, neededEarlier},
	{"/etc/passwd", true, accounts},
	{"/etc/shadow", true, accounts},
	{"/etc/ssh", false, hostKeys},
	{"/etc/systemd", true, neededEarlier},
	{"/etc/udev", true, neededEarlier},
	{"/lib", true, partOfImage},
	{"/lib64", true, partOfImage},
	{"/proc", true, madeAtBoot},
	{"/run", true, madeAtBoot},
	{"/sbin", true, partOfImage},
	{"/sys", true, madeAtBoot},
	{"/usr/bin", true, partOfImage},
	{"/usr/lib", false, partOfImage},
	{"/usr/lib64", false, partOfImage},
	{"/usr/libexec", false, partOfImage},
	{"/usr/sbin", true, partOfImage},
	{"/usr/share", false, partOfImage},
	{"/var/lib/cloud", true, neededEarlier},
	{"/var/lib/dpkg", true, partOfImage},
	{"/var/lib/pve-operator-guest", true, neededEarlier},
	{"/var/lib/rpm", true, partOfImage},
	{"/var/lib/systemd", false, neededEarlier},
	{"/var/lock", true, madeAtBoot},
	{"/var/run", true, madeAtBoot},
}

// CheckPath says why p cannot be the path of a Mount or of Layout.Persist, or returns nil.
func CheckPath(p string) error {
	switch {
	case len(p) > MaxPath:
		return fmt.Errorf("the path is %d bytes long; use one of at most %d", len(p), MaxPath)
	case !utf8.ValidString(p) || strings.ContainsFunc(p, unicode.IsControl):
		return fmt.Errorf("%q has a control character or is not UTF-8; use a path of plain text", p)
	case !path.IsAbs(p):
		return fmt.Errorf("%q is not an absolute path; start it with /", p)
	case path.Clean(p) != p:
		return fmt.Errorf("%q is not in its shortest form; write %q", p, path.Clean(p))
	case p == "/":
		return errors.New("/ cannot be kept: it is the boot disk; name the folder that holds the data")
	case strings.HasPrefix(p, "/etc/ssh/ssh_host_"):
		return fmt.Errorf("%s cannot be kept this way: an own volume with mp keeps the SSH host keys by itself; leave it out", p)
	}
	for _, r := range reserved {
		if p == r.path || r.within && strings.HasPrefix(p, r.path+"/") {
			return fmt.Errorf("%s cannot be kept: %s; name a path that holds only data", p, r.reason)
		}
	}
	return nil
}
