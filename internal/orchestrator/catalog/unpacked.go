package catalog

import (
	"slices"

	"pve-operator/internal/image"
)

// Only its name says which image an unpacked file stands for, and whoever may upload can
// choose a name. So the catalog stores what agents got by unpacking each image.

// unpackedRecord says that an agent made the bytes with Digest from the image From.
type unpackedRecord struct {
	From   image.Digest `json:"from"`
	Digest image.Digest `json:"digest"`
}

func (r unpackedRecord) key() string { return hashedKey("unpacked", string(r.From+r.Digest)) }

// isUnproven reports whether nothing but its name makes a file a form of another image.
func (c *Catalog) isUnproven(f *file) bool {
	from := f.Identity()
	return f.Digest != from && !slices.Contains(c.records.unpacked[from], f.Digest)
}

func (c *Catalog) rememberUnpacked(from, digest image.Digest) {
	if isDigest(digest) && !slices.Contains(c.records.unpacked[from], digest) {
		entry := unpackedRecord{from, digest}
		c.records.unpacked[from] = append(c.records.unpacked[from], digest)
		c.changes.files, c.changes.digests[from] = true, true
		c.save(entry.key(), &record{Unpacked: &entry})
	}
}
