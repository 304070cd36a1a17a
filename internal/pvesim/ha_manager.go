package pvesim

import (
	"cmp"
	"maps"
	"time"
)

const (
	// haRound is the mean wait for one of HA's two loops. A request passes through both.
	haRound = 5 * time.Second
	// fenceRounds pass before the guests of a lost node start elsewhere.
	fenceRounds = 24
)

// haManager plays the cluster's and the nodes' resource managers in one loop,
// which runs only while it has something to do.
type haManager struct {
	resources, groups, rules sections
	services                 map[string]*haService
	awake                    bool
	// disarmed is DisarmFreeze or DisarmIgnore, or empty while HA acts.
	disarmed string
}

// haService is what the manager knows of a resource.
type haService struct {
	// state is empty until the manager has seen the resource.
	state string
	task  *task
	// stopAsked and moveTo are commands that wait for the next round.
	stopAsked   bool
	stopTimeout time.Duration
	moveTo      *node

	failedStarts, relocations, silentRounds int
}

func (ha *haManager) service(sid string) *haService {
	if ha.services[sid] == nil {
		ha.services[sid] = &haService{stopTimeout: time.Minute}
	}
	return ha.services[sid]
}

func (ha *haManager) wanted(sid string) string {
	if state := ha.resources[sid]["state"]; state != "" && state != "enabled" {
		return state
	}
	return "started"
}

// managerState is empty for a resource that the manager has not seen, or has let go of.
func (ha *haManager) managerState(sid string) string {
	if s := ha.services[sid]; s != nil {
		return s.state
	}
	return ""
}

func (ha *haManager) checkNotFailed(sid, wanted string) error {
	if s := ha.services[sid]; s != nil && s.state == "error" && wanted != "disabled" {
		return fail("service '%s' in error state, must be disabled and fixed first", sid)
	}
	return nil
}

// haState returns the state of a guest under HA, or "" if HA does not manage it.
func (c *Cluster) haState(vmid int) string {
	g, ha := c.guests[vmid], &c.membership.ha
	if g == nil || ha.resources[g.serviceID()] == nil || ha.wanted(g.serviceID()) == "ignored" || ha.disarmed == DisarmIgnore {
		return ""
	}
	return c.haListedState(vmid)
}

// haListedState is haState for /cluster/resources, which also shows ignored, and a resource that the manager still holds.
func (c *Cluster) haListedState(vmid int) string {
	g, ha := c.guests[vmid], &c.membership.ha
	switch {
	case g == nil || len(ha.resources)+len(ha.services) == 0:
		return ""
	case ha.resources[g.serviceID()] == nil:
		return ha.managerState(g.serviceID())
	}
	return cmp.Or(ha.managerState(g.serviceID()), ha.wanted(g.serviceID()))
}

// haStatus is the ha field of status/current.
func (c *Cluster) haStatus(vmid int) object {
	if state := c.haState(vmid); state != "" {
		return object{"managed": 1, "state": state}
	}
	return object{"managed": 0}
}

// haRequest answers a start, stop or shutdown of a guest that HA manages. Its
// task only files the request.
func (c *Cluster) haRequest(r *request, verb string, timeout time.Duration) (any, error) {
	sid := c.guests[r.vmid].serviceID()
	if verb == "start" {
		return r.askHA("start", "set "+sid+" --state started", func(ha *haManager) { ha.resources[sid]["state"] = "started" }), nil
	}
	return r.askHA("stop", "crm-command stop "+sid, func(ha *haManager) {
		ha.service(sid).stopAsked, ha.service(sid).stopTimeout = true, timeout
	}), nil
}

func (c *Cluster) haMigrate(r *request, target *node) string {
	sid := c.guests[r.vmid].serviceID()
	return r.askHA("migrate", "migrate "+sid+" "+target.name, func(ha *haManager) { ha.service(sid).moveTo = target })
}

func (r *request) askHA(verb, command string, submit func(*haManager)) string {
	g := r.cluster.guests[r.vmid]
	return r.forkFor("ha"+verb, g.id, func(w *worker) error {
		w.logf("Requesting HA %s for %s %d", verb, g.kind.label(), g.id)
		_, err := w.editHA("", func(ha *haManager) error {
			if ha.resources[g.serviceID()] == nil {
				return fail("resource '%s' is not HA managed", g.serviceID())
			}
			err := ha.checkNotFailed(g.serviceID(), "")
			if err == nil {
				submit(ha)
			}
			return err
		})
		if err != nil {
			w.logf("%v", err)
			return fail("command 'ha-manager %s' failed: exit code 255", command)
		}
		return nil
	})
}

// addHAResource puts a guest that was created with ha-managed under HA.
func (c *Cluster) addHAResource(g *guest, started bool) {
	resource := params{"type": g.serviceID()[:2], "state": "stopped"}
	if started {
		resource["state"] = "started"
	}
	c.membership.ha.resources[g.serviceID()] = resource
	c.wakeHA()
}

func (c *Cluster) wakeHA() {
	ha := &c.membership.ha
	if ha.awake || len(ha.resources)+len(ha.services) == 0 {
		return
	}
	ha.awake = true
	c.after(haRound, func() {
		ha.awake = false
		if ha.disarmed == "" {
			maps.DeleteFunc(ha.services, func(sid string, _ *haService) bool { return ha.resources[sid] == nil })
		}
		for _, sid := range ha.resources.ids() {
			if g := c.serviceGuest(sid); g != nil && c.quorateNode() != nil && c.advance(g, ha.service(sid)) {
				c.wakeHA()
			}
		}
	})
}

