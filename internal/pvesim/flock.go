package pvesim

import (
	"fmt"
	"time"
)

// lockWait is how long Proxmox waits for a lock file, unless a call says otherwise.
const lockWait = 10 * time.Second

// flock is a lock file that someone holds. The API does not show it.
type flock struct {
	holder   *worker
	released chan struct{}
}

type flockKey struct {
	node *node // nil for a lock across the cluster
	path string
}

func (k flockKey) timeout() error {
	if k.node == nil {
		return fail("cfs-lock '%s' error: got lock request timeout", k.path)
	}
	return fail("can't lock file '%s' - got timeout", k.path)
}

func (k guestKind) lockFile(vmid int) string {
	if k == kindVM {
		return fmt.Sprintf("/var/lock/qemu-server/lock-%d.conf", vmid)
	}
	return fmt.Sprintf("/run/lock/lxc/pve-config-%d.lock", vmid)
}

// withFlock runs act while it holds the lock file of a vmid, which need not
// exist. A worker may take a lock that it holds already.
func (w *worker) withFlock(kind guestKind, vmid int, limit time.Duration, act func() error) error {
	return w.holding(flockKey{w.node, kind.lockFile(vmid)}, limit, act)
}

// withGuest runs act on a guest of the worker's node, holding its lock file.
func (w *worker) withGuest(kind guestKind, vmid int, act func(*guest) error) error {
	return w.withFlock(kind, vmid, lockWait, func() error {
		g, err := w.guest(kind, vmid)
		if err != nil {
			return err
		}
		return act(g)
	})
}

func (w *worker) holding(key flockKey, limit time.Duration, act func() error) error {
	c := w.cluster
	held := c.flocks[key]
	if held != nil && held.holder == w {
		return act()
	}
	if held != nil {
		w.logf("trying to acquire lock...")
	}
	for deadline := time.Now().Add(c.scaled(limit)); held != nil; held = c.flocks[key] {
		released, err := w.wait(time.Until(deadline), held.released)
		switch {
		case err != nil:
			return fail("can't lock file '%s' - %w", key.path, err)
		case released || c.flocks[key] == nil:
		default:
			return key.timeout()
		}
	}
	defer c.takeFlock(key, w)()
	return act()
}

// takeFlock takes a lock that is free.
func (c *Cluster) takeFlock(key flockKey, holder *worker) (release func()) {
	held := &flock{holder, make(chan struct{})}
	c.flocks[key] = held
	return func() {
		delete(c.flocks, key)
		close(held.released)
	}
}

// checkThenFork checks the guest in the path, and again in a task that holds
// its lock file and then acts.
func (r *request) checkThenFork(kind guestKind, taskType string, check func(*guest) error, act func(*worker, *guest) error) (any, error) {
	g, err := r.guest(kind, r.vmid)
	if err == nil {
		err = check(g)
	}
	if err != nil {
		return nil, err
	}
	return r.forkFor(taskType, r.vmid, func(w *worker) error {
		return w.withGuest(kind, r.vmid, func(g *guest) error {
			if err := check(g); err != nil {
				return err
			}
			return act(w, g)
		})
	}), nil
}
