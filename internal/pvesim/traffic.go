package pvesim

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// keptRequests bounds the memory of a cluster that runs for days.
const keptRequests = 100_000

// Request is a request to the API.
type Request struct {
	Time   time.Time
	Method string
	// Path is unescaped and follows /api2/json.
	Path string
	// Route is the endpoint, such as /nodes/{node}/qemu/{vmid}/config, or "" if there is none.
	Route string
	// Params holds the query and the body.
	Params url.Values
	// User is the user or token, or "" if the credentials are not valid.
	User string
	// Entry is the node that received the request.
	Entry string
	// Status is set in the log only. It is 0 where the reply was dropped.
	Status int
}

// IsWrite reports whether the request may change something.
func (r Request) IsWrite() bool {
	return r.Method != http.MethodGet && !strings.HasSuffix(r.Path, "/agent/ping")
}

func (r Request) String() string { return r.Method + " " + r.Path }

// Response is the reply to a request.
type Response struct {
	Status int
	Reason string
	Body   []byte
	// Drop closes the connection in place of a reply.
	Drop bool

	refused bool
}

// Failure returns an error reply in Proxmox's form.
func Failure(status int, message string) Response {
	return failure(&apiError{status: status, message: message, bare: status >= 595 || status == http.StatusUnauthorized})
}

// An Interceptor stands between the clients and the cluster. The request acts
// when it calls next. It may block, and may call the cluster's methods. Requests
// that arrive together run it at once.
type Interceptor func(request Request, next func() Response) Response

type traffic struct {
	interceptors []*Interceptor
	log          []Request
}

// Intercept passes each later request through an interceptor, until remove is
// called. The interceptor that was added first is the outermost.
func (c *Cluster) Intercept(interceptor Interceptor) (remove func()) {
	c.lock()
	defer c.unlock()
	c.traffic.interceptors = append(slices.Clip(c.traffic.interceptors), &interceptor)
	return func() {
		c.lock()
		defer c.unlock()
		c.traffic.interceptors = slices.DeleteFunc(slices.Clone(c.traffic.interceptors),
			func(other *Interceptor) bool { return other == &interceptor })
	}
}

// Requests returns the answered requests, oldest first. At least the last 100,000 are kept.
func (c *Cluster) Requests() []Request {
	c.lock()
	defer c.unlock()
	return slices.Clone(c.traffic.log)
}

// Writes returns those of Requests that may have changed something.
func (c *Cluster) Writes() []Request {
	return slices.DeleteFunc(c.Requests(), func(r Request) bool { return !r.IsWrite() })
}

// ForgetRequests empties the log of requests.
func (c *Cluster) ForgetRequests() {
	c.lock()
	defer c.unlock()
	c.traffic.log = nil
}

func (c *Cluster) record(request Request, response Response) {
	if !response.Drop {
		request.Status = response.Status
	}
	c.lock()
	defer c.unlock()
	if len(c.traffic.log) == 2*keptRequests {
		c.traffic.log = slices.Delete(c.traffic.log, 0, keptRequests)
	}
	c.traffic.log = append(c.traffic.log, request)
	if c.options.Log != nil && !c.closed {
		path := (&url.URL{Path: request.Path}).EscapedPath()
		fmt.Fprintf(c.options.Log, "%s %s %d\n", request.Method, path, request.Status)
	}
}
