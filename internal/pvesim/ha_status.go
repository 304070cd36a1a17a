package pvesim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// This file is what HA says about itself, and how it is disarmed.

// The ways in which a disarmed HA treats its resources.
const (
	// DisarmFreeze takes requests and acts on none.
	DisarmFreeze = "freeze"
	// DisarmIgnore lets guests be started, stopped and moved as if HA did not manage them.
	DisarmIgnore = "ignore"
)

func init() {
	mayChange := needs("/", "Sys.Console")
	handle("GET /cluster/ha/status/current", nil, needs("/", "Sys.Audit"), (*Cluster).currentHAStatus)
	handle("POST /cluster/ha/status/disarm-ha", schema{"resource-mode": oneOf("freeze ignore").required()}, mayChange, since9((*Cluster).disarmHA))
	handle("POST /cluster/ha/status/arm-ha", nil, mayChange, since9((*Cluster).armHA))
}

func (c *Cluster) disarmHA(r *request) (any, error) {
	return r.editHA("", func(ha *haManager) error {
		ha.disarmed = cmp.Or(ha.disarmed, r.params["resource-mode"])
		return nil
	})
}

func (c *Cluster) armHA(r *request) (any, error) {
	return r.editHA("", func(ha *haManager) error {
		ha.disarmed = ""
		return nil
	})
}

func (c *Cluster) currentHAStatus(r *request) (any, error) {
	ha := &c.membership.ha
	quorum := object{"id": "quorum", "type": "quorum", "node": r.entry.name, "status": "OK", "quorate": 1}
	if c.checkQuorum(r.entry) != nil {
		quorum["status"], quorum["quorate"] = "No quorum on node '"+r.entry.name+"'!", 0
	}
	rows, master := []object{quorum}, cmp.Or(c.quorateNode(), r.entry)
	sids := sortedSet(slices.AppendSeq(ha.resources.ids(), maps.Keys(ha.services)))
	active := len(sids) > 0 || ha.disarmed != ""
	if active {
		rows = append(rows, managerRow("master", "master", master, "active"))
	}
	if c.options.Release != Release8 {
		rows = append(rows, ha.fencingRow(master, active))
	}
	for _, n := range c.nodes {
		switch {
		case !active:
		case c.checkQuorum(n) != nil:
			rows = append(rows, managerRow("lrm:"+n.name, "lrm", n, "old timestamp - dead?"))
		default:
			rows = append(rows, managerRow("lrm:"+n.name, "lrm", n, "active"))
		}
	}
	for _, sid := range sids {
		rows = append(rows, c.serviceRow(sid))
	}
	return rows, nil
}

func managerRow(id, kind string, n *node, state string) object {
	now := time.Now()
	return object{"id": id, "type": kind, "node": n.name, "timestamp": now.Unix(), "status": fmt.Sprintf("%s (%s, %s)", n.name, state, now.Format(time.ANSIC))}
}

func (ha *haManager) fencingRow(master *node, active bool) object {
	row := object{"id": "fencing", "type": "fencing", "node": master.name}
	switch {
	case ha.disarmed != "":
		row["armed-state"], row["resource_mode"] = "disarmed", ha.disarmed
		row["status"] = "disarmed, resource mode: " + ha.disarmed + " (CRM watchdog released)"
	case active:
		row["armed-state"], row["status"] = "armed", "armed (CRM watchdog active)"
	default:
		row["armed-state"], row["status"] = "standby", "standby (CRM watchdog standby)"
	}
	return row
}

func (c *Cluster) serviceRow(sid string) object {
	ha, g := &c.membership.ha, c.serviceGuest(sid)
	state, place := ha.shownState(sid, g), "---"
	row := object{"id": "service:" + sid, "type": "service", "sid": sid, "state": state}
	if g != nil {
		place, row["node"] = g.node.name, g.node.name
	}
	row["status"] = fmt.Sprintf("%s (%s, %s)", sid, place, state)
	if managed := ha.managerState(sid); managed != "" {
		row["crm_state"] = managed
	}
	config := ha.resources[sid]
	if config == nil {
		return row
	}
	row["request_state"], row["max_restart"], row["max_relocate"] = ha.wanted(sid), config.integerOr("max_restart", 1), config.integerOr("max_relocate", 1)
	if c.options.Release != Release8 {
		row["failback"] = config.integerOr("failback", 1)
	}
	for _, key := range []string{"group", "comment"} {
		if config.has(key) {
			row[key] = config[key]
		}
	}
	return row
}

// shownState is the manager's state, or the one that it is on its way to. The guest may be nil.
func (ha *haManager) shownState(sid string, g *guest) string {
	switch state, wanted := ha.managerState(sid), ha.wanted(sid); {
	case ha.disarmed == DisarmIgnore:
		return "ignore"
	case ha.resources[sid] == nil:
		return "deleting"
	case wanted == "ignored":
		return "ignored"
	case g == nil:
		return "not found"
	case state == "":
		return "queued"
	case state == "stopped" && wanted == "started", state == "started" && !g.isRunning():
		return "starting"
	case state == "stopped" && wanted == "disabled":
		return "disabled"
	case state == "started" && wanted != "started":
		return "stopping"
	case state == "error" && wanted == "disabled":
		return "clearing error flag"
	default:
		return state
	}
}
