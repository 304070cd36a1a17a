package pvesim

import (
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
)

// alwaysForks matches writes that change nothing before their task begins.
var alwaysForks = regexp.MustCompile(`/(status/[a-z]+|resize|move_disk|move_volume|upload)$`)

// Race makes every nth request that can lose one of the API's own races lose it,
// until stop is called. On a busy node all happen now and then:
//
//   - A worker keeps the caller's name in a global while it waits for a request's
//     body, and any request that it serves meanwhile clears that.
//   - A VM's status comes from reading every VM's config, and one may just be gone.
//   - A worker that forks a task gives up on it if another of its tasks ends meanwhile.
func (c *Cluster) Race(nth int) (stop func()) {
	var count atomic.Int64
	return c.Intercept(func(r Request, next func() Response) Response {
		var message string
		switch {
		case r.IsWrite() && alwaysForks.MatchString(r.Route), r.Method == http.MethodDelete && strings.HasSuffix(r.Route, "/{vmid}"):
			message = "got no worker upid - start worker failed\n"
		case r.Method == http.MethodPut || r.Method == http.MethodPost:
			message = "user name not set\n"
		case r.Route == "/nodes/{node}/qemu/{vmid}/status/current":
			message = "unable to find configuration file for VM 999999999 on node '" + r.Entry + "'\n"
		}
		if message == "" || count.Add(1)%int64(nth) != 0 {
			return next()
		}
		return Failure(http.StatusInternalServerError, message)
	})
}

// runPostStop plays the hook of a container that has stopped by itself. It takes
// no lock, so what is written to the config while it unmounts is lost.
func (c *Cluster) runPostStop(g *guest) {
	if g.kind != kindContainer || c.options.PostStopTime == 0 {
		return
	}
	loaded := g.edit()
	c.after(c.options.PostStopTime, func() {
		if now := c.guests[g.id]; now != nil && now.kind == kindContainer {
			_ = c.store(now, loaded) // The hook only warns.
		}
	})
}
