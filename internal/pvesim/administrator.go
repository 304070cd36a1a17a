package pvesim

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

// This file is what a person does to the cluster around its guests. Like Do, each
// method acts as root, is not logged, and returns when its task has ended.

func (c *Cluster) administer(method, path string, pairs ...string) error {
	_, err := c.Do(method, path, pairs...)
	return err
}

// awaitForked returns the log of a task that fails.
func (w *worker) awaitForked() error {
	for _, t := range w.forked {
		if _, err := w.await(t.upid, forever); err != nil {
			return fmt.Errorf("%w: %q", err, t.log)
		}
	}
	return nil
}

// withKnownGuest runs act under the mutex, with a worker of root's on the guest's node.
func (c *Cluster) withKnownGuest(vmid int, act func(*worker, *guest) error) error {
	c.lock()
	defer c.unlock()
	g := c.guests[vmid]
	if g == nil {
		return fmt.Errorf("there is no guest %d", vmid)
	}
	return act(c.newWorker(g.node, rootUser), g)
}

// administerGuest is administer for a path below a guest's, wherever that is now.
func (c *Cluster) administerGuest(vmid int, method, suffix string, pairs func(*guest) []string) error {
	var path string
	var values []string
	if err := c.withKnownGuest(vmid, func(_ *worker, g *guest) error {
		path, values = fmt.Sprintf("/nodes/%s/%s/%d%s", g.node.name, g.kind, vmid, suffix), pairs(g)
		return nil
	}); err != nil {
		return err
	}
	return c.administer(method, path, values...)
}

// AddPool makes a pool and moves guests into it.
func (c *Cluster) AddPool(name string, vmids ...int) error {
	if err := c.administer(http.MethodPost, "/pools", "poolid", name); err != nil {
		return err
	}
	return c.MoveToPool(name, vmids...)
}

// MoveToPool moves guests into a pool that exists.
func (c *Cluster) MoveToPool(name string, vmids ...int) error {
	return c.administer(http.MethodPut, "/pools", "poolid", name, "vms", joinVMIDs(vmids), "allow-move", "1")
}

func joinVMIDs(vmids []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(vmids), "[]"), " ", ",")
}

// Grant gives a user or a token, such as PowerlessToken, privileges on a path and
// below. As on Proxmox, they replace there what it has from further up.
func (c *Cluster) Grant(who, path string, privileges ...string) error {
	role, subjects := "With."+strings.Join(privileges, "-"), "users"
	if strings.Contains(who, "!") {
		subjects = "tokens"
	}
	err := c.administer(http.MethodPost, "/access/roles", "roleid", role, "privs", strings.Join(privileges, ","))
	if err != nil && !strings.Contains(err.Error(), "already exists") {
		return err
	}
	return c.administer(http.MethodPut, "/access/acl", "path", path, subjects, who, "roles", role)
}

// Deny hides a path and what is below from a token and from its user.
func (c *Cluster) Deny(who, path string) error {
	user, _ := identity(who).split()
	return c.administer(http.MethodPut, "/access/acl", "path", path, "users", string(user), "roles", roleNoAccess)
}

// Revoke undoes Grant and Deny on a path.
func (c *Cluster) Revoke(who, path string) {
	c.lock()
	defer c.unlock()
	user, _ := identity(who).split()
	c.access.revoke(func(at string, other identity, role string) bool {
		return at == path && (other == identity(who) || other == user && role == roleNoAccess)
	})
}

// AddToHA puts a guest under HA in a state such as started. HA acts a little later.
func (c *Cluster) AddToHA(vmid int, state string) error {
	return c.administer(http.MethodPost, "/cluster/ha/resources", "sid", strconv.Itoa(vmid), "state", state)
}

// SetHAState asks HA for another state.
func (c *Cluster) SetHAState(vmid int, state string) error {
	return c.administer(http.MethodPut, "/cluster/ha/resources/"+strconv.Itoa(vmid), "state", state)
}

