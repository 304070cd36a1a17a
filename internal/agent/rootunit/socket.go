package rootunit

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/rootonly"
)

// DefaultSocket is where systemd listens for the unit.
const DefaultSocket = "/run/pve-agent-root.sock"

const (
	maxMessage = 1 << 20
	// maxRequests bounds the threads that a dead share can hold.
	maxRequests = 256
	// timeLimit is for a request with its command. Proxmox waits 10 s for a lock.
	timeLimit = 2 * time.Minute
)

// call is the one request of a connection. With neither field, it asks for the list.
type call struct {
	Judge *rootonly.Change  `json:"judge,omitempty"`
	Set   *rootonly.Request `json:"set,omitempty"`
}

type answer struct {
	List    bus.RootList     `json:"list,omitzero"`
	Verdict rootonly.Verdict `json:"verdict,omitzero"`
	Error   *bus.AgentError  `json:"error,omitempty"`
}

// Serve answers the peers that admit accepts, until ctx ends and the commands that run have too.
func (u *Unit) Serve(ctx context.Context, listener net.Listener, admit func(net.Conn) error) error {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	var running sync.WaitGroup
	defer running.Wait()
	for u.requests.Acquire(ctx, 1) == nil {
		conn, err := listener.Accept()
		if err != nil && ctx.Err() == nil {
			return err
		} else if err != nil {
			break
		}
		running.Go(func() {
			defer u.requests.Release(1)
			defer conn.Close()
			// A command that has begun is not cut short by an upgrade, or by a caller that gives up.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeLimit)
			defer cancel()
			_ = conn.SetDeadline(time.Now().Add(timeLimit))
			reply, err := u.answer(ctx, conn, admit(conn))
			if reply.Error = bus.AsAgentError(err); err != nil {
				u.Log.Warn("a request failed", "error", err)
			}
			_ = json.NewEncoder(conn).Encode(reply) // The caller may have left.
		})
	}
	return nil
}

func (u *Unit) answer(ctx context.Context, conn net.Conn, refusal error) (answer, error) {
	var c call
	decoder := json.NewDecoder(io.LimitReader(conn, maxMessage))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&c); {
	case refusal != nil:
		return answer{}, refusal
	case err != nil:
		return answer{}, bus.AgentInvalid.Errorf("the request is malformed: %v", err)
	case c.Set != nil:
		return answer{}, u.set(ctx, *c.Set)
	case c.Judge != nil:
		return answer{Verdict: u.preview(*c.Judge)}, nil
	}
	return answer{List: u.list()}, nil
}

// Client is the agent's way to the unit: it makes a connection. A nil one has no unit.
type Client func(context.Context) (net.Conn, error)

// At returns the Client of the unit behind a socket.
func At(socket string) Client {
	return func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", socket) }
}

// List returns the node's list.
func (c Client) List(ctx context.Context, _ struct{}) (bus.RootList, error) {
	reply, err := c.ask(ctx, call{})
	return reply.List, err
}

// Judge says whether the unit would make a change.
func (c Client) Judge(ctx context.Context, change rootonly.Change) (rootonly.Verdict, error) {
	reply, err := c.ask(ctx, call{Judge: &change})
	return reply.Verdict, err
}

// Set has the unit make a change.
func (c Client) Set(ctx context.Context, request rootonly.Request) (struct{}, error) {
	_, err := c.ask(ctx, call{Set: &request})
	return struct{}{}, err
}

func (c Client) ask(ctx context.Context, request call) (reply answer, _ error) {
	if c == nil {
		return reply, errors.New("it has no --root-socket")
	}
	conn, err := c(ctx)
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	message, err := json.Marshal(request)
	if err == nil {
		_, err = conn.Write(message)
	}
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxMessage)).Decode(&reply)
	}
	if err == nil && reply.Error != nil {
		err = reply.Error
	}
	return reply, err
}
