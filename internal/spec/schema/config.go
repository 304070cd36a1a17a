package schema

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// config describes the options of one type of guest, from the table.
func config(guest option.GuestType) *schema {
	s := object()
	s.PatternProperties = map[string]*schema{}
	for _, o := range option.For(guest).Options() {
		switch {
		case o.Refusal != "":
		case o.Slots > 0:
			s.PatternProperties["^"+o.Name+"("+numbersBelow(o.Slots)+")$"] = described(optionValue(o), o.Description)
		default:
			s.Properties[o.Name] = described(optionValue(o), o.Description)
		}
	}
	return s
}

// numbersBelow returns a pattern for the numbers from 0 to limit-1.
func numbersBelow(limit int) string {
	var decades []string
	for first := 0; first < limit; first += 10 {
		decades = append(decades, strings.TrimPrefix(fmt.Sprintf("%d[0-%d]", first/10, min(limit-first, 10)-1), "0"))
	}
	return strings.Join(decades, "|")
}

func optionValue(o *option.Option) *schema {
	switch {
	case o.Secret:
		return ref("password")
	case o.Role != option.Setting:
		return either(str(), object(append(volumeFields(o), subKeys(o)...)...))
	case o.Name == "env":
		return either(typeOf(o.Type), mapOf(scalar()))
	case !o.HasSubKeys():
		return typeOf(o.Type)
	}
	forms := []*schema{str(), object(subKeys(o)...)}
	if bare, ok := o.SubKey(o.BareKey()); ok && bare.Type.Kind != option.Text && bare.Type.Kind != option.List {
		forms = append(forms, typeOf(bare.Type))
	}
	return either(forms...)
}

func volumeFields(o *option.Option) []field {
	fields := []field{
		{"storage", str(), "The storage on which the volume is made."},
		{"size", ref("size"), "The size; it can only grow."},
		{"name", ref("name"), "Lets the guest's own volume change its slot, and come back after a detach."},
		{"volume", str(), "An existing volume or a path on the node, which is never made, resized or freed."},
	}
	if o.Role == option.Drive || o.Name == "rootfs" {
		fields = append(fields, field{"image", ref("name"), "The Image that this disposable boot disk is made from."})
	}
	if o.Role == option.Drive {
		fields = append(fields,
			field{"linked", ref("boolean"), "Whether the boot disk is a clone of an image that is imported once; by default only on LVM-thin."},
			field{"disk", ref("name"), "A Disk, which outlives the VM."},
			field{"mp", str(), "Where the VM mounts this own volume or Disk, which is formatted first if we made it and it is blank."},
			field{"fs", enum(spec.Ext4, spec.XFS), "The file system of a volume with mp; ext4 by default."})
	}
	if o.Role == option.Drive && o.Name != "virtio" {
		fields = append(fields,
			field{"cdrom", str(), "A CD-ROM's medium: none, an Image's name or a volume id."},
			field{"cloudinit", str(), "The storage of the cloud-init drive."})
	}
	return fields
}

func subKeys(o *option.Option) []field {
	var fields []field
	for _, sub := range o.SubKeys {
		switch {
		case sub.Refusal != "":
		case o.Role != option.Setting && (sub.Name == o.VolumeKey() || sub.Name == "size"):
		case o.Name == "cicustom":
			fields = append(fields, field{sub.Name, ref("snippet"), sub.Description})
		default:
			fields = append(fields, field{sub.Name, typeOf(sub.Type), sub.Description})
		}
	}
	return fields
}

func typeOf(t option.Type) *schema {
	switch t.Kind {
	case option.Boolean:
		return ref("boolean")
	case option.Integer:
		return bounded("integer", t)
	case option.Number:
		return bounded("number", t)
	case option.Mebibytes:
		return either(bounded("integer", t), ref("size"))
	case option.Choice:
		return choice(t)
	case option.List:
		return either(scalar(), listOf(text()))
	case option.Text:
	}
	switch {
	case t.Multiline:
		return either(text(), listOf(str()))
	case t.Pattern != "":
		return matching(t.Pattern)
	}
	return text()
}

func bounded(jsonType string, t option.Type) *schema {
	s := &schema{Type: jsonType, Minimum: &t.Min}
	if !math.IsInf(t.Max, 1) {
		s.Maximum = &t.Max
	}
	return s
}

// choice adds what YAML makes of a word that is not in quotes.
func choice(t option.Type) *schema {
	s := enum(t.Enum...)
	for _, word := range t.Enum {
		if number, err := strconv.Atoi(word); err == nil {
			s.Enum = append(s.Enum, number)
		} else if word == "on" {
			s.Enum = append(s.Enum, true, false)
		} else if word == "off" {
			s.Enum = append(s.Enum, false)
		}
	}
	return s
}
