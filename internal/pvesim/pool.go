package pvesim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// pool is a resource pool. Its guests are in membershipState.poolByGuest.
type pool struct {
	comment  string
	storages map[string]bool
}

func poolPath(name string) string { return "/pool/" + name }

func init() {
	id := formatted(like(`[A-Za-z0-9._-]+(?:/[A-Za-z0-9._-]+){0,2}`, "pool name '%s' contains invalid characters"))
	named, mayChange := schema{"poolid": id.required()}, needs("/pool/{poolid}", "Pool.Allocate")
	change := named.with(schema{
		"comment": text(), "vms": formatted(listOf(vmidField.format)), "storage": text(), "allow-move": boolean(), "delete": boolean(),
	})
	memberType := oneOf("qemu lxc storage").requires("poolid")
	handle("GET /pools", schema{"poolid": id, "type": memberType}, nil, (*Cluster).listPools)
	handle("GET /pools/{poolid}", named.with(schema{"type": memberType}), needs("/pool/{poolid}", "Pool.Audit"), (*Cluster).readPool)
	handle("POST /pools", named.with(schema{"comment": text()}), mayChange, (*Cluster).createPool)
	for _, route := range []string{"/pools", "/pools/{poolid}"} {
		handle("PUT "+route, change, mayChange, (*Cluster).updatePool)
		handle("DELETE "+route, named, mayChange, (*Cluster).deletePool)
	}
}

// poolOf returns the pool that a guest is in, or "".
func (c *Cluster) poolOf(vmid int) string { return c.membership.poolByGuest[vmid] }

// poolsAt returns the pools that hold the guest or storage with this ACL path.
func (c *Cluster) poolsAt(path string) (names []string) {
	if id, isGuest := strings.CutPrefix(path, "/vms/"); isGuest {
		if vmid, _ := strconv.Atoi(id); c.poolOf(vmid) != "" {
			return []string{c.poolOf(vmid)}
		}
	} else if id, isStorage := strings.CutPrefix(path, "/storage/"); isStorage {
		for name, p := range c.membership.pools {
			if p.storages[id] {
				names = append(names, name)
			}
		}
	}
	return names
}

// checkPool fails with a 403, as create and clone do, if there is no such pool.
func (c *Cluster) checkPool(name string) error {
	if _, err := c.pool(name); err != nil {
		return forbidden(err.Error())
	}
	return nil
}

func (c *Cluster) pool(name string) (*pool, error) {
	if p := c.membership.pools[name]; p != nil {
		return p, nil
	}
	return nil, fail("pool '%s' does not exist", name)
}

// joinPool puts a new guest in a pool that checkPool has accepted.
func (c *Cluster) joinPool(vmid int, name string) {
	if c.membership.pools[name] != nil {
		c.membership.poolByGuest[vmid] = name
	}
}

func (c *Cluster) visiblePools(who identity) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.membership.pools)), func(name string) bool {
		return !c.allowed(who, poolPath(name), "Pool.Audit")
	})
}

// poolResources returns the pools' rows for /cluster/resources.
func (c *Cluster) poolResources(who identity) (rows []object) {
	for _, name := range c.visiblePools(who) {
		rows = append(rows, object{"id": poolPath(name), "pool": name, "type": "pool"})
	}
	return rows
}

func (p *pool) row(name string) object {
	row := object{"poolid": name}
	if p.comment != "" {
		row["comment"] = p.comment
	}
	return row
}

func (c *Cluster) listPools(r *request) (any, error) {
	if r.params.has("poolid") { // this form needs no privilege
		row, err := c.readPool(r)
		return []any{row}, err
	}
	rows := []object{}
	for _, name := range c.visiblePools(r.who) {
		rows = append(rows, c.membership.pools[name].row(name))
	}
	return rows, nil
}

func (c *Cluster) readPool(r *request) (any, error) {
	name := r.params["poolid"]
	p, err := c.pool(name)
	if err != nil {
		return nil, err
	}
	members := []object{}
	for _, g := range c.poolGuests(name) {
		member := object{"id": string(g.kind) + "/" + strconv.Itoa(g.id), "type": string(g.kind), "vmid": g.id, "node": g.node.name, "status": "unknown"}
		if g.reported != nil && !g.node.offline {
			member["status"], member["name"] = g.reported.status, g.reported.name
		}
		members = append(members, member)
	}
	for _, id := range slices.Sorted(maps.Keys(p.storages)) {
		members = append(members, object{"id": "storage/" + r.node.name + "/" + id, "type": "storage", "storage": id, "node": r.node.name})
	}
	row := p.row(name)
	row["members"] = slices.DeleteFunc(members, func(m object) bool { return r.params.has("type") && m["type"] != r.params["type"] })
	return row, nil
}

