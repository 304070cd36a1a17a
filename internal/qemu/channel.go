package qemu

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// maxReply holds the 16 MiB each of output and errors that an agent keeps of a program, in base64.
const maxReply = 48 << 20

// Refusal is an error that QEMU or a guest agent answered with.
type Refusal struct {
	Class string `json:"class"`
	Text  string `json:"desc"`
}

func (r *Refusal) Error() string { return r.Text }

// channel carries QMP, or the guest agent's protocol, which has the same form.
type channel struct {
	conn net.Conn
	turn *semaphore.Weighted
}

// newChannel also returns QEMU's end. A pair of sockets has no name, so nothing else can connect.
func newChannel() (*channel, *os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make sockets for QEMU: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "channel"), os.NewFile(uintptr(pair[1]), "channel")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return &channel{conn, semaphore.NewWeighted(1)}, theirs, nil
}

type reply struct {
	ID     int64           `json:"id"`
	Return json.RawMessage `json:"return"`
	Error  *Refusal        `json:"error"`
}

// call runs a command, and waits for its answer for at most limit.
func (c *channel) call(limit time.Duration, command string, args arguments) (json.RawMessage, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	if err := c.turn.Acquire(ctx, 1); err != nil {
		return nil, os.ErrDeadlineExceeded
	}
	defer c.turn.Release(1)
	deadline, _ := ctx.Deadline()
	id := rand.Int64N(1<<31) + 1
	request := arguments{"execute": command, "id": id}
	if args != nil {
		request["arguments"] = args
	}
	if err := c.conn.SetDeadline(deadline); err != nil {
		return nil, err
	}
	if err := json.NewEncoder(c.conn).Encode(request); err != nil {
		return nil, err
	}
	// The other lines are events, and answers that came too late for their callers.
	lines := bufio.NewScanner(c.conn)
	lines.Buffer(nil, maxReply)
	for lines.Scan() {
		var r reply
		switch {
		case json.Unmarshal(bytes.TrimSpace(lines.Bytes()), &r) != nil || r.ID != id:
		case r.Error != nil:
			return nil, r.Error
		default:
			return r.Return, nil
		}
	}
	if lines.Err() != nil {
		return nil, lines.Err()
	}
	return nil, net.ErrClosed
}
