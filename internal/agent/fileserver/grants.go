package fileserver

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"maps"
	"sync"
	"time"

	"pve-operator/api"
	"pve-operator/internal/bus"
)

const (
	// grantTTL is how long a grant may stay unused, as while a copy is queued.
	grantTTL  = time.Hour
	maxGrants = 4096
)

// Grant permits fetching or pushing one image. The caller adds the endpoint.
func (s *Server) Grant(ctx context.Context, request bus.GrantRequest) (api.TransferGrant, error) {
	if request.Push != nil {
		// A push that would be refused is refused before a byte is sent. One that has to wait for
		// a permit is checked once it has it.
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if _, err := s.runner.Arrived(brief, pushOf(request)); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return api.TransferGrant{}, err
		}
	} else {
		files := s.runner.Inventory.WithDigest(request.Digest)
		if len(files) == 0 {
			return api.TransferGrant{}, bus.AgentNotFound.Errorf("this node has no image %.80s, or is still reading it", request.Digest)
		}
		request.Size = files[0].Info.Size
	}
	return s.grants.issue(request)
}

// grants are kept by the hash of their token, so that a lookup's timing tells nothing.
type grants struct {
	mu     sync.Mutex
	byHash map[[sha256.Size]byte]*grant
}

type grant struct {
	bus.GrantRequest
	users   int
	expires time.Time
}

func (g *grant) expired() bool { return g.users == 0 && time.Now().After(g.expires) }

func (g *grants) issue(request bus.GrantRequest) (api.TransferGrant, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byHash == nil {
		g.byHash = map[[sha256.Size]byte]*grant{}
	}
	maps.DeleteFunc(g.byHash, func(_ [sha256.Size]byte, old *grant) bool { return old.expired() })
	if len(g.byHash) >= maxGrants {
		return api.TransferGrant{}, bus.AgentUnavailable.Errorf("the agent has given %d grants within %s; ask again later", maxGrants, grantTTL)
	}
	issued := api.TransferGrant{Token: rand.Text(), Digest: request.Digest, Size: request.Size, Expires: time.Now().Add(grantTTL)}
	g.byHash[sha256.Sum256([]byte(issued.Token))] = &grant{GrantRequest: request, expires: issued.Expires}
	return issued, nil
}

// use returns what a token allows, and keeps that alive until after done is called.
func (g *grants) use(token string) (request bus.GrantRequest, done func(), ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	found := g.byHash[sha256.Sum256([]byte(token))]
	if found == nil || found.expired() {
		return request, nil, false
	}
	found.users++
	return found.GrantRequest, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		found.users--
		found.expires = time.Now().Add(grantTTL)
	}, true
}
