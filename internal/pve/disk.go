package pve

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/pve/option"
)

// Resize grows the current, never the pending, volume of a slot to an absolute
// size. A volume that has that size already is a success.
func (c *Client) Resize(ctx context.Context, guest Address, slot string, size option.Size, digest string) (Result, error) {
	params := form("disk", slot, "size", kibibytes(size)+"K", "digest", digest)
	r := guest.request("grow "+slot+" of", http.MethodPut, "/resize").with(params).in(oneStep)
	result, err := c.run(ctx, r)
	if task, noTask := result.Task.Parse(); err == nil && noTask == nil && guest.Type == option.Container {
		// Proxmox only logs this, and ends the task with OK.
		result.Warnings = append(result.Warnings, slices.DeleteFunc(c.taskLog(ctx, r, task), func(line string) bool {
			return !strings.HasPrefix(line, "Failed to update the container's filesystem")
		})...)
	}
	if says(err, "already at specified size") { // only containers complain
		return result, nil
	}
	return result, err
}

// Move describes the copy of a slot's volume to another storage.
type Move struct {
	Slot    string
	Storage string
	// Format is for VMs. By default the volume keeps its own where it can.
	Format string
	// DeleteSource frees the original, whichever guest owns it. Otherwise it
	// becomes an unusedN.
	DeleteSource bool
	Digest       string
}

// MoveToStorage copies a volume and puts the copy in its slot. A container
// must be stopped.
func (c *Client) MoveToStorage(ctx context.Context, guest Address, m Move) (Result, error) {
	r := guest.moveRequest(m.Slot, "storage "+m.Storage).with(form(
		guest.pick("disk", "volume"), m.Slot, "storage", m.Storage, "format", m.Format,
		"delete", ifSet(m.DeleteSource), "digest", m.Digest,
	))
	if guest.Type == option.Container { // it locks the config again after the copy
		r = r.in(manySteps)
	}
	return c.run(ctx, r)
}

// Reassignment describes giving a volume to an empty slot of another guest of the same
// type on the same node.
type Reassignment struct {
	Slot     string
	Digest   string
	ToVMID   int
	ToSlot   string
	ToDigest string
}

// Reassign renames a volume so that another guest owns it. Read its new id from
// that guest's slot. After an error that MayHaveActed, the volume may be in
// neither config, under the new owner's name.
func (c *Client) Reassign(ctx context.Context, from Address, to Reassignment) (Result, error) {
	r := from.moveRequest(to.Slot, fmt.Sprintf("%s of %d", to.ToSlot, to.ToVMID)).with(form(
		from.pick("disk", "volume"), to.Slot, "digest", to.Digest, "target-vmid", strconv.Itoa(to.ToVMID),
		from.pick("target-disk", "target-volume"), to.ToSlot, "target-digest", to.ToDigest,
	))
	r.guests = append(r.guests, to.ToVMID)
	return c.run(ctx, r)
}

func (a Address) moveRequest(slot, destination string) request {
	r := a.request("move "+slot+" of", http.MethodPost, a.pick("/move_disk", "/move_volume"))
	r.op += " to " + destination
	return r
}

// kibibytes rounds up to the smallest unit that Proxmox allocates.
func kibibytes(size option.Size) string {
	return strconv.FormatInt(int64((size+option.KiB-1)/option.KiB), 10)
}
