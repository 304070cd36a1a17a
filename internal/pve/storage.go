package pve

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/pve/option"
)

// Storage is a storage as one node sees it.
type Storage struct {
	Name string
	Node string
	// Plugin is the storage's type, such as dir, lvmthin, zfspool or rbd.
	Plugin string
	// Content has the sorted content types, such as images and rootdir.
	Content []string
	Shared  bool
	// Available is false while the storage is disabled or offline, or its node
	// is silent. Total and Free then mean nothing.
	Available   bool
	Total, Free option.Size
}

// Holds reports whether the storage is set up for a content type.
func (s Storage) Holds(content string) bool { return slices.Contains(s.Content, content) }

func contentTypes(t text) []string { return slices.Sorted(slices.Values(t.list())) }

func storageRequest(verb, method, suffix, node, storage string, args ...string) request {
	op := verb + " storage " + storage + " on " + node
	return newRequest(op, method, "/nodes/{node}/storage/{storage}"+suffix, append([]string{node, storage}, args...)...)
}

// Volume is a guest's disk or a file in a storage.
type Volume struct {
	// ID is STORAGE:NAME.
	ID     string
	Format string
	// Size is the virtual size of a guest's disk, and the size of any other file.
	Size    option.Size
	Content string
	// Owner is the vmid in the name.
	Owner int
}

type volumeRow struct {
	VolID, Format, Content text
	Size, VMID             number
	ApproximateSize        number `json:"approximate-size"` // in place of size, for qcow2 on LVM
}

func (v volumeRow) volume() Volume {
	if v.Size == 0 {
		v.Size = v.ApproximateSize
	}
	return Volume{ID: string(v.VolID), Format: string(v.Format), Size: option.Size(v.Size), Content: string(v.Content), Owner: int(v.VMID)}
}

// Volumes lists what a storage holds for one vmid, or with 0 all that it holds.
// Proxmox silently leaves out the volumes of guests on which the token lacks
// VM.Config.Disk.
func (c *Client) Volumes(ctx context.Context, node, storage string, vmid int) ([]Volume, error) {
	r := storageRequest("list", http.MethodGet, "/content", node, storage).with(form("vmid", ifPositive(vmid)))
	rows, err := list[volumeRow](ctx, c, r)
	return convert(rows, volumeRow.volume), err
}

// ISOs lists the ISO images of a storage.
func (c *Client) ISOs(ctx context.Context, node, storage string) ([]string, error) {
	rows, err := list[volumeRow](ctx, c, storageRequest("list", http.MethodGet, "/content", node, storage).with(form("content", "iso")))
	return convert(rows, func(row volumeRow) string { return string(row.VolID) }), err
}

// Allocate makes an empty volume that vmid owns, and returns its id. The name
// starts with vm-VMID-, and its extension is its format; with none that is raw. A
// repeat fails with Exists.
func (c *Client) Allocate(ctx context.Context, node, storage string, vmid int, name string, size option.Size) (string, error) {
	r := storageRequest("allocate "+name+" in", http.MethodPost, "/content", node, storage).
		with(form("vmid", strconv.Itoa(vmid), "filename", name, "format", cmp.Or(strings.TrimPrefix(path.Ext(name), "."), "raw"), "size", kibibytes(size)))
	return fetch[string](ctx, c, r)
}
