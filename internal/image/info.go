package image

// Format is what a file holds, once any compression is taken off.
type Format string

// The formats.
const (
	FormatQCOW2 Format = "qcow2"
	FormatVMDK  Format = "vmdk"
	FormatRaw   Format = "raw"
	FormatOVA   Format = "ova"
	FormatISO   Format = "iso"
	FormatTar   Format = "tar"
)

// Use returns what a guest can do with a file of this format, or "".
func (f Format) Use() Use {
	switch f {
	case FormatQCOW2, FormatVMDK, FormatRaw, FormatOVA:
		return UseDisk
	case FormatISO:
		return UseISO
	case FormatTar:
		return UseTemplate
	}
	return ""
}

// Compression is the wrapping around a format, named as its usual extension.
// The zero value means none.
type Compression string

// The compressions.
const (
	CompressionXZ    Compression = "xz"
	CompressionGzip  Compression = "gz"
	CompressionZstd  Compression = "zst"
	CompressionBzip2 Compression = "bz2"
)

// Info is what one reading of a file tells about it.
type Info struct {
	Digest Digest `json:"digest"`
	// SHA512 is in hex, and is there only if the reader was asked for it.
	SHA512      string      `json:"sha512,omitempty"`
	Size        int64       `json:"size"`
	Format      Format      `json:"format,omitempty"`
	Compression Compression `json:"compression,omitempty"`
	// VirtualSize is the size of the disk as a guest sees it. For an ISO or a
	// template it is the size without compression.
	VirtualSize int64 `json:"virtualSize,omitempty"`
	// UnpackedSize is the most that unpacking writes.
	UnpackedSize int64 `json:"unpackedSize,omitempty"`
	// Member is the name of the disk in an OVA or another tar archive.
	Member string `json:"member,omitempty"`
	// OCI is set for a template that is an OCI archive.
	OCI *OCI `json:"oci,omitempty"`
	// Note is something odd about a file that is usable all the same.
	Note string `json:"note,omitempty"`
	// Rejection is nil for a usable file. A rejected file has a Digest too.
	Rejection *Rejection `json:"rejection,omitempty"`
}

// NeedsUnpacking reports whether Proxmox cannot take these bytes under any
// name. It unpacks templates itself.
func (i Info) NeedsUnpacking() bool {
	return i.Format == FormatOVA || i.Member != "" || i.Compression != "" && i.Format != FormatTar
}

// Extension returns the ending, dot included, under which Proxmox takes the
// file, after unpacking if it needs that.
func (i Info) Extension() string {
	switch {
	case i.Format == FormatOVA:
		return "." + string(FormatVMDK)
	case i.Format == FormatTar && i.Compression != "":
		return ".tar." + string(i.Compression)
	}
	return "." + string(i.Format)
}
