package upgrade

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"pve-operator/internal/pvesim"
)

// cut is the write, counted from 1, at which a guest's orchestrator is killed. Zero is none.
type cut struct {
	write int
	// done says that Proxmox has done the write. Otherwise it never arrives.
	done bool
}

// traffic notes the writes for each guest, and holds them from the guest's cut on.
type traffic struct {
	site   *site
	guests map[string]*guestTraffic

	mu sync.Mutex
	// names outlast their guests, since a destroy that is held comes again.
	names map[int]string
}

type guestTraffic struct {
	cut
	// mu puts the writes of a VM and of its Disk in one order.
	mu      sync.Mutex
	writes  []string
	imports int
	held    bool
}

func (s *site) watch(cuts map[string]cut) *traffic {
	tr := &traffic{site: s, guests: map[string]*guestTraffic{}, names: map[int]string{}}
	for name, c := range cuts {
		tr.guests[name] = &guestTraffic{cut: c}
	}
	s.sim.Intercept(tr.intercept)
	return tr
}

func (tr *traffic) intercept(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
	if !request.IsWrite() {
		return next()
	}
	vmid := vmidOf(request)
	g := tr.guests[tr.nameOf(vmid, request)]
	if g == nil {
		tr.site.t.Errorf("%s is for no guest: %v", request, request.Params)
		return next()
	}
	if response, held := g.pass(request, next); !held {
		return response
	}
	// An orchestrator has only two writes to a node under way, so one with no reply would hold up the
	// other guests. At a busy lock it stays in its step just the same, and only sends the write again.
	lock := fmt.Sprintf("/var/lock/qemu-server/lock-%d.conf", vmid)
	if strings.Contains(request.Path, "/lxc") {
		lock = fmt.Sprintf("/run/lock/lxc/pve-config-%d.lock", vmid)
	}
	return pvesim.Failure(http.StatusInternalServerError, "can't lock file '"+lock+"' - got timeout")
}

func (g *guestTraffic) pass(request pvesim.Request, next func() pvesim.Response) (response pvesim.Response, held bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	due := len(g.writes)+1 == g.write
	if g.held = g.held || (due && !g.done); g.held {
		return response, true
	}
	if response = next(); response.Status == http.StatusOK {
		g.writes, g.held = append(g.writes, request.Method+" "+request.Route), due
		if request.Params.Has("ostemplate") || strings.Contains(request.Params.Encode(), "import-from") {
			g.imports++
		}
	}
	return response, g.held
}

var vmidInPath = regexp.MustCompile(`/(?:qemu|lxc)/(\d+)|$`)

func vmidOf(request pvesim.Request) int {
	vmid, _ := strconv.Atoi(cmp.Or(vmidInPath.FindStringSubmatch(request.Path)[1], request.Params.Get("vmid"), request.Params.Get("vms")))
	return vmid
}

// nameOf returns the name of the guest that a write to a vmid serves.
func (tr *traffic) nameOf(vmid int, request pvesim.Request) string {
	found, _ := tr.site.sim.Guest(vmid)
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.names[vmid] = cmp.Or(found.Name, request.Params.Get("name"), request.Params.Get("hostname"), tr.names[vmid])
	return guestName.FindString(tr.names[vmid])
}

// of returns what has been done for a guest, and whether its cut has come.
func (tr *traffic) of(name string) (writes []string, imports int, held bool) {
	g := tr.guests[name]
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.writes), g.imports, g.held
}

// resume lets all later writes pass.
func (tr *traffic) resume() {
	for _, g := range tr.guests {
		g.mu.Lock()
		g.cut, g.held = cut{}, false
		g.mu.Unlock()
	}
}
