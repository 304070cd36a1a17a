package mark

import (
	"slices"
	"strings"

	"pve-operator/internal/image"
)

// OCI is what a container has from the OCI image of its root. The notes keep it, since the file may go.
type OCI struct {
	image.OCI
	// RawLXC are the lxc.* lines that Proxmox made of the image. There is always one, so nil means unread.
	RawLXC []string `json:"lxc,omitempty"`
}

// NewOCI returns the record of an image, or nil for a template of another kind.
func NewOCI(described *image.OCI, rawLXC []string) *OCI {
	if described == nil {
		return nil
	}
	return &OCI{*described, rawLXC}
}

// Image is nil for a nil record.
func (o *OCI) Image() *image.OCI {
	if o == nil {
		return nil
	}
	return &o.OCI
}

// Lines returns RawLXC, of which a nil record has none.
func (o *OCI) Lines() []string {
	if o == nil {
		return nil
	}
	return o.RawLXC
}

// Owner returns the ids that the image's program runs with, as chown takes them, or "" for root.
func (o *OCI) Owner() string {
	ids := map[string]string{}
	for _, line := range o.Lines() {
		key, id, _ := strings.Cut(line, ":")
		ids[key] = strings.TrimSpace(id)
	}
	if uid := ids["lxc.init.uid"]; uid != "" && uid != "0" {
		return strings.TrimSuffix(uid+":"+ids["lxc.init.gid"], ":")
	}
	return ""
}

// HasLinesOf reports whether one container suits the roots of both records.
func (o *OCI) HasLinesOf(other *OCI) bool { return slices.Equal(o.Lines(), other.Lines()) }

// InvolvesOCI reports whether either of the operation's roots is from an OCI image.
func (o *Operation) InvolvesOCI() bool { return o.Old.OCI != nil || o.New.OCI != nil }
