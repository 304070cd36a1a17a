package option_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/testkit/shared"
)

// property is a parameter, or a sub-key of one, in Proxmox's schema.
type property struct {
	Type             string
	Enum             []string
	Minimum, Maximum json.Number
	Alias, KeyAlias  string
	DefaultKey       int `json:"default_key"`
	// Format is either a name or the sub-keys.
	Format json.RawMessage
}

func (p property) subKeys() map[string]property {
	var subKeys map[string]property
	if json.Unmarshal(p.Format, &subKeys) != nil {
		return nil
	}
	return subKeys
}

// schemaOptions returns what a guest's config takes and what it returns.
func schemaOptions(t *testing.T, file string, guest option.GuestType) map[string]property {
	t.Helper()
	data, err := os.ReadFile(shared.Path(t, "proxmox", file))
	if err != nil {
		t.Fatal(err)
	}
	var schema struct{ Paths map[string]json.RawMessage }
	var config struct {
		PUT struct {
			Parameters struct{ Properties map[string]property }
		}
		GET struct {
			Returns struct{ Properties map[string]property }
		}
	}
	if err := json.Unmarshal(data, &schema); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(schema.Paths["/nodes/{node}/"+string(guest)+"/{vmid}/config"], &config); err != nil {
		t.Fatal(err)
	}
	options := config.PUT.Parameters.Properties
	for name, p := range config.GET.Returns.Properties {
		if _, ok := options[name]; !ok {
			options[name] = p
		}
	}
	return options
}

func TestTableCoversProxmoxSchemas(t *testing.T) {
	for release, file := range map[int]string{8: "api-schema-pve8.json", 9: "api-schema.json"} {
		for _, guest := range []option.GuestType{option.VM, option.Container} {
			t.Run(fmt.Sprintf("%d/%s", release, guest), func(t *testing.T) {
				options := schemaOptions(t, file, guest)
				for name, p := range options {
					switch o, ok := option.For(guest).Lookup(strings.Replace(name, "[n]", "0", 1)); {
					case !ok:
						t.Errorf("%s is not in the table", name)
					case o.Refusal == "":
						checkOption(t, o, p, release)
					}
				}
				for _, o := range option.For(guest).Options() {
					name := o.Name
					if o.Slots > 0 {
						name += "[n]"
					}
					if _, ok := options[name]; o.Refusal == "" && ok != o.Include(release) {
						t.Errorf("%s: in the schema %v, but for this release by the table %v", name, ok, !ok)
					}
				}
			})
		}
	}
}

func checkOption(t *testing.T, o *option.Option, p property, release int) {
	t.Helper()
	if !o.HasSubKeys() {
		checkValues(t, o, option.Scalar, p)
	}
	subKeys := p.subKeys()
	for name, s := range subKeys {
		sub, ok := o.SubKey(name)
		switch {
		case s.KeyAlias != "":
			if value, err := o.Parse(name + "=BC:24:11:00:00:01"); err != nil || value[s.KeyAlias] != name || value[s.Alias] == "" {
				t.Errorf("%s: %s=MAC gives %v, %v", o.Name, name, value, err)
			}
		case !ok:
			t.Errorf("%s has no sub-key %s", o.Name, name)
		case !sub.Include(release):
			t.Errorf("%s.%s is in this release, but not by the table", o.Name, name)
		case s.Alias != "" && sub.Name != s.Alias && !slices.Contains(sub.Aliases, s.Alias):
			t.Errorf("%s.%s stands for %s, not %s", o.Name, name, s.Alias, sub.Name)
		case s.Alias == "" && sub.Bare != (s.DefaultKey == 1):
			t.Errorf("%s.%s: bare is %v, unlike in the schema", o.Name, name, sub.Bare)
		case sub.Refusal == "":
			checkValues(t, o, name, s)
		}
	}
	for _, sub := range o.SubKeys {
		listed := slices.ContainsFunc(append([]string{sub.Name}, sub.Aliases...), func(name string) bool { _, ok := subKeys[name]; return ok })
		addedAfterSchema := release == 9 && sub.Name == "idmap" // The schema is that of 9.1.
		if subKeys != nil && !listed && sub.Include(release) && !addedAfterSchema {
			t.Errorf("%s.%s is not in this release's schema", o.Name, sub.Name)
		}
	}
}

// checkValues tries each value that the schema lists, and both sides of its bounds.
func checkValues(t *testing.T, o *option.Option, subKey string, p property) {
	t.Helper()
	taken := map[string]bool{}
	for _, word := range p.Enum {
		taken[word], taken["no-such-word"] = true, false
	}
	if p.Type == "boolean" {
		taken["0"], taken["1"], taken["2"] = true, true, false
	}
	for step, bound := range map[float64]json.Number{-1: p.Minimum, 1: p.Maximum} {
		if n, err := bound.Float64(); err == nil {
			taken[strconv.FormatFloat(n, 'f', -1, 64)] = true
			taken[strconv.FormatFloat(n+step, 'f', -1, 64)] = false
		}
	}
	for text, want := range taken {
		if _, _, err := o.ParseSubKey(subKey, text); (err == nil) != want {
			t.Errorf("%s %s: Proxmox takes %q: %v; we say: %v", o.Name, subKey, text, want, err)
		}
	}
}

// The schemas give these options only the name of a format. Their sub-keys are
// those of the formats of that name in qemu-server and pve-common.
func TestTableCoversNamedFormats(t *testing.T) {
	for key, subKeys := range map[string]string{
		"amd-sev":   "type allow-smt kernel-hashes no-debug no-key-sharing",
		"boot":      "legacy order",
		"cicustom":  "meta network user vendor",
		"cpu":       "cputype flags guest-phys-bits hidden hv-vendor-id level phys-bits reported-model",
		"hostpci0":  "host device-id driver legacy-igd mapping mdev pcie rombar romfile sub-device-id sub-vendor-id vendor-id x-vga",
		"intel-tdx": "type attestation vsock-cid vsock-port",
		"ipconfig0": "gw gw6 ip ip6",
		"rng0":      "source max_bytes period",
		"smbios1":   "base64 family manufacturer product serial sku uuid version",
		"startup":   "order up down",
		"watchdog":  "model action",
	} {
		o := lookup(t, option.VM, key)
		for subKey := range strings.FieldsSeq(subKeys) {
			if _, ok := o.SubKey(subKey); !ok {
				t.Errorf("%s has no sub-key %s", key, subKey)
			}
		}
	}
}

func TestEveryOptionIsDescribedAndItsDefaultsAreValid(t *testing.T) {
	for _, o := range writableOptions() {
		if o.Description == "" || o.Privilege == "" {
			t.Errorf("%s lacks a description or a privilege", o.Name)
		}
		for _, sub := range o.SubKeys {
			if sub.Description == "" && sub.Refusal == "" {
				t.Errorf("%s.%s lacks a description", o.Name, sub.Name)
			}
			if !o.Same(sub.Name, "", sub.Default) {
				t.Errorf("%s.%s: leaving it out is not the same as its default, %q", o.Name, sub.Name, sub.Default)
			}
		}
	}
}

func lookup(t *testing.T, guest option.GuestType, key string) *option.Option {
	t.Helper()
	o, ok := option.For(guest).Lookup(key)
	if !ok {
		t.Fatalf("%s is not in the table", key)
	}
	return o
}

func writableOptions() []*option.Option {
	all := slices.Concat(option.For(option.VM).Options(), option.For(option.Container).Options())
	return slices.DeleteFunc(all, func(o *option.Option) bool { return o.Refusal != "" })
}
