package option

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// UnknownSubKeyError reports a sub-key that an option does not have.
type UnknownSubKeyError struct {
	Option string
	SubKey string
	Known  []string
}

func (e *UnknownSubKeyError) Error() string {
	return fmt.Sprintf("%s has no sub-key %s", e.Option, quote(e.SubKey))
}

// Parse reads an option as a document gives it. It takes what people type and
// refuses what Proxmox would. It does not ask for required sub-keys: see Complete.
func (o *Option) Parse(text string) (Value, error) {
	if o.Refusal != "" {
		return nil, errors.New(o.Refusal)
	}
	if !o.HasSubKeys() {
		canonical, err := o.Type.parse(text)
		if err != nil {
			return nil, err
		}
		return Value{Scalar: canonical}, nil
	}
	v := Value{}
	for part := range strings.SplitSeq(text, ",") {
		if part = strings.TrimSpace(part); part == "" {
			continue
		}
		key, value, named := strings.Cut(part, "=")
		if !named {
			key, value = o.BareKey(), part
			if key == "" || v[key] != "" {
				return nil, fmt.Errorf("%s has no name; write it as KEY=VALUE, and join the items of a list with semicolons", quote(part))
			}
		}
		if err := o.Set(v, key, value); err != nil {
			return nil, err
		}
	}
	if len(v) == 0 {
		return nil, errEmpty
	}
	return v, nil
}

// Set parses one sub-key and adds it to v. Unlike ParseSubKey it takes a NIC's
// virtio=MAC, which is two sub-keys, and refuses a sub-key that v already has.
func (o *Option) Set(v Value, subKey, text string) error {
	if model, ok := o.nicModel(strings.ToLower(strings.TrimSpace(subKey))); ok {
		if err := o.Set(v, "model", model); err != nil {
			return err
		}
		subKey = "macaddr"
	}
	key, canonical, err := o.ParseSubKey(subKey, text)
	if err != nil {
		return err
	}
	if _, repeated := v[key]; repeated {
		return fmt.Errorf("%s is given twice; keep one", key)
	}
	v[key] = canonical
	return nil
}

// ParseSubKey parses one sub-key, given by its name or an alias.
func (o *Option) ParseSubKey(subKey, text string) (canonicalKey, canonicalText string, err error) {
	name := strings.ToLower(strings.TrimSpace(subKey))
	if name == Scalar && !o.HasSubKeys() {
		canonicalText, err = o.Type.parse(text)
		return Scalar, canonicalText, err
	}
	sub, ok := o.SubKey(name)
	if !ok {
		if model, ok := o.nicModel(name); ok {
			return "", "", fmt.Errorf("%s is a model; write model: %s, and the address as macaddr", model, model)
		}
		return "", "", &UnknownSubKeyError{Option: o.Name, SubKey: subKey, Known: o.SubKeyNames()}
	}
	if sub.Refusal != "" {
		return "", "", fmt.Errorf("%s: %s", sub.Name, sub.Refusal)
	}
	canonicalText, err = sub.Type.parse(text)
	switch {
	case err != nil:
		return "", "", fmt.Errorf("%s: %w", sub.Name, err)
	case canonicalText == "":
		return "", "", fmt.Errorf("%s: %w", sub.Name, errEmpty)
	case strings.Contains(canonicalText, ","):
		return "", "", fmt.Errorf("%s: %s holds a comma, which Proxmox cannot store in a sub-key", sub.Name, quote(text))
	}
	canonicalKey, canonicalText = o.asStored(sub.Name, canonicalText)
	return canonicalKey, canonicalText, nil
}

// Complete checks that v has each required sub-key, and none that exclude each
// other. It does not ask for the volume, which a document gives in other ways.
func (o *Option) Complete(v Value) error {
	for i := range o.SubKeys {
		if sub := &o.SubKeys[i]; sub.Required && v[sub.Name] == "" && sub.Name != o.VolumeKey() {
			return fmt.Errorf("%s is missing; it takes %s", sub.Name, sub.Type.Describe())
		}
	}
	given := 0
	for _, key := range o.oneOf {
		if v[key] != "" {
			given++
		}
	}
	if len(o.oneOf) > 0 && given != 1 {
		return fmt.Errorf("give exactly one of %s", strings.Join(o.oneOf, " and "))
	}
	return nil
}

