package chaos

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/spec"
)

// Promise 10: Ready is true.

// reaction is how long after it has read a person's edit the orchestrator may still say Ready.
const reaction = 10 * time.Second

// seen is a guest as the simulator has it.
type seen struct {
	pvesim.Guest
	system []byte
}

func (s *site) look(m *member) seen {
	guest, _ := s.Cluster.Guest(m.vmid)
	return seen{guest, append(s.Cluster.Head(m.vmid, "scsi0"), s.Cluster.Head(m.vmid, "rootfs")...)}
}

// getAll is a get that also judges each guest which is Ready. The status is from some
// moment of the request, so only what is wrong both before and after that counts.
func (s *site) getAll() (api.GetReply, error) {
	before, asked := map[string]seen{}, time.Now()
	for _, m := range s.fleet {
		before[m.Name] = s.look(m)
	}
	reply, err := call[api.GetReply](s, api.VerbGet, api.GetRequest{})
	for _, resource := range reply.Resources {
		m := s.member(resource.Name)
		if !resource.Kind.IsGuest() || resource.Status.Phase != status.Ready || s.stored == nil || m.vmid == 0 {
			continue
		}
		s.judged++
		edited := s.watch.isOnItsWay(m.vmid, asked)
		after := s.untruths(m, resource.Status, s.look(m), edited)
		for _, untruth := range s.untruths(m, resource.Status, before[m.Name], edited) {
			if slices.Contains(after, untruth) {
				s.t.Errorf("promise 10: %s is %s, and %s", m.Ref, resource.Status.Reason, untruth)
			}
		}
	}
	return reply, err
}

var fileVersion = regexp.MustCompile(`-(\d+)\.`)

// untruths lists how a guest differs from its stored document, and from what its status says that it runs.
func (s *site) untruths(m *member, st api.Status, g seen, edited bool) (found []string) {
	want := func(path, value string) {
		key, subKey, _ := strings.Cut(path, ".")
		got := subKeys(g.Config[key])[subKey]
		if subKey == "storage" {
			got, _, _ = strings.Cut(g.Volumes[key], ":")
		}
		if got != value {
			found = append(found, fmt.Sprintf("its %s is %q, not %q", path, got, value))
		}
	}
	for at, value := range s.stored {
		if path, isOption := strings.CutPrefix(at.path, "config."); isOption && (at.Ref == m.Ref || at.Ref == profile) && !strings.HasSuffix(path, ".name") {
			want(path, value)
		}
	}
	for path, value := range fixedOptions[m.Kind] {
		want(path, value)
	}
	if !edited {
		want("onboot", "1")
	}
	if m.Kind == spec.KindVM && g.Volumes["scsi2"] != m.disk {
		found = append(found, "its Disk is not in scsi2")
	}
	if g.Node != m.node || !g.Running {
		found = append(found, fmt.Sprintf("it is on %s (running: %t)", g.Node, g.Running))
	}
	version := 0
	if match := fileVersion.FindStringSubmatch(st.File); match != nil {
		version, _ = strconv.Atoi(match[1])
	}
	if !bytes.Contains(g.system, []byte(systemText(version))) || bytes.Contains(g.system, []byte(pvesim.WordCrash)) {
		found = append(found, fmt.Sprintf("its boot disk is no working copy of %q", st.File))
	}
	return found
}

// fixedOptions are those of the documents that never change, as Proxmox writes them.
var fixedOptions = map[spec.Kind]map[string]string{
	spec.KindVM: {"agent": "1", "net0.bridge": "vmbr0", "scsi0.storage": "data", "scsi0.size": "1G", "scsi1.storage": "data", "ide2.storage": "data"},
	spec.KindContainer: {
		"net0.bridge": "vmbr0", "net0.ip": "dhcp", "rootfs.storage": "data", "rootfs.size": "1G",
		"mp0.storage": "data", "mp0.mp": "/srv", "mp1.storage": "fast", "mp1.mp": "/var/log", "mp1.size": "1G",
	},
}

// personsEdit is the last change that a person made to a guest's options, and when the orchestrator first read it.
type personsEdit struct{ made, read time.Time }

func (w *watch) noteEdit(vmid int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.edits[vmid] = personsEdit{made: time.Now()}
}

// seeRead notes that the orchestrator got the config that it asked for at some time.
func (w *watch) seeRead(vmid int, asked time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if edit, found := w.edits[vmid]; found && edit.read.IsZero() && asked.After(edit.made) {
		w.edits[vmid] = personsEdit{edit.made, time.Now()}
	}
}

func (w *watch) isOnItsWay(vmid int, at time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit, found := w.edits[vmid]
	return found && (edit.read.IsZero() || at.Before(edit.read.Add(reaction)))
}
