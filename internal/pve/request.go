package pve

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/rawjson"
)

// maxAnswer is far above the resource list of 10,000 guests, some 4 MiB.
const maxAnswer = 128 << 20

// steps says how a write goes about its work, and so what a failure proves.
type steps int

const (
	// oneStep writes change nothing until they hold every lock that they need.
	oneStep steps = iota
	// guestFirst writes lock their guests first, and may lock a storage midway.
	guestFirst
	// keyByKey writes are guestFirst, and can also be refused halfway.
	keyByKey
	// manySteps writes run a task that may wait for any lock after it has acted.
	manySteps
)

// request is one call. Its methods return changed copies.
type request struct {
	op       string // for people: "start VM 100 on pve1"
	method   string
	endpoint string // the path's template
	path     string
	params   url.Values
	node     string
	steps    steps
	guests   []int    // whose locks the call takes
	missing  []string // texts that mean that the call's subject does not exist
	// readOnly marks a POST that changes nothing, and waitsForGuest a read that can block.
	readOnly, waitsForGuest bool
	// incomplete names an empty part of the path, which would address its parent.
	incomplete string
}

// newRequest fills the placeholders of endpoint with args, in order.
func newRequest(op, method, endpoint string, args ...string) request {
	r := request{op: op, method: method, endpoint: endpoint}
	segments := strings.Split(endpoint, "/")
	for i, segment := range segments {
		if !strings.HasPrefix(segment, "{") {
			continue
		}
		if segment == "{node}" {
			r.node = args[0]
		}
		if strings.Trim(args[0], ".") == "" {
			r.incomplete = strings.Trim(segment, "{}")
		}
		segments[i], args = url.PathEscape(args[0]), args[1:]
	}
	r.path = strings.Join(segments, "/")
	return r
}

func (r request) with(params url.Values) request { r.params = params; return r }

func (r request) in(s steps) request { r.steps = s; return r }

func (r request) missingIf(texts ...string) request { r.missing = texts; return r }

func (r request) isRead() bool { return r.method == http.MethodGet || r.readOnly }

// fetch makes a call that starts no task, and decodes its answer.
func fetch[T any](ctx context.Context, c *Client, r request) (T, error) {
	var value T
	err := c.whileBusy(ctx, func() error {
		data, err := c.send(ctx, r)
		if err != nil {
			return err
		}
		if err := json.Unmarshal(data, &value); err != nil {
			return r.unreadable(err.Error())
		}
		return nil
	})
	return value, err
}

// list is fetch for a list whose absence must not pass for emptiness.
func list[T any](ctx context.Context, c *Client, r request) ([]T, error) {
	rows, err := fetch[[]T](ctx, c, r)
	if err == nil && rows == nil {
		return nil, r.unreadable("it holds no list")
	}
	return rows, err
}

// fields says where the fields of a row go, by name.
type fields map[string]json.Unmarshaler

// scan is list for a read with a row for every guest. It calls visit after each
// row, and leaves alone the fields that a row lacks.
func (c *Client) scan(ctx context.Context, r request, into fields, visit func()) error {
	return c.whileBusy(ctx, func() error {
		rows, err := c.send(ctx, r)
		if err != nil {
			return err
		}
		if !rows.IsList() {
			return r.unreadable("it holds no list")
		}
		for row := range rows.Items() {
			if !row.IsObject() {
				return r.unreadable("a row is not an object")
			}
			for name, value := range row.Members() {
				if field := into[string(name)]; field != nil {
					if err := field.UnmarshalJSON(value); err != nil {
						return r.unreadable(err.Error())
					}
				}
			}
			visit()
		}
		return nil
	})
}

// do makes a call whose answer says nothing.
func (c *Client) do(ctx context.Context, r request) error {
	_, err := fetch[json.RawMessage](ctx, c, r)
	return err
}

// whileBusy repeats try for as long as a busy lock keeps it from doing anything.
func (c *Client) whileBusy(ctx context.Context, try func() error) error {
	deadline := time.Now().Add(c.waits.Busy)
	for {
		err := try()
		if KindOf(err) != Busy || MayHaveActed(err) || time.Now().After(deadline) || !clock.Sleep(ctx, c.waits.Pause) {
			return err
		}
	}
}

// send gets a request to the cluster and returns the data of the answer.
func (c *Client) send(ctx context.Context, r request) (rawjson.Value, error) {
	if r.incomplete != "" {
		return nil, &Error{Kind: Invalid, Op: r.op, Message: "no " + r.incomplete + " is given"}
	}
	deadline := time.Now().Add(c.waits.Read)
	for {
		data, err := c.sendToAny(ctx, r)
		if err == nil {
			return data, nil
		}
		if !r.isRead() || err.Kind != Unreachable || time.Now().After(deadline) || !clock.Sleep(ctx, c.waits.Pause) {
			return nil, err
		}
	}
}

