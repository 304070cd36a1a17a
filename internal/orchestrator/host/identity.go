package host

import (
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
)

// Identity returns what tells the guest that we may be running in: the SMBIOS
// UUID in lower case, and the MAC addresses in upper case, as Proxmox writes them.
//
// The UUID is empty where it cannot be read, which takes root on most systems.
// The MACs need no privilege, and also serve in a container.
func Identity() (uuid string, macs []string) {
	return identity(os.DirFS("/sys"))
}

func identity(sys fs.FS) (uuid string, macs []string) {
	read := func(path string) string {
		data, _ := fs.ReadFile(sys, path) // what cannot be read is not known
		return strings.TrimSpace(string(data))
	}
	// Not net.Interfaces: it needs netlink, which a hardened unit may forbid.
	paths, _ := fs.Glob(sys, "class/net/*/address")
	for _, path := range paths {
		if mac, err := net.ParseMAC(read(path)); err == nil && len(mac) == 6 && [6]byte(mac) != [6]byte{} {
			macs = append(macs, strings.ToUpper(mac.String()))
		}
	}
	slices.Sort(macs)
	return strings.ToLower(read("class/dmi/id/product_uuid")), slices.Compact(macs)
}
