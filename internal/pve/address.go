package pve

import (
	"fmt"
	"strconv"

	"pve-operator/internal/pve/option"
)

// Address locates a guest. Node must be the node that holds it now: Proxmox
// does not redirect, and says NotFound on any other.
type Address struct {
	Node string
	Type option.GuestType
	VMID int
}

func (a Address) String() string {
	return fmt.Sprintf("%s %d on %s", a.pick("VM", "container"), a.VMID, a.Node)
}

// pick chooses between the two names that Proxmox has for one thing.
func (a Address) pick(vm, container string) string {
	if a.Type == option.Container {
		return container
	}
	return vm
}

func (a Address) id() string { return strconv.Itoa(a.VMID) }

// request builds a call on the guest. verb reads before the guest's name.
func (a Address) request(verb, method, suffix string, args ...string) request {
	endpoint := "/nodes/{node}/" + string(a.Type) + "/{vmid}" + suffix
	r := newRequest(verb+" "+a.String(), method, endpoint, append([]string{a.Node, a.id()}, args...)...)
	if a.Type != option.VM && a.Type != option.Container {
		r.incomplete = "guest type"
	}
	r.guests = []int{a.VMID}
	return r.in(guestFirst).missingIf(
		"/"+a.id()+".conf' does not exist",
		"unable to find configuration file for VM "+a.id()+" ",
	)
}