// AddHAGroup makes an HA group on 8.4, and on 9 a node-affinity rule, which needs
// at least one guest. The nodes are a list such as pve1:2,pve2, and the guests
// must be under HA.
func (c *Cluster) AddHAGroup(name, nodes string, vmids ...int) error {
	return c.addPlacement(name, nodes, "0", vmids)
}

// AddStrictHAGroup is AddHAGroup for a restricted group or a strict rule: HA moves the guests off any other node.
func (c *Cluster) AddStrictHAGroup(name, nodes string, vmids ...int) error {
	return c.addPlacement(name, nodes, "1", vmids)
}

func (c *Cluster) addPlacement(name, nodes, strict string, vmids []int) error {
	var sids []string
	for _, vmid := range vmids {
		if err := c.withKnownGuest(vmid, func(_ *worker, g *guest) error { sids = append(sids, g.serviceID()); return nil }); err != nil {
			return err
		}
	}
	if c.options.Release != Release8 {
		return c.administer(http.MethodPost, "/cluster/ha/rules", "rule", name, "type", "node-affinity", "nodes", nodes, "strict", strict,
			"resources", strings.Join(sids, ","))
	}
	err := c.administer(http.MethodPost, "/cluster/ha/groups", "group", name, "nodes", nodes, "restricted", strict)
	for _, sid := range sids {
		if err == nil {
			err = c.administer(http.MethodPut, "/cluster/ha/resources/"+sid, "group", name)
		}
	}
	return err
}

// DisarmHA stops HA from acting, in the mode DisarmFreeze or DisarmIgnore. 8.4 cannot.
func (c *Cluster) DisarmHA(mode string) error {
	return c.administer(http.MethodPost, "/cluster/ha/status/disarm-ha", "resource-mode", mode)
}

// ArmHA undoes DisarmHA.
func (c *Cluster) ArmHA() error { return c.administer(http.MethodPost, "/cluster/ha/status/arm-ha") }

// SetVMIDRange makes /cluster/nextid count from lower, and stay below upper.
func (c *Cluster) SetVMIDRange(lower, upper int) error {
	return c.administer(http.MethodPut, "/cluster/options", "next-id", fmt.Sprintf("lower=%d,upper=%d", lower, upper))
}

// SettleHA returns once HA has nothing left to do. With a guest that keeps
// crashing, that is never.
func (c *Cluster) SettleHA() {
	c.lock()
	defer c.unlock()
	for w := c.newWorker(c.nodes[0], rootUser); c.membership.ha.awake; {
		if w.sleep(haRound/2) != nil {
			return
		}
	}
}

// Migrate moves a guest, running or not, with its local volumes. Under HA it
// only files the request.
func (c *Cluster) Migrate(vmid int, target string) error {
	return c.administerGuest(vmid, http.MethodPost, "/migrate", func(g *guest) []string {
		if g.kind == kindContainer {
			return []string{"target", target, "restart", "1"}
		}
		return []string{"target", target, "online", "1", "with-local-disks", "1"}
	})
}

// AddFirewallRule lets SSH in to a guest.
func (c *Cluster) AddFirewallRule(vmid int) error {
	return c.administerGuest(vmid, http.MethodPost, "/firewall/rules", func(*guest) []string {
		return []string{"type", "in", "action", "ACCEPT", "proto", "tcp", "dport", "22", "enable", "1"}
	})
}

// AddReplication makes a job for a guest whose volumes are on ZFS, and runs it once.
// Its id is VMID-N for the target pveN, and it runs again every 15 minutes.
func (c *Cluster) AddReplication(vmid int, target string) error {
	id := fmt.Sprintf("%d-%d", vmid, c.mustNode(target).number)
	if err := c.administer(http.MethodPost, "/cluster/replication", "id", id, "type", "local", "target", target); err != nil {
		return err
	}
	return c.Replicate(vmid)
}

