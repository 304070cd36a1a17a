package bus

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/micro"

	"pve-operator/api"
)

// Limits on the replies that wait to be asked for their next part.
const (
	maxPacedReplies = 16
	pacedIdle       = 2 * time.Minute
)

// reply is an answer on its way. Errors in sending are ignored: the caller sees a timeout.
type reply struct {
	body    []byte
	refusal *api.Error
	sent    int
	expiry  *time.Timer
}

func (e *endpoint) respond(request micro.Request, body []byte, err error) {
	r := &reply{body: body}
	if err != nil && !errors.As(err, &r.refusal) {
		r.refusal = api.Errorf(api.CodeInternal, "%v", err)
	}
	if r.refusal != nil {
		r.body, _ = json.Marshal(r.refusal)
	}
	if len(r.body) > partSize(e.conn) && request.Headers().Get(transferHeader) == "" {
		r.refusal = api.Errorf(api.CodeTooLarge, "the reply is larger than one NATS message; ask for less, or use pvectl")
		r.body, _ = json.Marshal(r.refusal)
	}
	e.send(request, r, request.Headers().Get(pacedHeader) != "")
}

// resume sends the part of a paced reply that is asked for.
func (e *endpoint) resume(request micro.Request, next string) {
	r := e.take(request.Headers().Get(transferHeader))
	if r == nil || next != strconv.Itoa(r.sent) {
		e.respond(request, nil, api.Errorf(api.CodeUnavailable, "the request was served, but a part of its reply was lost"))
		return
	}
	e.send(request, r, true)
}

// send sends what is left of a reply, or with paced only its next part.
func (e *endpoint) send(request micro.Request, r *reply, paced bool) {
	size := partSize(e.conn)
	if paced {
		size = min(size, pacedPartSize)
	}
	for len(r.body)-r.sent > size {
		part, header := r.body[r.sent:r.sent+size], micro.Headers{moreHeader: {"true"}}
		r.sent += size
		kept := paced && e.keep(request.Headers().Get(transferHeader), r)
		if kept {
			header[nextHeader] = []string{strconv.Itoa(r.sent)}
		}
		if _ = request.Respond(part, micro.WithHeaders(header)); kept {
			return
		}
	}
	if r.refusal == nil {
		_ = request.Respond(r.body[r.sent:])
		return
	}
	firstLine, _, _ := strings.Cut(r.refusal.Message, "\n")
	_ = request.Error(strconv.Itoa(r.refusal.Code), firstLine[:min(len(firstLine), headerRoom/2)], r.body[r.sent:])
}

// keep holds a reply until its next part is asked for, and reports whether there was room.
func (e *endpoint) keep(id string, r *reply) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if id == "" || e.replies[id] != nil || len(e.replies) >= maxPacedReplies {
		return false
	}
	e.replies[id], r.expiry = r, time.AfterFunc(pacedIdle, func() { e.take(id) })
	return true
}

func (e *endpoint) take(id string) *reply {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.replies[id]
	if r != nil {
		r.expiry.Stop()
		delete(e.replies, id)
	}
	return r
}
