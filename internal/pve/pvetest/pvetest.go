// Package pvetest gives tests a simulated cluster and a client for it, and
// checks what is sent to it against Proxmox's published schema.
package pvetest

import (
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
)

// Cluster is a simulated cluster that closes with the test. It opens no socket
// unless Listen is called, so it also works inside testing/synctest.
type Cluster struct {
	*pvesim.Cluster
	// Client has an administrator's token.
	Client *pve.Client

	tb        testing.TB
	unchecked atomic.Bool
}

// Start returns a cluster, in a temporary folder unless options name one. A
// request from any client that the schema of its release refuses fails the test.
// Without the reference data, nothing is checked.
func Start(tb testing.TB, options pvesim.Options) *Cluster {
	tb.Helper()
	if options.Dir == "" {
		options.Dir = tb.TempDir()
	}
	sim, err := pvesim.New(options)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(sim.Close)
	c := &Cluster{Cluster: sim, tb: tb}
	if api := loadAPI(tb, options.Release); api != nil {
		sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if !c.unchecked.Load() {
				if err := api.check(request); err != nil {
					tb.Errorf("Proxmox's schema refuses %s: %v", request, err)
				}
			}
			return next()
		})
	}
	c.Client = c.ClientFor(sim.Token(pvesim.AdminToken))
	return c
}

// AllowInvalid turns the check off, for a test that sends a bad value on purpose.
func (c *Cluster) AllowInvalid() { c.unchecked.Store(true) }

// ClientOptions returns the options for a client with this token, which has the
// form USER@REALM!ID=SECRET. It knows every node, and has short pauses.
func (c *Cluster) ClientOptions(token string) pve.Options {
	return pve.Options{
		URLs:      c.Nodes(),
		Token:     pve.Token(token),
		Transport: c.Cluster,
		Waits: pve.Waits{
			Pause: 5 * time.Millisecond, Read: 20 * time.Millisecond,
			PollMin: 2 * time.Millisecond, PollMax: 50 * time.Millisecond,
		},
	}
}

// ClientFor returns a client made from ClientOptions.
func (c *Cluster) ClientFor(token string) *pve.Client {
	c.tb.Helper()
	client, err := pve.New(c.ClientOptions(token))
	if err != nil {
		c.tb.Fatal(err)
	}
	return client
}