// advance takes one step for a service, and reports whether another may follow.
func (c *Cluster) advance(g *guest, s *haService) bool {
	ha := &c.membership.ha
	if ha.disarmed != "" && s.state != "migrate" && s.state != "fence" && s.state != "recovery" {
		s.moveTo, s.stopAsked = nil, false
		if ha.disarmed == DisarmFreeze && s.state != "" && s.state != "error" {
			s.state = "freeze"
		}
		return false
	}
	if s.stopAsked && s.state == "started" {
		ha.resources[g.serviceID()]["state"] = "stopped"
	}
	s.stopAsked = s.stopAsked && s.state != "stopped" && s.state != "started"
	switch wanted := ha.wanted(g.serviceID()); {
	case wanted == "ignored":
		delete(ha.services, g.serviceID())
		return false
	case s.task != nil && s.task.isRunning():
	case s.state == "error" && wanted != "disabled":
		return false
	case c.checkQuorum(g.node) != nil:
		return wanted != "disabled" && c.recoverService(g, s)
	case s.moveTo != nil:
		c.haMove(g, s)
	case wanted == "started":
		return c.keepStarted(g, s)
	default:
		return c.keepStopped(g, s)
	}
	return true
}

func (c *Cluster) keepStarted(g *guest, s *haService) bool {
	config := c.membership.ha.resources[g.serviceID()]
	s.silentRounds = 0
	switch better := c.bestNode(g, nil); {
	case s.state != "started":
		s.state = "started"
	case s.failedStarts > config.integerOr("max_restart", 1):
		other := c.bestNode(g, g.node)
		if s.relocations++; other == nil || s.relocations > config.integerOr("max_relocate", 1) {
			s.state, s.relocations = "error", 0
		} else {
			s.moveTo = other
		}
		s.failedStarts = 0
	case !g.isRunning():
		s.run(c, g, g.kind.taskType("start"), func(w *worker) error {
			s.failedStarts++
			err := g.driver().start(w, g.id)
			if err == nil {
				s.failedStarts, s.relocations = 0, 0
			}
			return err
		})
	case better != nil && better != g.node && (c.failsBack(g) || !c.mayRunOn(g, g.node)):
		s.moveTo = better
	default:
		return false
	}
	return true
}

func (c *Cluster) keepStopped(g *guest, s *haService) bool {
	s.silentRounds = 0
	switch {
	case !g.isRunning() || s.state == "error":
		s.state, s.stopTimeout = "stopped", time.Minute
		return false
	case s.state != "request_stop":
		s.state = "request_stop"
	default:
		s.run(c, g, g.kind.taskType("shutdown"), func(w *worker) (err error) {
			if g.machine() != nil {
				_, err = w.awaitShutdown(g, s.stopTimeout)
			} else if g.isRunning() && g.process.noShutdown {
				err = w.sleep(s.stopTimeout) // and then HA always cuts the power
			}
			if err == nil && g.isRunning() {
				err = g.driver().stop(w, g.id)
			}
			if err != nil {
				s.state = "error"
			}
			return err
		})
	}
	return true
}

func (s *haService) run(c *Cluster, g *guest, taskType string, act func(*worker) error) {
	s.task = c.tasks[c.newWorker(g.node, rootUser).forkFor(taskType, g.id, act)]
}

func (c *Cluster) haMove(g *guest, s *haService) {
	switch m := (&migration{kind: g.kind, vmid: g.id, target: s.moveTo, withLocalDisks: true, force: true}); {
	case m.target == g.node || c.checkQuorum(m.target) != nil:
		s.moveTo = nil
	case s.state != "migrate":
		s.state = "migrate"
	default:
		s.moveTo = nil
		s.run(c, g, g.kind.pick("qmigrate", "vzmigrate"), m.run)
	}
}

// recoverService moves only the config: local volumes stay on the lost node.
func (c *Cluster) recoverService(g *guest, s *haService) bool {
	if s.silentRounds++; s.silentRounds < fenceRounds {
		if s.silentRounds >= fenceRounds/2 {
			s.state = "fence"
			c.powerOff(g) // the watchdog of a node without quorum
		}
		return true
	}
	s.state = "recovery"
	target := c.bestNode(g, g.node)
	if target == nil {
		return false
	}
	lost := g.node
	c.relocate(g, target)
	c.redirectReplication(g, lost)
	for _, id := range c.replicationJobs(g.id) {
		delete(c.membership.replicationStates, id) // it was on the lost node
	}
	return c.setLock(g, "") == nil
}

// placement returns the group or the rule that says where a guest may run.
func (c *Cluster) placement(g *guest) params {
	ha := &c.membership.ha
	for rule := range maps.Values(ha.rules) {
		if rulePlaces(rule, g.serviceID()) {
			return rule
		}
	}
	return ha.groups[ha.resources[g.serviceID()]["group"]]
}

func (c *Cluster) failsBack(g *guest) bool {
	return !c.placement(g).flag("nofailback") && c.membership.ha.resources[g.serviceID()].integerOr("failback", 1) == 1
}

// mayRunOn is false for a node outside a strict rule or a restricted group.
func (c *Cluster) mayRunOn(g *guest, n *node) bool {
	placement := c.placement(g)
	_, listed := nodePriorities(placement["nodes"])[n.name]
	return listed || !placement.flag("strict") && !placement.flag("restricted")
}

// bestNode picks by priority, then the guest's own node, then the first. It may return nil.
func (c *Cluster) bestNode(g *guest, except *node) (best *node) {
	priorities, bestRank := nodePriorities(c.placement(g)["nodes"]), -1
	for _, n := range c.nodes {
		priority, listed := priorities[n.name]
		if n == except || c.checkQuorum(n) != nil || !c.mayRunOn(g, n) {
			continue
		}
		if rank := 2*(priority+bit(listed)) + bit(n == g.node); rank > bestRank {
			best, bestRank = n, rank
		}
	}
	return best
}