func (c *Cluster) poolGuests(name string) []*guest {
	return slices.DeleteFunc(sortedGuests(c.guests), func(g *guest) bool { return c.poolOf(g.id) != name })
}

func (c *Cluster) createPool(r *request) (any, error) {
	name, pools := r.params["poolid"], c.membership.pools
	leaf := strings.LastIndex(name, "/") + 1
	return r.editUsers("create pool failed", func() error {
		switch {
		case pools[name] != nil:
			return fail("pool '%s' already exists", name)
		case leaf > 0 && pools[name[:leaf-1]] == nil:
			return fail("parent '%s' of pool '%s' does not exist", name[:leaf-1], name)
		case c.options.Release != Release8 && !unicode.IsLetter(rune(name[leaf])):
			return fail("pool name must start with a letter")
		}
		pools[name] = &pool{comment: r.params["comment"], storages: map[string]bool{}}
		return nil
	})
}

func (c *Cluster) updatePool(r *request) (any, error) {
	name, leaving := r.params["poolid"], r.params.flag("delete")
	return r.editUsers("update pools failed", func() error {
		p, err := c.pool(name)
		if err != nil {
			return err
		}
		var vmids []int
		for _, id := range splitList(r.params["vms"]) {
			vmid, _ := strconv.Atoi(id) // the schema has checked it
			if err := c.checkPoolChange(r, name, vmid); err != nil {
				return err
			}
			vmids = append(vmids, vmid)
		}
		storages := maps.Clone(p.storages)
		for _, id := range splitList(r.params["storage"]) {
			if err := cmp.Or(c.requireDelegation(r.who, "/storage/"+id), checkMember("Storage '"+id+"'", storages[id], leaving)); err != nil {
				return err
			}
			if storages[id] = true; leaving {
				delete(storages, id)
			}
		}
		for _, vmid := range vmids {
			if c.joinPool(vmid, name); leaving {
				delete(c.membership.poolByGuest, vmid)
			}
		}
		if p.storages = storages; r.params.has("comment") {
			p.comment = r.params["comment"]
		}
		return nil
	})
}

func (c *Cluster) checkPoolChange(r *request, name string, vmid int) error {
	current := c.poolOf(vmid)
	err := cmp.Or(c.requireDelegation(r.who, guestPath(vmid)), checkMember("VM "+strconv.Itoa(vmid), current == name, r.params.flag("delete")))
	switch {
	case err != nil || current == "" || current == name:
		return err
	case !r.params.flag("allow-move"):
		return fail("VM %d belongs already to pool '%s' and 'allow-move' is not set", vmid, current)
	}
	return c.require(r.who, poolPath(current), "Pool.Allocate")
}

func checkMember(what string, isMember, leaving bool) error {
	switch {
	case leaving && !isMember:
		return fail("%s is not a pool member", what)
	case !leaving && isMember:
		return fail("%s is already a pool member", what)
	}
	return nil
}

func (c *Cluster) deletePool(r *request) (any, error) {
	name := r.params["poolid"]
	return r.editUsers("delete pool failed", func() error {
		p, err := c.pool(name)
		if err != nil {
			return err
		}
		var contents []string
		for _, other := range slices.Sorted(maps.Keys(c.membership.pools)) {
			if strings.HasPrefix(other, name+"/") {
				contents = append(contents, "pool '"+other+"'")
			}
		}
		for _, g := range c.poolGuests(name) {
			contents = append(contents, "VM "+strconv.Itoa(g.id))
		}
		for _, id := range slices.Sorted(maps.Keys(p.storages)) {
			contents = append(contents, "storage '"+id+"'")
		}
		if len(contents) > 0 {
			return fail("pool '%s' is not empty (contains %s)", name, contents[0])
		}
		delete(c.membership.pools, name)
		delete(c.access.acls, poolPath(name))
		maps.DeleteFunc(c.membership.poolByGuest, func(_ int, pool string) bool { return pool == name })
		return nil
	})
}
