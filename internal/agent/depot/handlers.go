package depot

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

	"pve-operator/internal/agent/metrics"
	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/agent/workshop"
	"pve-operator/internal/bus"
)

const sendSize = 256 << 10

type handler func(http.ResponseWriter, *http.Request, bus.GrantRequest)

func (d *Depot) granted(push bool, handle handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		grant, done, ok := d.grants.use(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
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

func (d *Depot) sendImage(w http.ResponseWriter, r *http.Request, grant bus.GrantRequest) {
	opened, file, err := workshop.Open(d.shop.Inventory.WithDigest(grant.Digest))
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
	source := d.shop.Throttle.Reader(r.Context(), io.NewSectionReader(opened, offset, size-offset), d.shop.Metrics.TransferBytes.WithLabelValues(metrics.Sent))
	_, _ = io.CopyBuffer(impatientWriter{w}, source, make([]byte, sendSize))
}

// impatientWriter gives up on a receiver that has stopped reading.
type impatientWriter struct{ response http.ResponseWriter }

func (w impatientWriter) Write(p []byte) (int, error) {
	if err := http.NewResponseController(w.response).SetWriteDeadline(time.Now().Add(transfer.StallLimit)); err != nil {
		return 0, err
	}
	return w.response.Write(p)
}

func (d *Depot) tellOffset(w http.ResponseWriter, r *http.Request, grant bus.GrantRequest) {
	offset, err := d.shop.Arrived(r.Context(), pushOf(grant))
	reply(w, offset, err)
}

func (d *Depot) takePush(w http.ResponseWriter, r *http.Request, grant bus.GrantRequest) {
	offset, err := strconv.ParseInt(cmp.Or(r.Header.Get(transfer.OffsetHeader), "0"), 10, 64)
	if err != nil {
		refuse(w, http.StatusBadRequest, bus.AgentInvalid.Errorf("%s is not a number", transfer.OffsetHeader))
		return
	}
	abort := func() { _ = http.NewResponseController(w).SetReadDeadline(time.Now()) }
	file, err := d.shop.Receive(r.Context(), pushOf(grant), offset, r.Body, abort)
	if errors.Is(err, workshop.ErrOffset) {
		// This is no verdict, so it does not come in the form of one.
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	reply(w, file, err)
}

func pushOf(grant bus.GrantRequest) workshop.Push {
	return workshop.Push{Digest: grant.Digest, Size: grant.Size, To: *grant.Push}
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
