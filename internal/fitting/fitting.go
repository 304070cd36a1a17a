// Package fitting adds to a container's template what lets the container stay itself
// through a new root: a DHCP client id that follows the MAC address, and a service that
// keeps the SSH host keys on a volume and gives a new volume its owner.
//
// Proxmox lets no token write into a root, so the files go in with the template. They
// come before its own members, since Proxmox's tar never overwrites a file.
package fitting

import (
	"archive/tar"
	_ "embed"
	"fmt"
	"io"
	"path"
	"strings"
	"time"
)

// Container is what a root is fitted for.
type Container struct {
	VMID int `json:"vmid"`
	// Mounts are the paths of its own volumes that it may write to. No other container has those.
	Mounts []string `json:"mounts,omitempty"`
	// NewVolumes is true if they are made with the root. Proxmox then unpacks into them too.
	NewVolumes bool `json:"newVolumes,omitempty"`
	// FromOCI is true if its template is an OCI archive.
	FromOCI bool `json:"fromOCI,omitempty"`
}

// Check refuses a path that the service's list cannot hold.
func (c Container) Check() error {
	for _, mount := range c.Mounts {
		if !path.IsAbs(mount) || mount == "/" || path.Clean(mount) != mount || strings.ContainsAny(mount, "\n\x00") {
			return fmt.Errorf("%.200q is no path for a mount point; give one such as /var/lib/data", mount)
		}
	}
	return nil
}

// KeysFolder returns where a container keeps its SSH host keys on the volume at a path.
// The vmid keeps a copy of the volume from giving them to another container.
func KeysFolder(mount string, vmid int) string {
	return fmt.Sprintf("%s/.ssh-host-keys-%d", mount, vmid)
}

const (
	home = "/etc/pve-operator-guest"
	unit = "pve-operator-volumes.service"
	// ownerFolder carries the template's owner and mode to a volume's top, which tar leaves as it finds it.
	ownerFolder = ".pve-operator-owner"
)

var (
	//go:embed volumes.sh
	script string
	//go:embed volumes.service
	service string
)

// Fit returns what to add to a template, which may be nothing.
func (t *Template) Fit(c Container) Additions {
	a := &additions{Template: t, added: map[string]bool{}}
	a.addClientIDs()
	if t.hasAny("/usr/lib/systemd/systemd", "/lib/systemd/systemd") && len(c.Mounts) > 0 {
		a.addService(c)
	}
	return a.members
}

func (a *additions) addService(c Container) {
	a.addFile(home+"/volumes.sh", script)
	a.addFile(home+"/vmid", fmt.Sprintln(c.VMID))
	a.addFile(home+"/mounts", strings.Join(c.Mounts, "\n")+"\n")
	a.addFile("/etc/systemd/system/"+unit, service)
	a.add("/etc/systemd/system/sysinit.target.wants/"+unit, tar.Header{Typeflag: tar.TypeSymlink, Linkname: "../" + unit, Mode: 0o777}, "")
	if !c.NewVolumes {
		return
	}
	a.add(KeysFolder(c.Mounts[0], c.VMID), tar.Header{Typeflag: tar.TypeDir, Mode: 0o700}, "")
	for _, mount := range c.Mounts {
		if folder := a.headers[mount]; folder != nil && folder.Typeflag == tar.TypeDir {
			a.add(mount+"/"+ownerFolder, tar.Header{Typeflag: tar.TypeDir, Mode: folder.Mode, Uid: folder.Uid, Gid: folder.Gid}, "")
		}
	}
}

// Additions are members of a tar archive.
type Additions []member

type member struct {
	header tar.Header
	text   string
}

// Prepend writes a tar archive of the additions and then the template, whose bytes stay as they are.
func (a Additions) Prepend(w io.Writer, template io.Reader) error {
	archive := tar.NewWriter(w)
	for _, m := range a {
		if err := archive.WriteHeader(&m.header); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, m.text); err != nil {
			return err
		}
	}
	if err := archive.Flush(); err != nil { // Close would end the archive here.
		return err
	}
	_, err := io.Copy(w, template)
	return err
}

type additions struct {
	*Template
	members Additions
	added   map[string]bool
}

func (a *additions) addFile(name, text string) {
	a.add(name, tar.Header{Typeflag: tar.TypeReg, Mode: 0o644}, text)
}

// add leaves out a member that lies beyond a link, since its folder would take the link's place.
func (a *additions) add(name string, header tar.Header, text string) {
	for parent := path.Dir(name); parent != "/"; parent = path.Dir(parent) {
		if own := a.headers[parent]; own != nil && own.Typeflag != tar.TypeDir {
			return
		}
	}
	if parent := path.Dir(name); parent != "/" && !a.added[parent] {
		folder := tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		if own := a.headers[parent]; own != nil {
			folder = *own
		}
		a.add(parent, folder, "")
	}
	if header.ModTime.IsZero() {
		header.ModTime = a.made.Truncate(time.Second)
	}
	header.Name, header.Size, header.Format = "."+name, int64(len(text)), tar.FormatPAX
	a.members, a.added[name] = append(a.members, member{header, text}), true
}
