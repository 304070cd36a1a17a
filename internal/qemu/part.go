package qemu

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// arguments are those of a QMP command, or of an option on the command line.
type arguments map[string]any

// partKind says how one kind of part is added: by an option at the start, or by a command later.
type partKind struct{ option, add, remove, idField string }

var (
	device   = partKind{"-device", "device_add", "device_del", "id"}
	blockdev = partKind{"-blockdev", "blockdev-add", "blockdev-del", "node-name"}
	netdev   = partKind{"-netdev", "netdev_add", "netdev_del", "id"}
	object   = partKind{"-object", "object-add", "object-del", "id"}
)

// part is a device, or something that one rests on.
type part struct {
	kind       partKind
	id         string
	properties arguments
}

func (p part) arguments() arguments {
	all := arguments{p.kind.idField: p.id}
	maps.Copy(all, p.properties)
	return all
}

func (p part) option() []string {
	if p.kind == blockdev {
		text, _ := json.Marshal(p.arguments()) // It holds only strings, numbers and maps.
		return []string{p.kind.option, string(text)}
	}
	return []string{p.kind.option, p.arguments().String()}
}

// String gives QEMU's syntax for options, in which a value's commas are doubled.
func (a arguments) String() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(a)) {
		value := strings.ReplaceAll(fmt.Sprint(a[name]), ",", ",,")
		if on, isSwitch := a[name].(bool); isSwitch {
			value = map[bool]string{true: "on", false: "off"}[on]
		}
		pairs = append(pairs, name+"="+value)
	}
	return strings.Join(pairs, ",")
}

// onPCI is a device in a slot of one of the bridges.
func onPCI(driver, id string, bridge, slot int) part {
	return part{device, id, arguments{"driver": driver, "bus": fmt.Sprint("pci.", bridge), "addr": fmt.Sprintf("%#x", slot)}}
}

// with sets a property, unless the value is empty or zero.
func with[T comparable](p part, name string, value T) part {
	if value != *new(T) {
		p.properties[name] = value
	}
	return p
}
