package api

import (
	"net/netip"
)

// InventoryReply answers VerbInventory, whose request is empty.
type InventoryReply struct {
	Hosts []Host `json:"hosts"`
}

// Host is a guest that exists and is meant to run, whether it does or not.
type Host struct {
	Ref
	VMID      int          `json:"vmid"`
	Node      string       `json:"node"`
	Power     string       `json:"power"`
	Addresses []netip.Addr `json:"addresses,omitempty"`
	Fleet     string       `json:"fleet,omitempty"`
	Group     string       `json:"group,omitempty"`
	Image     string       `json:"image,omitempty"`
	Pool      string       `json:"pool,omitempty"`
	Tags      []string     `json:"tags,omitempty"`
	// User is a VM's ciuser.
	User string `json:"user,omitempty"`
}
