package pvesim

import (
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// A handler answers one endpoint, with the mutex held and the parameters checked.
type handler func(*Cluster, *request) (any, error)

// A guard decides whether the caller may use an endpoint. It runs before the
// parameters are checked. A nil guard admits every user.
type guard func(*Cluster, *request) error

type endpoint struct {
	route  string
	params schema
	guard  guard
	serve  handler
}

// request is a call that has reached its handler.
type request struct {
	*worker
	// call is the method and the path.
	call string
	// params holds the path's parameters too.
	params params
	// lists holds the parameters whose field is a list.
	lists url.Values
	// vmid is the parameter of that name, or 0.
	vmid int
	// entry is the node that the client talks to. The worker's node is the one in the path.
	entry  *node
	upload *upload
}

type routeTree struct {
	children  map[string]*routeTree // by segment; "{}" stands for any, "..." for all the rest
	endpoints map[string]*endpoint  // by method
}

var routes routeTree

// handle registers an endpoint, such as "GET /nodes/{node}/qemu". A last
// segment such as {volume...} takes the rest of the path.
func handle(pattern string, fields schema, guard guard, serve handler) {
	method, route, _ := strings.Cut(pattern, " ")
	all, tree := schema{}.with(fields), &routes
	for segment := range strings.SplitSeq(route[1:], "/") {
		if name, isParam := paramName(segment); isParam {
			if _, declared := all[name]; !declared {
				all[name] = pathField(name)
			}
			if segment = "{}"; strings.HasSuffix(route, "{"+name+"...}") {
				segment = "..."
			}
		}
		if tree.children == nil {
			tree.children = map[string]*routeTree{}
		}
		if tree.children[segment] == nil {
			tree.children[segment] = &routeTree{endpoints: map[string]*endpoint{}}
		}
		tree = tree.children[segment]
	}
	if tree.endpoints[method] != nil {
		panic("pvesim: two handlers for " + pattern)
	}
	tree.endpoints[method] = &endpoint{strings.Replace(route, "...", "", 1), all, guard, serve}
}

func paramName(segment string) (string, bool) {
	return strings.Trim(segment, "{.}"), strings.HasPrefix(segment, "{")
}

func pathField(name string) field {
	if name == "vmid" {
		return vmidField
	}
	return text()
}

// findEndpoint returns nil if there is none, and else the path's parameters too.
func findEndpoint(method, path string) (*endpoint, params) {
	segments := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	tree := &routes
	for i, segment := range segments {
		if rest := tree.children["..."]; rest != nil {
			tree, segments = rest, append(segments[:i], strings.Join(segments[i:], "/"))
			break
		}
		next := tree.children[segment]
		if next == nil {
			next = tree.children["{}"]
		}
		if tree = next; tree == nil {
			return nil, nil
		}
	}
	e := tree.endpoints[method]
	if e == nil {
		return nil, nil
	}
	inPath := params{}
	for i, segment := range strings.Split(e.route[1:], "/") {
		if name, isParam := paramName(segment); isParam {
			inPath[name] = segments[i]
		}
	}
	return e, inPath
}

const (
	refusedLoginDelay = 3 * time.Second
	ticketRoute       = "/access/ticket"
)

// exchange takes a request through the interceptors to its handler.
func (c *Cluster) exchange(entry *node, r *http.Request) Response {
	seen := Request{Time: time.Now(), Method: r.Method, Path: strings.TrimPrefix(r.URL.Path, apiPrefix), Entry: entry.name}
	e, inPath := findEndpoint(r.Method, seen.Path)
	if e != nil && seen.Path != r.URL.Path {
		seen.Route = e.route
	}
	var file *upload
	refusal := checkFraming(r)
	if refusal == nil {
		seen.Params, file, refusal = readParams(r)
	}

	c.lock()
	if c.closed || entry.offline {
		c.unlock()
		return Response{Drop: true, refused: true}
	}
	who, loginErr := c.authenticate(r)
	interceptors := c.traffic.interceptors
	c.unlock()
	seen.User = string(who)

	next := func() Response {
		switch {
		case refusal != nil:
			return failure(refusal)
		case loginErr != nil && seen.Route != ticketRoute:
			return failure(loginErr)
		case seen.Route == "":
			return failure(&apiError{status: http.StatusNotImplemented, message: "Method '" + seen.String() + "' not implemented"})
		}
		call := &request{worker: c.newWorker(entry, who), call: seen.String(), params: inPath, entry: entry, upload: file}
		return c.answer(e, call, seen.Params)
	}
	for _, interceptor := range slices.Backward(interceptors) {
		inner := next
		next = func() Response { return (*interceptor)(seen, inner) }
	}
	response := next()
	if response.Status == http.StatusUnauthorized {
		c.pause(c.scaled(refusedLoginDelay))
	}
	c.record(seen, response)
	return response
}

func (c *Cluster) answer(e *endpoint, r *request, given url.Values) Response {
	response := func() Response {
		c.lock()
		defer c.unlock()
		if c.closed {
			return Response{Drop: true}
		}
		c.running.Add(1)
		defer c.running.Done()
		data, err := c.dispatch(e, r, given)
		if err != nil {
			return failure(err)
		}
		return success(data)
	}()
	// Runs repeat better when a task gets as far as it can before the reply.
	for _, t := range r.forked {
		select {
		case <-t.yielded:
		case <-c.closing:
		}
	}
	return response
}

func (c *Cluster) dispatch(e *endpoint, r *request, given url.Values) (any, error) {
	nodeName, hasNode := r.params["node"]
	for name, values := range given {
		if inPath, ok := r.params[name]; ok && inPath != values[0] {
			return nil, badParam(name, "duplicate parameter (already defined in URI) with conflicting values!")
		}
		r.params[name] = values[0]
	}
	r.vmid, r.lists = r.params.integer("vmid"), given
	if e.guard != nil {
		if err := e.guard(c, r); err != nil {
			return nil, err
		}
	}
	if hasNode && nodeName != "localhost" && strings.HasPrefix(e.route, "/nodes/") {
		if r.node = c.node(nodeName); r.node == nil {
			return nil, fail("hostname lookup '%[1]s' failed - failed to get address info for: %[1]s: Temporary failure in name resolution", nodeName)
		}
	}
	if err := c.forward(r); err != nil {
		return nil, err
	}
	problems := e.params.check(r.params, c.options.Release)
	for name := range maps.Keys(given) {
		if f, known := e.params[name]; known && len(given[name]) > 1 && !f.isList {
			problems[name] = "type check ('" + string(f.kind) + "') failed - got ARRAY"
		}
	}
	if len(problems) > 0 {
		return nil, badParams(problems)
	}
	data, err := e.serve(c, r)
	if errors.Is(err, errClosed) {
		err = httpError(596, "Connection reset by peer", "")
	}
	return data, err
}

// since9 is a handler for an endpoint that 8.4 does not have.
func since9(serve handler) handler {
	return func(c *Cluster, r *request) (any, error) {
		if c.options.Release == Release8 {
			return nil, &apiError{status: http.StatusNotImplemented, message: "Method '" + r.call + "' not implemented"}
		}
		return serve(c, r)
	}
}

// needs is a guard for any one of the privileges on a path, in which {name}
// stands for a parameter.
func needs(path string, anyOf ...string) guard {
	return func(c *Cluster, r *request) error {
		segments := strings.Split(path, "/")
		for i, segment := range segments {
			if name, isParam := paramName(segment); isParam {
				segments[i] = r.params[name]
			}
		}
		return c.require(r.who, strings.Join(segments, "/"), anyOf...)
	}
}

// onGuest is a guard for any one of the privileges on the guest in the path.
func onGuest(anyOf ...string) guard { return needs("/vms/{vmid}", anyOf...) }

// onlyRoot refuses parameters such as skiplock from everyone else.
func (r *request) onlyRoot(names ...string) error {
	for _, name := range names {
		if r.params.flag(name) && !r.who.isRoot() {
			return badParam(name, "Only root may use this option.")
		}
	}
	return nil
}