// Replicate runs a guest's replication jobs now, and returns the error of the first that fails.
func (c *Cluster) Replicate(vmid int) error {
	return c.withKnownGuest(vmid, func(w *worker, g *guest) error {
		for _, id := range c.replicationJobs(vmid) {
			if err := w.holding(migrationLock(g), forever, func() error { return w.replicate(g, id) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// SetReplicationSchedule gives a guest's jobs a schedule such as */5 or 02:00. Options.Speed makes its clock run faster.
func (c *Cluster) SetReplicationSchedule(vmid int, schedule string) error {
	c.lock()
	ids := c.replicationJobs(vmid)
	c.unlock()
	for _, id := range ids {
		if err := c.administer(http.MethodPut, "/cluster/replication/"+id, "schedule", schedule); err != nil {
			return err
		}
	}
	return nil
}

// FailOver cuts a node's power, and returns when HA has done what it can for
// the guests. The other nodes need a majority, so a cluster needs three.
func (c *Cluster) FailOver(nodeName string) {
	c.StopNode(nodeName)
	c.SettleHA()
}

// AddBackupJob makes a job that names the guests. No schedule runs it.
func (c *Cluster) AddBackupJob(id string, vmids ...int) error {
	return c.administer(http.MethodPost, "/cluster/backup", "id", id, "vmid", joinVMIDs(vmids), "schedule", "02:00", "storage", "local")
}

// BackupJobGuests returns the vmids that a backup job still names.
func (c *Cluster) BackupJobGuests(id string) (vmids []int) {
	c.lock()
	defer c.unlock()
	for _, text := range splitList(c.membership.backupJobs[id]["vmid"]) {
		if vmid, err := strconv.Atoi(text); err == nil {
			vmids = append(vmids, vmid)
		}
	}
	return vmids
}

// BeginBackup starts a backup to the storage local, and returns once the guest is
// locked. It stays so until finish, which returns the archive's volume id.
func (c *Cluster) BeginBackup(vmid int) (finish func() (string, error), err error) {
	var t *task
	var volid string
	var failure error
	release, locked := make(chan struct{}), make(chan struct{})
	err = c.withKnownGuest(vmid, func(w *worker, g *guest) error {
		t = c.tasks[w.forkFor("vzdump", vmid, func(w *worker) error {
			volid, failure = w.writeBackup(g, c.mustStorage("local"), func() { close(locked) })
			return failure
		})]
		t.fate = Fate{Until: release}
		return nil
	})
	if err != nil {
		return nil, err
	}
	finish = sync.OnceValues(func() (string, error) {
		close(release)
		if <-t.done; volid == "" && failure == nil {
			return "", fail("%s", t.exit)
		}
		return volid, failure
	})
	select {
	case <-locked:
		return finish, nil
	case <-t.done:
		_, err := finish()
		return nil, err
	}
}

// Backup backs a guest up to the storage local, and returns the archive's volume id.
func (c *Cluster) Backup(vmid int) (string, error) {
	finish, err := c.BeginBackup(vmid)
	if err != nil {
		return "", err
	}
	return finish()
}

// Restore brings an archive from Backup back on the node that holds it, under
// any vmid, in place of a stopped guest that has it.
func (c *Cluster) Restore(volid string, vmid int) error {
	c.lock()
	defer c.unlock()
	for _, n := range c.nodes {
		if a, err := c.findArchive(n, volid); err == nil {
			w := c.newWorker(n, rootUser)
			_, err := restoration{archive: a, vmid: vmid}.start(w, func(*worker) {})
			return cmp.Or(err, w.awaitForked())
		}
	}
	return fmt.Errorf("no node has the backup %s", volid)
}

// Rescan is `qm rescan` or `pct rescan` for one guest: each volume that it owns
// and does not name becomes an unused disk.
func (c *Cluster) Rescan(vmid int) error {
	return c.withKnownGuest(vmid, func(w *worker, g *guest) error {
		return w.withGuest(g.kind, vmid, func(g *guest) error {
			if err := g.checkLock(); err != nil {
				return err
			}
			return c.rescan(g, g.edit())
		})
	})
}
