package image

// Use is what a guest does with an image. It decides which of Proxmox's
// content folders the file must be in.
type Use string

// The uses, named as Proxmox's content types.
const (
	UseDisk     Use = "import"
	UseISO      Use = "iso"
	UseTemplate Use = "vztmpl"
)

var useNouns = map[Use]string{UseDisk: "a disk image", UseISO: "an ISO", UseTemplate: "a container template"}

// Noun names an image for this use in a sentence, article included.
func (u Use) Noun() string { return useNouns[u] }

// Valid reports whether u is one of the uses.
func (u Use) Valid() bool { return useNouns[u] != "" }
