package chaos

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/pvesim"
)

// watch checks the promises that must hold at each moment.
type watch struct {
	site *site

	mu        sync.Mutex
	writes    int
	outcomes  map[string]int
	creations []creation
	// lostPlaceholders counts, by vmid, the placeholders that were asked for as a node lost its quorum.
	lostPlaceholders map[int]int
	edits            map[int]personsEdit
}

// creation says whom a vmid served from some time on.
type creation struct {
	at   time.Time
	vmid int
	name string
}

var guestPath = regexp.MustCompile(`^/nodes/[^/]+/(?:qemu|lxc)/(\d+)`)

func startWatch(s *site) *watch {
	w := &watch{site: s, outcomes: map[string]int{}, lostPlaceholders: map[int]int{}, edits: map[int]personsEdit{}}
	s.t.Cleanup(s.Cluster.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if !isOurs(request) {
			return next()
		}
		if request.IsWrite() {
			w.seeWrite(request)
		}
		asked := time.Now()
		response := next()
		w.seeAnswer(request, asked, response)
		return response
	}))
	for _, subjects := range []string{api.StatusSubjects, api.AuditSubjects, "pve.event.>"} {
		_, err := s.conn.Subscribe(subjects, w.hear)
		s.must(err)
	}
	return w
}

// ownMark returns a guest's mark, unless that was written for another.
func ownMark(guest pvesim.Guest) *mark.Mark {
	if _, m, _ := mark.Split(guest.Config["description"]); m != nil && m.VMID == guest.VMID {
		return m
	}
	return nil
}

func (w *watch) seeAnswer(request pvesim.Request, asked time.Time, response pvesim.Response) {
	match := guestPath.FindStringSubmatch(request.Path)
	if match == nil {
		return
	}
	vmid, _ := strconv.Atoi(match[1])
	if strings.HasSuffix(request.Path, "/pending") && response.Status == http.StatusOK {
		w.seeRead(vmid, asked)
	}
	if request.Params.Has("mp255") && strings.Contains(response.Reason, "Permission denied") {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.lostPlaceholders[vmid]++
	}
}

// isLostPlaceholder reports whether Proxmox made a volume and then could not write the config for it.
func (w *watch) isLostPlaceholder(volume pvesim.Volume) bool {
	const placeholderSize = 16 << 20
	w.mu.Lock()
	defer w.mu.Unlock()
	if volume.Size != placeholderSize || w.lostPlaceholders[volume.Owner] == 0 {
		return false
	}
	w.lostPlaceholders[volume.Owner]--
	return true
}

func (w *watch) seeWrite(request pvesim.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writes++
	match := guestPath.FindStringSubmatch(request.Path)
	if match == nil {
		if _, m, _ := mark.Split(request.Params.Get("description")); m != nil && request.Method == http.MethodPost {
			w.creations = append(w.creations, creation{time.Now(), m.VMID, m.Name})
		}
		return
	}
	for _, id := range []string{match[1], request.Params.Get("target-vmid")} {
		vmid, _ := strconv.Atoi(id)
		if guest, found := w.site.Cluster.Guest(vmid); found && ownMark(guest) == nil {
			w.site.t.Errorf("promise 2: %s changes guest %d, which bears no mark", request, vmid)
		} else if found && strings.HasSuffix(request.Path, "/status/shutdown") && !mayStop(guest) {
			w.site.t.Errorf("promise 3: guest %d is stopped before its new boot disk is ready:\n%s", vmid, guest.Config["description"])
		}
	}
}

func mayStop(guest pvesim.Guest) bool {
	op := ownMark(guest).Operation
	return op != nil && (op.Slot == "" || slices.Contains(slices.Collect(maps.Values(guest.Volumes)), op.New.Volume))
}

// absences are the reasons that say that something is gone, which in this run nothing ever is.
var absences = []status.Reason{status.GuestGone, status.VolumeMissing, status.MarkLost}

func (w *watch) hear(msg *nats.Msg) {
	t := w.site.t
	if bytes.Contains(msg.Data, []byte(secret)) {
		t.Errorf("promise 8: the secret is in %s: %s", msg.Subject, msg.Data)
	}
	var audit api.Audit
	var resource api.Resource
	switch {
	case strings.HasPrefix(msg.Subject, "pve.audit.outcome") && json.Unmarshal(msg.Data, &audit) == nil:
		w.mu.Lock()
		defer w.mu.Unlock()
		w.outcomes[strings.TrimPrefix(audit.Message, "the ")]++
	case strings.HasPrefix(msg.Subject, "pve.status.") && json.Unmarshal(msg.Data, &resource) == nil:
		s := resource.Status
		if slices.Contains(absences, s.Reason) {
			t.Errorf("promise 6: %s is %s: %s", resource.Ref, s.Reason, s.Message)
		}
		if (s.Phase == status.Waiting || s.Phase == status.Failed) && (s.Message == "" || s.Next == "") {
			t.Errorf("promise 7: %s is %s, with the message %q and the next move %q", resource.Ref, s.Reason, s.Message, s.Next)
		}
	}
}

func (w *watch) writeCount() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writes
}

// servedBy returns the document for which a vmid was made at some time, or "".
func (w *watch) servedBy(vmid int, at time.Time) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range slices.Backward(w.creations) {
		if c.vmid == vmid && !c.at.After(at) {
			return c.name
		}
	}
	return ""
}

func (w *watch) summary() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return fmt.Sprintf("%d writes; heard of: %s", w.writes, tally(w.outcomes))
}