// Read reads an option as Proxmox returns it. It never fails: what it does not
// know, it keeps, so that Format gives back text of the same meaning.
func (o *Option) Read(text string) Value {
	v := Value{}
	if strings.TrimSpace(text) == "" {
		return v
	}
	if !o.HasSubKeys() {
		v[Scalar] = o.Type.read(text)
		return v
	}
	var unnamed []string
	for part := range strings.SplitSeq(text, ",") {
		if part = strings.TrimSpace(part); part != "" && !o.readPart(v, part) {
			unnamed = append(unnamed, part)
		}
	}
	if len(unnamed) > 0 {
		v[Scalar] = strings.Join(unnamed, ",")
	}
	return v
}

// readPart adds one part of a property string to v, if it has a place there.
func (o *Option) readPart(v Value, part string) bool {
	key, text, named := strings.Cut(part, "=")
	if !named {
		key, text = o.BareKey(), part
	}
	if text = strings.TrimSpace(text); key == "" || text == "" {
		return false
	}
	if model, ok := o.nicModel(key); ok {
		if v["model"] != "" || v["macaddr"] != "" {
			return false
		}
		v["model"], key = model, "macaddr"
	}
	if sub, ok := o.SubKey(key); ok {
		key, text = o.asStored(sub.Name, sub.Type.read(text))
	}
	if v[key] != "" {
		return false
	}
	v[key] = text
	return true
}

// Format returns the text that Proxmox takes for v: the bare sub-key, the
// required ones, then the rest by name. Empty sub-keys are left out.
func (o *Option) Format(v Value) string {
	if !o.HasSubKeys() {
		return o.Type.format(v[Scalar])
	}
	rest := maps.Clone(v)
	maps.DeleteFunc(rest, func(key, text string) bool { return key == Scalar || text == "" })
	var parts []string
	if model, ok := o.nicModel(rest["model"]); ok && rest["macaddr"] != "" {
		parts = append(parts, model+"="+rest["macaddr"])
		delete(rest, "model")
		delete(rest, "macaddr")
	}
	keys := slices.Sorted(maps.Keys(rest))
	slices.SortStableFunc(keys, func(a, b string) int { return o.rank(a) - o.rank(b) })
	for _, key := range keys {
		if key == o.BareKey() && !o.keyed && !strings.Contains(rest[key], "=") {
			parts = append(parts, rest[key])
		} else {
			parts = append(parts, key+"="+rest[key])
		}
	}
	if v[Scalar] != "" {
		parts = append(parts, v[Scalar])
	}
	return strings.Join(parts, ",")
}

// FormatRequest is Format for a write to Proxmox, which insists on some defaults.
func (o *Option) FormatRequest(v Value) string {
	if sub, ok := o.SubKey(o.BareKey()); ok && sub.spelledOut && v[sub.Name] == "" && len(v) > 0 {
		v = maps.Clone(v)
		v[sub.Name] = sub.Default
	}
	return o.Format(v)
}

func (o *Option) rank(key string) int {
	sub, ok := o.SubKey(key)
	switch {
	case ok && sub.Bare:
		return 0
	case ok && sub.Required:
		return 1
	default:
		return 2
	}
}

// nicModel reports whether name is a model of a VM's NIC, which Proxmox uses
// as the key of the MAC address.
func (o *Option) nicModel(name string) (string, bool) {
	return name, o.Name == "net" && o.BareKey() == "model" && slices.Contains(nicModels, name)
}

// asStored turns a drive's limit in bytes a second into the MiB a second, to
// three decimals, that Proxmox stores in its place.
func (o *Option) asStored(key, text string) (storedKey, storedText string) {
	if o.Role != Drive || (key != "bps" && key != "bps_rd" && key != "bps_wr") {
		return key, text
	}
	bytes, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return key, text
	}
	return "m" + key, formatNumber(math.Round(float64(bytes)/float64(MiB)*1000) / 1000)
}
