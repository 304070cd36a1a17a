package option

import "strings"

// NeedsRoot reports whether only the login root@pam may change the option from
// have to want; no API token may, not even one of root's. config is the guest's
// current config, or the one that it is created with.
func (o *Option) NeedsRoot(have, want Value, config map[string]string) bool {
	return o.Privilege == RootOnly || (o.root.applies != nil && o.root.applies(change{o, have, want, config}))
}

type rootRule struct {
	summary string
	applies func(change) bool
}

// rootForEither makes a rule for a device: Proxmox checks the old value as well.
func rootForEither(summary string, raw func(Value) bool) rootRule {
	return rootRule{summary, func(c change) bool { return raw(c.have) || raw(c.want) }}
}

var (
	rootForPaths = rootRule{"a path on the node", func(c change) bool { return IsPath(c.want[c.option.VolumeKey()]) }}

	rootForSerial = rootForEither("a device of the node", func(v Value) bool { return IsPath(v[Scalar]) })
	rootForPCI    = rootForEither("`host` or `romfile`", func(v Value) bool { return v["host"] != "" || v["romfile"] != "" })
	rootForUSB    = rootForEither("a `host` other than `spice`", func(v Value) bool {
		return v["host"] != "" && !strings.EqualFold(v["host"], "spice")
	})

	rootForFeatures = rootRule{"any feature but `nesting`, and any on a privileged container", func(c change) bool {
		return c.config["unprivileged"] != "1" || c.touchesOtherThan("nesting")
	}}
)
