package chaos

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	"pve-operator/api"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/spec"
)

const (
	deedEvery = 500 * time.Millisecond
	// outage is how long a fault lasts that ends by itself.
	outage = 3 * time.Second
)

// deed is something that happens to the site. What a person tries, Proxmox may refuse.
type deed struct {
	name   string
	weight int
	do     func(*site)
}

var deeds = []deed{
	{"orchestrator killed", 10, func(s *site) { s.Kill("orchestrator") }},
	{"agent killed", 6, func(s *site) { s.Kill("agent-" + s.anyNode()) }},
	{"NATS restarted", 4, func(s *site) {
		if s.nats == nil {
			s.Kill("orchestrator")
			return
		}
		s.nats.Restart()
	}},
	{"node cut off", 2, func(s *site) {
		node := s.anyNode()
		s.Cluster.IsolateNode(node)
		s.later(func() { s.Cluster.ReturnNode(node) })
	}},

	{"image published", 2, func(s *site) { s.publishImages(false) }},
	{"broken image published", 1, func(s *site) { s.publishImages(true) }},
	{"documents changed", 2, func(s *site) { s.written = s.written.turned(tags, s.owners(tags)...) }},
	{"field changed", 12, (*site).editAnyField},
	{"rebuild asked", 4, func(s *site) { s.command(api.VerbRebuild, s.anyMember()) }},
	{"restart asked", 4, func(s *site) { s.command(api.VerbRestart, s.anyMember()) }},
	{"rollback asked", 3, func(s *site) { s.command(api.VerbRollback, s.anyMember()) }},

	{"option edited", 25, func(s *site) {
		m := s.anyMember()
		_, _ = s.Cluster.Do(http.MethodPut, m.path()+"/config", "onboot", "0")
		s.watch.noteEdit(m.vmid)
	}},
	{"notes edited", 20, (*site).editNotes},
	{"backup taken", 8, func(s *site) {
		if finish, err := s.Cluster.BeginBackup(s.anyMember().vmid); err == nil {
			s.later(func() { _, _ = finish() })
		}
	}},
	{"guest cloned", 3, (*site).clone},
	{"guest hidden", 4, func(s *site) {
		path := "/vms/" + strconv.Itoa(s.anyMember().vmid)
		_ = s.Cluster.Deny(user, path)
		s.later(func() { s.Cluster.Revoke(user, path) })
	}},
}

func (s *site) pickDeed() deed {
	total := 0
	for _, d := range deeds {
		total += d.weight
	}
	lot := s.random.IntN(total)
	for _, d := range deeds {
		if lot -= d.weight; lot < 0 {
			return d
		}
	}
	panic("unreachable")
}

func (s *site) anyNode() string    { return s.Cluster.Nodes()[s.random.IntN(nodes)] }
func (s *site) anyMember() *member { return s.fleet[s.random.IntN(len(s.fleet))] }

func (s *site) later(undo func()) {
	s.undoing.Go(func() {
		time.Sleep(outage)
		undo()
	})
}

func (m *member) path() string {
	if m.Kind == spec.KindContainer {
		return fmt.Sprintf("/nodes/%s/lxc/%d", m.node, m.vmid)
	}
	return fmt.Sprintf("/nodes/%s/qemu/%d", m.node, m.vmid)
}

// editNotes adds a line above the others, as the web UI would.
func (s *site) editNotes() {
	m := s.anyMember()
	guest, found := s.Cluster.Guest(m.vmid)
	if !found {
		return
	}
	line := fmt.Sprintf("Remark %d.", len(m.notes)+1)
	if _, err := s.Cluster.Do(http.MethodPut, m.path()+"/config", "description", line+"\n"+guest.Config["description"], "digest", guest.Digest); err == nil {
		m.notes = append(m.notes, line)
	}
}

// clone copies a VM of the fleet, with our block in its notes.
func (s *site) clone() {
	const firstVMID = 5000
	m, vmid := s.fleet[s.random.IntN(len(s.fleet))/5*5], firstVMID+len(s.strangers)
	_, _ = s.Cluster.Do(http.MethodPost, m.path()+"/clone", "newid", strconv.Itoa(vmid), "full", "1")
	if guest, found := s.Cluster.Guest(vmid); found {
		s.strangers[vmid] = guest
	}
}

var staleLock = regexp.MustCompile(`(\d+) is locked \((backup|migrate)\).* unlock (\d+)$`)

// liftLocks does what status asks of root when a backup or a migration ended while its node
// had no quorum, and so could not take its lock away. It reports whether a lock is named.
func (s *site) liftLocks(st api.Status) (named bool) {
	for _, text := range append(st.Notes, st.Message+"; "+st.Next) {
		match := staleLock.FindStringSubmatch(text)
		if match == nil {
			continue
		}
		named = true
		vmid, _ := strconv.Atoi(match[3])
		isRunning := func(task pvesim.Task) bool { return task.ID == match[3] && task.Exit == "" }
		if guest, _ := s.Cluster.Guest(vmid); guest.Config["lock"] == match[2] && !slices.ContainsFunc(s.Cluster.Tasks(), isRunning) {
			s.t.Logf("by hand: %s", text)
			s.must(s.Cluster.SetLock(vmid, ""))
		}
	}
	return named
}

func identity(guest pvesim.Guest) string {
	return fmt.Sprint(guest.VMID, hardwareIDs.FindAllString(guest.Config["net0"]+" "+guest.Config["smbios1"], -1))
}
