package spec

import (
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/pve/option"
)

// document returns nil if the kind or version is not one that it can read.
func (r *reader) document(root *node) *Document {
	if root.shape != mapping {
		r.fail(root, "a document must be a map with kind and name, but this is %s; write each field as KEY: VALUE", root.shape)
		return nil
	}
	if r.ref.Kind = r.kind(root); r.ref.Kind == "" {
		return nil
	}
	r.require(root, "name", "give the document a name such as web-1")
	if n := root.child("name"); n != nil {
		r.ref.Name = r.name(n, documentName)
	}
	if n := root.child("version"); n != nil && !parsed(r, n, parseVersion) {
		return nil
	}
	d := &Document{Ref: r.ref}
	switch d.Kind {
	case KindImage:
		d.Image = r.image(root)
	case KindDisk:
		d.Disk = r.disk(root)
	case KindVM:
		d.Guest = r.guest(root, option.VM)
	case KindContainer:
		d.Guest = r.guest(root, option.Container)
	case KindProfile:
		d.Guest = r.profile(root)
	case KindNotifier:
		d.Notifier = r.notifier(root)
	}
	return d
}

func (r *reader) kind(root *node) Kind {
	if n := root.child("kind"); n != nil {
		return parsed(r, n, ParseKind)
	}
	for _, n := range root.children {
		if likelyWord(n.key, []string{"kind"}) != "" {
			r.unknown(n, "field", `did you mean "kind"?`)
			return ""
		}
	}
	r.require(root, "kind", "start the document with kind: "+alternatives(kinds))
	return ""
}

func parseVersion(text string) (bool, error) {
	if _, err := parseInteger(strings.TrimLeft(text, "vV"), Version, Version); err != nil {
		return false, fmt.Errorf("this release reads version %d of documents, not %s; correct it, or upgrade", Version, quote(text))
	}
	return true, nil
}

func withHeader(fields ...string) []string {
	return slices.Concat([]string{"kind", "name", "version"}, fields)
}

var diskFields = withHeader("node", "storage", "size", "format", "volume")

func (r *reader) disk(root *node) *Disk {
	d := &Disk{Name: r.ref.Name}
	for field, n := range r.fields(root, diskFields...) {
		switch field {
		case "node":
			d.Node = r.name(n, nodeName)
		case "storage":
			d.Storage = r.name(n, storageName)
		case "size":
			d.Size = r.size(n)
		case "format":
			d.Format = choice(r, n, "raw", "qcow2", "vmdk")
		case "volume":
			d.Volume = r.name(n, volumeID)
		}
	}
	r.require(root, "node", "name the node on which the disk is made")
	if root.child("volume") == nil {
		r.require(root, "storage", "name the storage that holds the disk")
		r.require(root, "size", "give a size such as 20G, or take over an existing volume with volume: VOLID")
	}
	switch storage := option.StorageOf(d.Volume); {
	case d.Storage == "":
		d.Storage = storage
	case storage != "" && storage != d.Storage:
		r.fail(root.child("storage"), "the volume is on %s, not on %s; leave storage out", storage, d.Storage)
	}
	return d
}
