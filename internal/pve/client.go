// Package pve is a thin client for the HTTP API of Proxmox VE 8.4 and 9, and
// the only code that knows its URLs and error texts.
//
// Configs are maps of text, so options that we do not know survive. One set of
// methods serves VMs and containers, told apart by their [Address].
//
// A read is retried briefly. A write is repeated only when it provably did
// nothing: it never left this host, or the first lock that it needs was busy.
// After any other failure, [MayHaveActed] says whether the caller has to look
// before it tries again. A write that starts a task returns when the task ends.
package pve

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

const (
	apiRoot     = "/api2/json"
	defaultPort = "8006"
	// A node serves its API, and the web UI, with three workers.
	defaultMaxInFlight = 3
)

// Options configures a Client. URLs and Token are required.
type Options struct {
	// URLs are addresses of one cluster, such as pve1 or https://pve1:8006. The
	// client stays with one until it fails. Plain HTTP is for loopback only.
	URLs  []string
	Token Token
	Trust Trust
	// MaxInFlight limits the calls in flight per node. Calls that can block
	// leave one place free, so that they never hold up the following of tasks.
	MaxInFlight int
	Waits       Waits
	// Observe, if set, hears of each HTTP request. It must not block.
	Observe func(Call)
	// Transport, if set, replaces NewTransport(Trust).
	Transport http.RoundTripper
}

// Waits holds the client's timeouts and pauses. Zero means the default.
type Waits struct {
	// Request limits one HTTP request. The default, 40 s, outlasts the 30 s
	// after which Proxmox itself gives up and says why.
	Request time.Duration
	// Pause lies between two tries of a call. Default 250 ms.
	Pause time.Duration
	// Read is how long a read is retried while the API is unreachable. Default 1 s.
	Read time.Duration
	// Busy is how long a write is repeated while a lock is busy. The default,
	// 60 s, outlasts the 30 s lock that can follow a quick restart.
	Busy time.Duration
	// PollMin and PollMax bound the interval at which a task is polled, which
	// is shortest when it may first end. Defaults 25 ms and 1 s.
	PollMin, PollMax time.Duration
	// Outage is how long a task is followed through an unreachable API. Default 2 min.
	Outage time.Duration
}

func (w Waits) withDefaults() Waits {
	return Waits{
		Request: cmp.Or(w.Request, 40*time.Second),
		Pause:   cmp.Or(w.Pause, 250*time.Millisecond),
		Read:    cmp.Or(w.Read, time.Second),
		Busy:    cmp.Or(w.Busy, time.Minute),
		PollMin: cmp.Or(w.PollMin, 25*time.Millisecond),
		PollMax: cmp.Or(w.PollMax, time.Second),
		Outage:  cmp.Or(w.Outage, 2*time.Minute),
	}
}

// Call describes one finished HTTP request, in values fit for metric labels.
type Call struct {
	Method string
	// Endpoint is the path's template, such as /nodes/{node}/qemu/{vmid}/config.
	Endpoint string
	// Result is "ok", or the Kind of the error.
	Result   string
	Duration time.Duration
}

// Client talks to one cluster. It is safe for concurrent use.
type Client struct {
	urls      []string
	preferred atomic.Int64 // index in urls
	listed    atomic.Int64 // guests in the last Resources, to make room for the next
	token     Token
	transport http.RoundTripper
	limits    *limiter
	waits     Waits
	durations taskDurations
	observe   func(Call)
}

// New checks the options and returns a client. It sends nothing.
func New(opts Options) (*Client, error) {
	if len(opts.URLs) == 0 {
		return nil, errors.New("no Proxmox API URL is set; give one such as https://pve1:8006")
	}
	if opts.Token.ID() == "" {
		return nil, errors.New("the Proxmox API token is missing or malformed; give it as USER@REALM!ID=SECRET")
	}
	if opts.MaxInFlight < 0 {
		return nil, fmt.Errorf("the limit of Proxmox calls per node is %d; give 1 or more", opts.MaxInFlight)
	}
	c := &Client{
		token:     opts.Token,
		transport: opts.Transport,
		limits:    newLimiter(cmp.Or(opts.MaxInFlight, defaultMaxInFlight)),
		waits:     opts.Waits.withDefaults(),
		observe:   opts.Observe,
	}
	for _, raw := range opts.URLs {
		base, err := baseURL(raw)
		if err != nil {
			return nil, err
		}
		c.urls = append(c.urls, base)
	}
	if c.transport == nil {
		transport, err := NewTransport(opts.Trust)
		if err != nil {
			return nil, err
		}
		c.transport = transport
	}
	return c, nil
}

// TokenID returns USER@REALM!ID, to tell our tasks from other people's.
func (c *Client) TokenID() string { return c.token.ID() }

// Close closes the connections that are idle.
func (c *Client) Close() {
	(&http.Client{Transport: c.transport}).CloseIdleConnections()
}

const byteOrderMark = "\ufeff"

// trimmed drops what an editor leaves around a value.
func trimmed(s string) string { return strings.TrimSpace(strings.TrimPrefix(s, byteOrderMark)) }
