package server

import (
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"golang.org/x/time/rate"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/access"
)

// NATS limits no rates, so an agent that outruns these is shut out for a while.
// It loses nothing by that: it sends its whole inventory when it is back.
const (
	agentMessageRate  = 500
	agentMessageBurst = 20_000
	// bytesPerMessage makes a large message count as several.
	bytesPerMessage = 8 << 10
	floodPause      = 30 * time.Second
)

// floodGuard holds a meter for each agent's account.
type floodGuard map[string]*meter

type meter struct {
	counted      int64
	allowance    *rate.Limiter
	blockedUntil time.Time
}

// measure blocks the agents that have used up their allowance, and returns their nodes.
func (g floodGuard) measure(server *natsd.Server, list access.List, now time.Time) (nodes []string) {
	for _, c := range list {
		if c.Role != api.RoleAgent {
			continue
		}
		name := bus.AccountOf(c)
		stats, err := server.AccountStatz(&natsd.AccountStatzOptions{Accounts: []string{name}, IncludeUnused: true})
		if err != nil || len(stats.Accounts) == 0 {
			continue
		}
		if g[name] == nil {
			g[name] = &meter{allowance: rate.NewLimiter(agentMessageRate, agentMessageBurst)}
		}
		m, received := g[name], stats.Accounts[0].Received
		total := received.Msgs + received.Bytes/bytesPerMessage
		if !m.allowance.AllowN(now, int(total-m.counted)) {
			m.blockedUntil = now.Add(floodPause)
			nodes = append(nodes, c.Name)
		}
		m.counted = total
	}
	return nodes
}

func (g floodGuard) blocks(c api.Credential, now time.Time) bool {
	m := g[bus.AccountOf(c)]
	return m != nil && now.Before(m.blockedUntil)
}
