package fileserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"pve-operator/internal/agent/jobs"
	"pve-operator/internal/agent/metrics"
	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
)

const sendSize = 256 << 10

type handler func(http.ResponseWriter, *http.Request, bus.GrantRequest)

func (s *Server) requireGrant(push bool, handle handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		grant, done, ok := s.grants.use(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		if ok {
			defer done()
		}
		if !ok || push != (grant.Push != nil) {
			w.Header().Set("Connection", "close") // or the body would be read first
			refuse(w, http.StatusUnauthorized, bus.AgentUnavailable.Errorf("the grant has lapsed, or is not for this request; ask for a new one"))
			return
		}
		handle(w, r, grant)
	})
}

func (s *Server) sendImage(w http.ResponseWriter, r *http.Request, grant bus.GrantRequest) {
	opened, file, err := jobs.Open(s.runner.Inventory.WithDigest(grant.Digest))
	if err != nil {
		refuse(w, statusOf(err), err)
		return
	}
	defer opened.Close()
	size, status := file.Info.Size, http.StatusOK
	var offset int64
	if wanted := r.Header.Get("Range"); wanted != "" {
		_, err := fmt.Sscanf(wanted, "bytes=%d-", &offset)
		if err != nil || wanted != fmt.Sprintf("bytes=%d-", offset) || offset < 0 || offset >= size {
			refuse(w, http.StatusRequestedRangeNotSatisfiable, bus.AgentInvalid.Errorf("ask for bytes=N-, with N below %d", size))
			return
		}
		status = http.StatusPartialContent
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, size-1, size))
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(size-offset, 10))
	w.WriteHeader(status)
	// The receiver checks the digest, so a file that changes meanwhile does no harm.
	source := s.runner.Throttle.Reader(r.Context(), io.NewSectionReader(opened, offset, size-offset), s.runner.Metrics.TransferBytes.WithLabelValues(metrics.Sent))
	_, _ = io.CopyBuffer(deadlineWriter{w}, source, make([]byte, sendSize))
}

// deadlineWriter gives up on a receiver that has stopped reading.
type deadlineWriter struct{ response http.ResponseWriter }

func (w deadlineWriter) Write(p []byte) (int, error) {
	if err := http.NewResponseController(w.response).SetWriteDeadline(time.Now().Add(transfer.StallLimit)); err != nil {
		return 0, err
	}
	return w.response.Write(p)
}

func (s *Server) sendOffset(w http.ResponseWriter, r *http.Request, grant bus.GrantRequest) {
	offset, err := s.runner.Arrived(r.Context(), pushOf(grant))
	reply(w, offset, err)
}

func (s *Server) receivePush(w http.ResponseWriter, r *http.Request, grant bus.GrantRequest) {
	offset, err := strconv.ParseInt(cmp.Or(r.Header.Get(transfer.OffsetHeader), "0"), 10, 64)
	if err != nil {
		refuse(w, http.StatusBadRequest, bus.AgentInvalid.Errorf("%s is not a number", transfer.OffsetHeader))
		return
	}
	abort := func() { _ = http.NewResponseController(w).SetReadDeadline(time.Now()) }
	file, err := s.runner.Receive(r.Context(), pushOf(grant), offset, r.Body, abort)
	if errors.Is(err, jobs.ErrOffset) {
		// This is no final refusal, so it is not sent as a bus.AgentReply.
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	reply(w, file, err)
}

func pushOf(grant bus.GrantRequest) jobs.Push {
	return jobs.Push{Digest: grant.Digest, Size: grant.Size, To: *grant.Push}
}

var statuses = map[bus.AgentErrorCode]int{
	bus.AgentInvalid:  http.StatusBadRequest,
	bus.AgentNotFound: http.StatusNotFound,
	bus.AgentNoSpace:  http.StatusInsufficientStorage,
	bus.AgentConflict: http.StatusConflict,
	bus.AgentBadImage: http.StatusUnprocessableEntity,
}

func statusOf(err error) int {
	return cmp.Or(statuses[bus.AsAgentError(err).Code], http.StatusServiceUnavailable)
}

func reply[Result any](w http.ResponseWriter, result Result, err error) {
	if err != nil {
		refuse(w, statusOf(err), err)
		return
	}
	write(w, http.StatusOK, bus.AgentReply[Result]{Result: result})
}

// refuse sends a null result, which decodes as whatever the client expects.
func refuse(w http.ResponseWriter, status int, err error) {
	write(w, status, bus.AgentReply[*struct{}]{Error: bus.AsAgentError(err)})
}

func write[Result any](w http.ResponseWriter, status int, body bus.AgentReply[Result]) {
	body.Version = bus.AgentFormat
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
