// Package spectest makes documents for tests: from text, and at random.
//
// The random ones are valid, and a cluster with the storages data and
// fast and the bridge vmbr0 can make them. They name no vmid, pool, HA group,
// hook, secret or health check, which would need more of the cluster.
package spectest

import (
	"encoding/json"

	"pgregory.net/rapid"

	"pve-operator/internal/spec"
)

// TB is what the package needs of a *testing.T or a *rapid.T.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Parse returns the documents of text, and ends the test if they have mistakes.
func Parse(t TB, text string) []*spec.Document {
	t.Helper()
	documents, problems := spec.Parse(spec.Source{Name: "test.yaml", Text: text})
	if problems != nil {
		t.Fatalf("%v\n%s", problems, text)
	}
	return documents
}

// Set returns the set of the documents in text, and ends the test if there is none.
func Set(t TB, text string) *spec.Set {
	t.Helper()
	set, problems := spec.NewSet(Parse(t, text))
	if problems != nil {
		t.Fatalf("%v\n%s", problems, text)
	}
	return set
}

// Options says what random documents may name. The zero value works.
type Options struct {
	// Nodes defaults to pve1.
	Nodes []string
	// Storages are those for volumes, and default to data and fast.
	Storages []string
	// Image is the Image of the boot disk or root, whose file must fit in 1G.
	// Without it a VM gets a blank boot disk, and a container's root is made
	// from the Image "template".
	Image string
	// Disks are the Disks that a VM may use, on its first node.
	Disks []string
	// RootOnly adds options that only root@pam may set.
	RootOnly bool
}

// object is a map of a document on its way to JSON.
type object = map[string]any

// builder is a document being drawn.
type builder struct {
	*rapid.T
	Options
}

func generator(kind spec.Kind, name string, options Options, fill func(builder, object)) *rapid.Generator[*spec.Document] {
	if len(options.Nodes) == 0 {
		options.Nodes = []string{"pve1"}
	}
	if len(options.Storages) == 0 {
		options.Storages = []string{"data", "fast"}
	}
	return rapid.Custom(func(t *rapid.T) *spec.Document {
		b := builder{t, options}
		document := object{"kind": kind, "name": name, "node": oneOf(b, "node", options.Nodes...)}
		fill(b, document)
		text, err := json.Marshal(document)
		if err != nil {
			t.Fatal(err)
		}
		return Parse(t, string(text))[0]
	})
}

func oneOf[T any](b builder, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(b.T, label)
}

// sometimes is true for one draw in three, and shrinks to false.
func (b builder) sometimes(label string) bool { return oneOf(b, "has "+label, false, false, true) }

// maybe sometimes sets a key to one of values.
func (b builder) maybe(o object, key string, values ...any) {
	if b.sometimes(key) {
		o[key] = oneOf(b, key, values...)
	}
}

func (b builder) flags(o object, keys ...string) {
	for _, key := range keys {
		b.maybe(o, key, true, false, 1, "no")
	}
}

// some returns up to most of the items.
func (b builder) some(label string, most int, items ...string) []string {
	if len(items) == 0 {
		return nil
	}
	return rapid.SliceOfNDistinct(rapid.SampledFrom(items), 0, min(most, len(items)), rapid.ID).Draw(b.T, label)
}

func (b builder) allocation() object {
	return object{"storage": oneOf(b, "storage", b.Storages...), "size": oneOf(b, "size", "1G", "2G", "1536M", "2.5GiB", "10G")}
}

// Disk draws a Disk.
func Disk(name string, options Options) *rapid.Generator[*spec.Document] {
	return generator(spec.KindDisk, name, options, func(b builder, document object) {
		volume := b.allocation()
		document["storage"], document["size"] = volume["storage"], volume["size"]
		b.maybe(document, "format", "raw", "qcow2")
	})
}