// sendToAny tries each URL once, for as long as that is safe.
func (c *Client) sendToAny(ctx context.Context, r request) (data rawjson.Value, err *Error) {
	release, waitErr := c.limits.acquire(ctx, r.node, r.method != http.MethodGet || r.waitsForGuest)
	if waitErr != nil {
		return nil, r.interrupted(ctx, false)
	}
	defer release()

	first := int(c.preferred.Load())
	for i := range c.urls {
		index := (first + i) % len(c.urls)
		started := time.Now()
		data, err = c.sendTo(ctx, c.urls[index], r)
		c.report(r, err, time.Since(started))
		if err == nil || !err.blamesURL() {
			break
		}
		c.leaveURL(index)
		if !r.isRead() && !err.unsent {
			break
		}
	}
	return data, err
}

// blamesURL reports whether the failure is that of the node that we asked, so that another
// URL may work.
func (e *Error) blamesURL() bool {
	return e.Kind == Untrusted || e.Kind == NoQuorum || e.Kind == Unreachable && e.Status < statusNoConnection && e.Status != http.StatusInternalServerError
}

func (c *Client) leaveURL(index int) {
	c.preferred.CompareAndSwap(int64(index), int64((index+1)%len(c.urls)))
}

func (c *Client) report(r request, err *Error, took time.Duration) {
	if c.observe == nil {
		return
	}
	result := "ok"
	if err != nil {
		result = string(err.Kind)
	}
	c.observe(Call{Method: r.method, Endpoint: r.endpoint, Result: result, Duration: took})
}

// sendTo makes one HTTP request. It goes straight to the transport, since an
// http.Client would follow a redirect with the token and the body.
func (c *Client) sendTo(ctx context.Context, base string, r request) (rawjson.Value, *Error) {
	limited, cancel := context.WithTimeout(ctx, c.waits.Request)
	defer cancel()
	var dialled, connected atomic.Bool
	req, err := r.toHTTP(httptrace.WithClientTrace(limited, &httptrace.ClientTrace{
		GetConn: func(string) { dialled.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}), base, c.token)
	if err != nil {
		return nil, &Error{Kind: Invalid, Op: r.op, Message: err.Error()}
	}

	var body []byte
	resp, err := c.transport.RoundTrip(req)
	if err == nil {
		body, err = readBody(resp)
	}
	if err != nil {
		unsent := !connected.Load() && (dialled.Load() || isDialError(err))
		if ctx.Err() != nil {
			return nil, r.interrupted(ctx, !unsent)
		}
		return nil, r.noAnswer(req.URL.Host, err, unsent)
	}
	if resp.StatusCode != http.StatusOK {
		return nil, c.refusal(r, resp, body)
	}
	answer, _ := rawjson.Parse(body) // What is not JSON has no data.
	data := answer.Member("data")
	if data == nil {
		return nil, r.unreadable("it is not the API's JSON; check that " + base + " is a Proxmox node")
	}
	return data, nil
}

func readBody(resp *http.Response) ([]byte, error) {
	defer resp.Body.Close()
	var body bytes.Buffer
	body.Grow(int(min(max(resp.ContentLength, 0), maxAnswer)) + bytes.MinRead)
	_, err := body.ReadFrom(io.LimitReader(resp.Body, maxAnswer))
	return body.Bytes(), err
}

func (r request) toHTTP(ctx context.Context, base string, token Token) (*http.Request, error) {
	target, form := base+r.path, r.params.Encode()
	var body io.Reader
	if r.method == http.MethodPost || r.method == http.MethodPut {
		body = strings.NewReader(form)
	} else if form != "" {
		target += "?" + form
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target, body)
	if err != nil {
		return nil, err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	id, secret := token.split()
	req.Header.Set("Authorization", "PVEAPIToken="+id+"="+secret)
	req.Header.Set("User-Agent", "pve-operator")
	return req, nil
}

func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

func (r request) noAnswer(host string, cause error, unsent bool) *Error {
	e := &Error{
		Kind: Unreachable, Op: r.op, Message: fmt.Sprintf("no answer from %s: %v", host, cause),
		MayHaveActed: !r.isRead() && !unsent, cause: cause, unsent: unsent,
	}
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](cause); ok && len(bad.UnverifiedCertificates) > 0 {
		e.Kind = Untrusted
		e.Message = fmt.Sprintf("the certificate of %s (%s) is not trusted: %v", host, Fingerprint(bad.UnverifiedCertificates[0]), bad.Err)
	}
	if errors.Is(cause, context.DeadlineExceeded) {
		e.cause = nil // our own limit, which the caller must not take for its context's
	}
	return e
}

func (r request) interrupted(ctx context.Context, sent bool) *Error {
	return &Error{Kind: Other, Op: r.op, Message: context.Cause(ctx).Error(), MayHaveActed: sent && !r.isRead(), cause: ctx.Err()}
}

func (r request) unreadable(why string) *Error {
	return &Error{Kind: Other, Op: r.op, Message: "cannot read the answer: " + why, Status: http.StatusOK, MayHaveActed: !r.isRead()}
}
