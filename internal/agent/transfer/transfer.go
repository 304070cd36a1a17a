// Package transfer is the client's half of moving an image to or from an agent over HTTPS,
// with a grant that came through the orchestrator.
package transfer

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"pve-operator/api"
	"pve-operator/internal/bus"
)

// The protocol. Each request carries the grant's token as a bearer token, and
// an answer that is not image bytes is a bus.AgentReply.
const (
	// ImagePath serves the granted image on GET, with ranges.
	ImagePath = "/v1/image"
	// PushPath says on GET how many bytes have arrived, and takes the rest on PUT.
	PushPath = "/v1/push"
	// OffsetHeader says where in the file the body of a PUT begins.
	OffsetHeader = "Upload-Offset"
)

// StallLimit is how long either side waits for the other's next byte.
const StallLimit = time.Minute

const (
	connectTimeout = 10 * time.Second
	maxReplySize   = 64 << 10
)

// Fingerprint returns the fingerprint of a certificate in DER form.
func Fingerprint(certificate []byte) string {
	sum := sha256.Sum256(certificate)
	return hex.EncodeToString(sum[:])
}

// Fetch asks for the granted image from offset on. A refusal is a *bus.AgentError.
func Fetch(ctx context.Context, grant api.TransferGrant, offset int64) (io.ReadCloser, error) {
	request, err := newRequest(ctx, grant, http.MethodGet, ImagePath, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	response, err := send(grant, request, StallLimit)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusPartialContent {
		return response.Body, nil
	}
	defer response.Body.Close()
	if _, err := decode[struct{}](response); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%s answered a range request with %s", grant.URL, response.Status)
}

func newRequest(ctx context.Context, grant api.TransferGrant, method, path string, body io.Reader) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(grant.URL, "/")+path, body)
	if err != nil || request.URL.Scheme != "https" {
		return nil, bus.AgentInvalid.Errorf("the grant's address %q is not an https URL", grant.URL)
	}
	request.Header.Set("Authorization", "Bearer "+grant.Token)
	return request, nil
}

// Dialer opens a connection to an agent.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

type dialerKey struct{}

// WithDialer returns a context under which transfers use dial in place of TCP.
func WithDialer(ctx context.Context, dial Dialer) context.Context {
	return context.WithValue(ctx, dialerKey{}, dial)
}

func dialerOf(ctx context.Context) Dialer {
	if dial, ok := ctx.Value(dialerKey{}).(Dialer); ok {
		return dial
	}
	return (&net.Dialer{Timeout: connectTimeout}).DialContext
}

// send uses no proxy and follows no redirect: only the pinned agent sees the token.
func send(grant api.TransferGrant, request *http.Request, answerLimit time.Duration) (*http.Response, error) {
	transport := &http.Transport{
		DialContext:           dialerOf(request.Context()),
		TLSHandshakeTimeout:   connectTimeout,
		ResponseHeaderTimeout: answerLimit,
		DisableKeepAlives:     true,
		TLSClientConfig: &tls.Config{
			MinVersion:         tls.VersionTLS13,
			InsecureSkipVerify: true, // the fingerprint takes the place of a CA
			VerifyConnection: func(state tls.ConnectionState) error {
				if got := Fingerprint(state.PeerCertificates[0].Raw); got != grant.Fingerprint {
					return bus.AgentUnavailable.Errorf("its certificate is %.16s, not the agent's %.16s; the agent has restarted, or something else answers there", got, grant.Fingerprint)
				}
				return nil
			},
		},
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("reach the agent at %s: %w", grant.URL, err)
	}
	return response, nil
}

func decode[Result any](response *http.Response) (Result, error) {
	var reply bus.AgentReply[Result]
	if err := json.NewDecoder(io.LimitReader(response.Body, maxReplySize)).Decode(&reply); err != nil {
		return reply.Result, fmt.Errorf("the agent answered %s, with no verdict: %w", response.Status, err)
	}
	if reply.Error != nil {
		return reply.Result, reply.Error
	}
	return reply.Result, nil
}
