package pvesim

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file is one run of a replication job.

// migrationLock keeps a guest's replication runs and migrations apart.
func migrationLock(g *guest) flockKey {
	return flockKey{g.node, "/var/lock/pve-manager/pve-migrate-" + strconv.Itoa(g.id)}
}

// replicate runs a job and records the outcome. The caller holds the migration lock.
func (w *worker) replicate(g *guest, id string) error {
	c, state := w.cluster, w.cluster.replicationState(id)
	// Proxmox refuses a second run in the same second, but none of its runs is that quick.
	if early := time.Until(time.Unix(state.lastSync+1, 0)); early > 0 {
		if _, err := w.wait(early, nil); err != nil {
			return err
		}
	}
	job := c.membership.replication[id]
	if job == nil {
		return fail("no such job '%s'", id)
	}
	start := time.Now()
	state.lastTry, state.pid = start.Unix(), c.nextPID()
	defer func() { state.pid, state.duration, state.hasRun = 0, time.Since(start), true }()
	run := &replicationRun{w, g, id, c.node(job["target"]), state}
	if job.has("remove_job") {
		return state.record(run.removeJob(job["remove_job"] == "full"))
	}
	return state.record(run.sync())
}

type replicationRun struct {
	*worker
	guest  *guest
	id     string
	target *node
	state  *replicationState
}

// snapshotPrefix begins the names of the job's snapshots.
func (r *replicationRun) snapshotPrefix() string { return "__replicate_" + r.id + "_" }

func (r *replicationRun) ownsSnapshot(name string) bool {
	return strings.HasPrefix(name, r.snapshotPrefix())
}

func (n *node) sshCommand() string {
	return fmt.Sprintf("/usr/bin/ssh -e none -o 'BatchMode=yes' -o 'HostKeyAlias=%[1]s' -o 'UserKnownHostsFile=/etc/pve/nodes/%[1]s/ssh_known_hosts' "+
		"-o 'GlobalKnownHostsFile=none' root@%[2]s", n.name, n.address())
}

func (r *replicationRun) checkTarget() error {
	if !r.cluster.reaches(r.guest.node, r.target) {
		return fail("command '%s -- pvesr prepare-local-job %s' failed: exit code 255", r.target.sshCommand(), r.id)
	}
	return nil
}

// sync sends the volumes that the config names when it begins.
func (r *replicationRun) sync() error {
	volumes, err := r.cluster.replicatedVolumes(r.guest)
	if err = cmp.Or(err, r.checkTarget(), r.checkVolumes(volumes)); err != nil {
		return err
	}
	r.dropStaleReplicas(volumes)
	var diverged []string
	for _, v := range volumes {
		if replica := v.on(r.target); replica.exists() && !v.sharesSnapshot(replica) {
			diverged = append(diverged, v.id())
		}
	}
	if len(diverged) > 0 {
		return fail("No common base snapshot on volume(s) %s\nPlease remove the problematic volume(s) from the replication target "+
			"or delete and re-create the whole job %s", strings.Join(diverged, ","), r.id)
	}

	snapshot := fmt.Sprintf("%s%d__", r.snapshotPrefix(), r.state.lastTry)
	var sources []*volumeState // a volume may be renamed meanwhile
	for _, v := range volumes {
		v.state().replicationSnapshots = append(v.state().replicationSnapshots, snapshot)
		sources = append(sources, v.state())
	}
	if err := r.sendAll(volumes, snapshot); err != nil {
		for _, source := range sources {
			source.dropReplicationSnapshots(func(name string) bool { return name == snapshot })
		}
		return err
	}
	isOlder := func(name string) bool { return r.ownsSnapshot(name) && name != snapshot }
	for _, v := range volumes {
		v.state().dropReplicationSnapshots(isOlder)
		v.on(r.target).state().dropReplicationSnapshots(isOlder)
	}
	return nil
}

func (r *replicationRun) checkVolumes(volumes []*volume) error {
	if len(volumes) == 0 {
		return fail("no volumes specified")
	}
	for _, v := range volumes {
		if _, err := r.cluster.storage(r.target, v.storage.ID); err != nil {
			return err
		}
		if !v.exists() {
			return v.storage.kind.missing(v)
		}
	}
	return nil
}

// dropStaleReplicas frees what the job once sent and no longer wants. Other volumes of the guest's stay.
func (r *replicationRun) dropStaleReplicas(wanted []*volume) {
	for _, s := range r.cluster.sortedStorages() {
		if !s.replicates() || !s.isEnabled(r.target) {
			continue
		}
		for _, replica := range r.cluster.guestVolumes(r.target, s, r.guest.id) {
			isWanted := slices.ContainsFunc(wanted, func(v *volume) bool { return v.id() == replica.id() })
			if !isWanted && slices.ContainsFunc(replica.state().replicationSnapshots, r.ownsSnapshot) {
				replica.dropReplica()
			}
		}
	}
}

func (r *replicationRun) sendAll(volumes []*volume, snapshot string) error {
	if d := r.cluster.faults.replicationTime; d > 0 {
		if _, err := r.wait(d, nil); err != nil {
			return err
		}
	}
	for _, v := range volumes {
		if err := cmp.Or(r.checkTarget(), r.checkVolumes([]*volume{v})); err != nil {
			return err
		}
		if err := r.sendOne(v); err != nil {
			r.logf("%v", err) // the job's status names only the command
			return fail("command 'set -o pipefail && pvesm export %[1]s zfs - -with-snapshots 1 -snapshot %[2]s | %[3]s -- "+
				"pvesm import %[1]s zfs - -with-snapshots 1 -snapshot %[2]s -allow-rename 0' failed: exit code 1", v.id(), snapshot, r.target.sshCommand())
		}
	}
	return nil
}

func (r *replicationRun) sendOne(v *volume) error {
	if replica := v.on(r.target); replica.exists() {
		return v.copyTo(replica)
	}
	if v.baseFile != "" {
		return fail("cannot receive: local origin for clone %s/%s does not exist", v.storage.ID, v.fileName)
	}
	_, err := r.send(v, r.target, v.storage, v.fileName)
	return err
}

func (r *replicationRun) removeJob(withReplicas bool) error {
	if withReplicas {
		if err := r.checkTarget(); err != nil {
			return err
		}
		r.dropStaleReplicas(nil)
	}
	volumes, _ := r.cluster.replicatedVolumes(r.guest) // one that cannot be replicated has no such snapshots
	for _, v := range volumes {
		v.state().dropReplicationSnapshots(r.ownsSnapshot)
	}
	r.cluster.forgetReplication(r.id)
	return nil
}

// on names the same volume on another node.
func (v *volume) on(n *node) *volume { return &volume{v.volumeName, v.cluster, v.storage, n} }

// sharesSnapshot reports whether an incremental send to the replica has a base.
func (v *volume) sharesSnapshot(replica *volume) bool {
	ours, theirs := v.state(), replica.state()
	return slices.ContainsFunc(ours.replicationSnapshots, func(name string) bool { return slices.Contains(theirs.replicationSnapshots, name) }) ||
		slices.ContainsFunc(ours.snapshots, theirs.hasSnapshot)
}

func (s *volumeState) dropReplicationSnapshots(drop func(name string) bool) {
	s.replicationSnapshots = slices.DeleteFunc(s.replicationSnapshots, drop)
}

// dropReplica removes a copy without the entry in Freed, which is about data.
func (v *volume) dropReplica() {
	_ = os.Remove(v.file()) // if it stays, the next run says so
	v.forget()
}
