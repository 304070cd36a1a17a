package pmxcfs

import (
	"bytes"
	"cmp"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
)

// GuestFile returns the config file of a guest on a node.
func (d Dir) GuestFile(node string, container bool, vmid int) ([]byte, error) {
	folder := "qemu-server"
	if container {
		folder = "lxc"
	}
	return d.read(filepath.Join("nodes", node, folder, strconv.Itoa(vmid)+".conf"), new(bytes.Buffer))
}

// ParseGuestFile returns the options in force, with the notes as description, and what is
// pending. It leaves out snapshots, which have notes of their own.
func ParseGuestFile(text string) (config, pending map[string]string, deleted []string) {
	config, pending = map[string]string{}, map[string]string{}
	section := config
	for line := range strings.SplitSeq(text, "\n") {
		key, value, isOption := strings.Cut(line, ":")
		switch heading := strings.ToLower(strings.TrimSpace(line)); {
		case strings.HasPrefix(line, "#"):
			note, _ := url.PathUnescape(line[1:]) // A line that was written by hand may not be encoded.
			section["description"] += cmp.Or(note, line[1:]) + "\n"
		case heading == "[pending]" || heading == "[pve:pending]":
			section = pending
		case strings.HasPrefix(line, "["):
			section = map[string]string{}
		case isOption:
			section[key] = strings.TrimSpace(value)
		}
	}
	deleted = strings.FieldsFunc(pending["delete"], func(r rune) bool { return strings.ContainsRune(",; !", r) })
	delete(pending, "delete")
	return config, pending, deleted
}
