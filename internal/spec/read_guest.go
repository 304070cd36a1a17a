package spec

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/pve/option"
)

var guestFields = withHeader("replicas", "each", "node", "vmid", "profile", "after", "canary", "snapshot", "onNewImage", "state", "restart", "group", "shutdown",
	"health", "hooks", "keepPrevious", "persist", "pool", "ha", "create", "config", "extra")

func (r *reader) guest(root *node, guestType option.GuestType) *Guest {
	g := &Guest{Ref: r.ref, ContainerProfile: r.ref.Kind == KindProfile && guestType == option.Container}
	for field, n := range r.entries(root, func(n *node) string { return r.guestField(n, guestType) }) {
		switch field {
		case "node":
			r.node(n, g)
		case "replicas":
			g.Replicas = new(r.integer(n, 0, MaxReplicas))
		case "each":
			if g.Each = r.each(n, guestType); root.child("replicas") == nil {
				r.failKey(n, "it sets some replicas apart, and there are none; give replicas too")
			}
		case "canary":
			g.Canary = r.boolean(n)
		case "snapshot":
			g.Snapshot = r.snapshot(n)
		case "after":
			g.After = r.after(n)
		case "vmid":
			g.VMID = r.integer(n, MinVMID, MaxVMID)
		case "profile":
			g.Profile = r.name(n, documentName)
		case "onNewImage":
			g.OnNewImage = choice(r, n, Ignore, Replace, Recreate)
		case "state":
			if g.State = choice(r, n, Running, Stopped, Template, Absent); g.State == Absent && (r.ref.Kind == KindProfile || root.parent != nil) {
				r.fail(n, "only the document of a guest or a fleet can be absent; write it there")
			}
		case "restart":
			g.Restart = choice(r, n, RestartManual, RestartAuto)
		case "group":
			g.Group = r.name(n, plainName)
		case "shutdown":
			g.Shutdown = r.shutdown(n)
		case "health":
			g.Health = r.health(n, guestType)
		case "hooks":
			g.Hooks = r.hooks(n)
		case "keepPrevious":
			g.KeepPrevious = new(r.duration(n))
		case "persist":
			g.Persist = r.persist(n, guestType)
		case "pool":
			g.Pool = r.name(n, poolName)
		case "ha":
			g.HA = r.ha(n)
		case "create":
			g.Create = r.create(n, guestType)
		case "config":
			r.config(n, g)
		case "extra":
			r.extra(n, g)
		}
	}
	return g
}

func (r *reader) guestField(n *node, guestType option.GuestType) string {
	field, known := findWord(n.key, guestFields)
	o, isOption := option.For(guestType).Lookup(strings.ToLower(n.key))
	switch {
	case r.ref.Kind == KindProfile && field == "vmid":
		r.failKey(n, "guests cannot share a vmid; give it in each guest's document")
	case r.ref.Kind == KindProfile && (field == "replicas" || field == "each"):
		r.failKey(n, "a Profile has no guests of its own; give it in the VM's or Container's document")
	case known:
		return field
	case isOption && o.Refusal != "":
		r.failKey(n, "%s", o.Refusal)
	case isOption:
		r.failKey(n, "this is an option of Proxmox; indent it under config")
	default:
		r.unknown(n, "field", suggestion(n.key, guestFields))
	}
	return ""
}

// profile reads a Profile with the options of VMs, or else of containers. If
// neither fits, the closer one has its mistakes reported.
func (r *reader) profile(root *node) *Guest {
	forVMs, forContainers := *r, *r
	forVMs.problems, forContainers.problems = slices.Clone(r.problems), slices.Clone(r.problems)
	g := forVMs.guest(root, option.VM)
	if len(forVMs.problems) > len(r.problems) {
		if other := forContainers.guest(root, option.Container); len(forContainers.problems) < len(forVMs.problems) {
			*r = forContainers
			return other
		}
	}
	*r = forVMs
	return g
}

func (r *reader) shutdown(root *node) Shutdown {
	var s Shutdown
	for field, n := range r.fields(root, "timeout", "force") {
		if field == "timeout" {
			s.Timeout = r.positiveDuration(n)
		} else {
			s.Force = r.boolean(n)
		}
	}
	return s
}

func (r *reader) hooks(root *node) Hooks {
	var h Hooks
	for field, n := range r.fields(root, "beforeStop", "afterStart") {
		if field == "beforeStop" {
			h.BeforeStop = r.name(n, plainName)
		} else {
			h.AfterStart = r.name(n, plainName)
		}
	}
	return h
}

func (r *reader) ha(root *node) *HA {
	ha := &HA{}
	if root.shape != mapping {
		r.fail(root, "write a map such as {state: started}, or leave ha out")
		return nil
	}
	for field, n := range r.fields(root, "state", "group") {
		if field == "state" {
			ha.State = choice(r, n, "started", "stopped", "disabled", "ignored")
		} else {
			ha.Group = r.name(n, haGroupName)
		}
	}
	return ha
}

var (
	containerCreateFields = []string{"restore", "unique", "password", "ssh-public-keys", "ignore-unpack-errors"}
	createFields          = slices.Concat([]string{"clone", "full", "storage", "bwlimit"}, containerCreateFields)
)

func (r *reader) create(root *node, guestType option.GuestType) Create {
	var c Create
	for field, n := range r.fields(root, createFields...) {
		if guestType == option.VM && slices.Contains(containerCreateFields, field) {
			r.failKey(n, "only containers take it; a VM is made from an Image or a clone, and gets cipassword and sshkeys under config")
			continue
		}
		switch field {
		case "clone":
			c.Clone = r.integer(n, MinVMID, MaxVMID)
		case "full":
			c.Full = r.boolean(n)
		case "storage":
			c.Storage = r.name(n, storageName)
		case "bwlimit":
			c.BWLimit = r.integer(n, 0, math.MaxInt32)
		case "restore":
			c.Restore = r.name(n, volumeID)
		case "unique":
			c.Unique = r.boolean(n)
		case "password":
			const shortestPassword = 5
			if c.Password = r.secret(n); c.Password != nil && c.Password.Text != "" && len(c.Password.Text) < shortestPassword {
				r.fail(n, "Proxmox needs a password of %d characters or more", shortestPassword)
			}
		case "ssh-public-keys":
			keys, _ := option.For(option.VM).Lookup("sshkeys")
			c.SSHPublicKeys = r.setting(n, keys)[option.Scalar]
		case "ignore-unpack-errors":
			c.IgnoreUnpackErrors = r.boolean(n)
		}
	}
	return c
}

func (r *reader) snapshot(n *node) Snapshot {
	if takes, err := parseBool(n.text); err == nil && n.shape == scalar {
		return Snapshot(strconv.FormatBool(*takes))
	}
	return choice(r, n, TakeSnapshot, Rewind, NoSnapshot)
}
