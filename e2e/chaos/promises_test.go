package chaos

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/spec"
)

// The promises that are checked once the fleet has converged.

var hardwareIDs = regexp.MustCompile(`(?i)([0-9a-f]{2}:){5}[0-9a-f]{2}|[0-9a-f]{8}-[0-9a-f-]{27}`)

func (s *site) checkData() {
	for _, m := range s.fleet {
		guest, _ := s.Cluster.Guest(m.vmid)
		for _, slot := range m.dataSlots {
			if !bytes.HasPrefix(s.Cluster.Head(m.vmid, slot), []byte(m.marker(slot))) {
				s.t.Errorf("promise 1: %s of %s has lost its data; the guest has %v", slot, m.Ref, guest.Volumes)
			}
		}
		for _, line := range m.notes {
			if !strings.Contains(guest.Config["description"], line) {
				s.t.Errorf("%s has lost %q from its notes", m.Ref, line)
			}
		}
		if identity(guest) != m.identity {
			s.t.Errorf("promise 6: %s was %s, and is %s", m.Ref, m.identity, identity(guest))
		}
		boot := append(s.Cluster.Head(m.vmid, "scsi0"), s.Cluster.Head(m.vmid, "rootfs")...)
		if !guest.Running || !bytes.Contains(boot, []byte(systemText(s.version))) {
			s.t.Errorf("promise 4: %s does not run version %d (running: %t)", m.Ref, s.version, guest.Running)
		}
	}
}

func (s *site) checkStrangers() {
	for vmid, before := range s.strangers {
		if now, _ := s.Cluster.Guest(vmid); !reflect.DeepEqual(now, before) {
			s.t.Errorf("promise 2: guest %d was %+v, and is %+v", vmid, before, now)
		}
		for slot := range before.Volumes {
			if _, err := os.Stat(s.volumeFile(before, slot)); err != nil {
				s.t.Errorf("promise 1: %s of guest %d: %v", slot, vmid, err)
			}
		}
	}
}

// checkRemains allows each document one guest, and one previous boot disk.
func (s *site) checkRemains() {
	type post struct {
		spec.Ref
		role mark.Role
	}
	seen, named := map[post]bool{}, map[string]bool{}
	for _, guest := range s.Cluster.Guests() {
		for slot := range guest.Volumes {
			named[s.volumeFile(guest, slot)] = true
		}
		if _, stranger := s.strangers[guest.VMID]; stranger {
			continue
		}
		m := ownMark(guest)
		if m == nil || m.Operation != nil || m.Recreation != nil || m.Staged != nil || seen[post{m.Ref(), m.Role}] {
			s.t.Errorf("promise 4: guest %d is left over or unfinished: %v", guest.VMID, guest.Config)
			continue
		}
		seen[post{m.Ref(), m.Role}] = true
		for slot, volid := range guest.Volumes {
			if m.Role == mark.RoleGuest && strings.HasPrefix(slot, "unused") &&
				!strings.Contains(strings.Join(s.Get(m.Kind.Word(), m.Name).Status.Notes, "\n"), volid) {
				s.t.Errorf("promise 4: %s is left over in %s, and its status does not say so", volid, m.Ref())
			}
		}
	}
	for _, volume := range s.Cluster.Volumes() {
		switch {
		case named[volume.Path]:
		case s.watch.isLostPlaceholder(volume):
			s.t.Logf("a lost quorum left the empty placeholder %s on %s", volume.VolID, volume.Node)
		default:
			s.t.Errorf("promise 4: %s on %s is in no config", volume.VolID, volume.Node)
		}
	}
}

func (s *site) checkImports() {
	type copying struct{ name, source string }
	counts, tasks := map[copying]int{}, s.Cluster.Tasks()
	for _, done := range s.Cluster.Imports() {
		if strings.HasPrefix(done.Source, "local:") && !lostQuorum(done, tasks) {
			counts[copying{s.watch.servedBy(done.VMID, done.Time), done.Source}]++
		}
	}
	for c, count := range counts {
		if m := s.member(c.name); count > 1+m.asked {
			s.t.Errorf("promise 4: %s was imported %d times for %s, after %d commands:\n%s",
				c.source, count, m.Ref, m.asked, s.logOf(m))
		}
	}
}

// logOf returns all that the orchestrator has logged of one guest.
func (s *site) logOf(m *member) string {
	text, err := os.ReadFile(s.Path("log", "orchestrator.log"))
	s.must(err)
	lines := slices.Collect(strings.Lines(string(text)))
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return !strings.Contains(line, strconv.Quote(m.String())) }), "")
}

// lostQuorum reports whether Proxmox could not write the config for an import,
// and so threw the copy away.
func lostQuorum(done pvesim.Import, tasks []pvesim.Task) bool {
	for _, task := range slices.Backward(tasks) {
		if task.Node == done.Node && task.ID == strconv.Itoa(done.VMID) && strings.HasSuffix(task.Type, "create") && !task.Started.After(done.Time) {
			return strings.Contains(task.Exit, "Permission denied") || strings.Contains(task.Exit, "no quorum")
		}
	}
	return false
}

func (s *site) checkIdle() {
	before := s.watch.writeCount()
	if result := s.Try(s.documents(), "plan", "-f", "-"); result.Code != 0 {
		s.t.Errorf("promise 7: nothing is being done, and the plan is: %s", result)
	}
	s.Apply(s.documents())
	s.Kill("orchestrator")
	s.converge()
	time.Sleep(2 * time.Second)
	if writes := s.watch.writeCount() - before; writes > 0 {
		all := s.Cluster.Writes()
		s.t.Errorf("promise 5: the same documents and a restart made %d writes: %v", writes, all[len(all)-writes:])
	}
}

func (s *site) checkSecrets() {
	newGuests := strings.NewReplacer(" vm-", " new-vm-", " ct-", " new-ct-").Replace(s.documents())
	texts := map[string]string{"the metrics": s.metrics(), "a plan": s.Try(newGuests, "plan", "-f", "-").String()}
	for _, command := range []string{"get -o json", "events", "export --all", "dump"} {
		texts["pvectl "+command] = s.Pvectl(strings.Fields(command)...)
	}
	logs, err := filepath.Glob(s.Path("log", "*.log"))
	s.must(err)
	for _, path := range logs {
		text, err := os.ReadFile(path)
		s.must(err)
		texts[filepath.Base(path)] = string(text)
		if bytes.Contains(text, []byte("panic:")) || bytes.Contains(text, []byte("fatal error:")) {
			s.t.Errorf("%s shows a panic", path)
		}
	}
	for where, text := range texts {
		if strings.Contains(text, secret) {
			s.t.Errorf("promise 8: the secret is in %s", where)
		}
	}
}

func (s *site) metrics() string {
	response, err := http.Get(s.MetricsURL)
	s.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	s.must(err)
	return string(text)
}
