package notify

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"pve-operator/internal/spec"
)

const sendTimeout = 15 * time.Second

// sendError says why a receiver did not take an event. It repeats neither an error of
// net/http nor the answer, since both can hold a part of the URL.
type sendError struct {
	cause, next string
	// retryAfter is the pause that the receiver asked for.
	retryAfter time.Duration
}

// NewTransport keeps no idle connection, since events are far apart.
func NewTransport() http.RoundTripper {
	return &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
}

// send posts one event, and returns nil once the receiver has it.
func send(ctx context.Context, transport http.RoundTripper, url string, format spec.WebhookFormat, e Event) *sendError {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	header, body, err := encode(format, e)
	if err != nil {
		return &sendError{cause: "the event cannot be encoded: " + err.Error(), next: "delete the Notifier, and apply it again"}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return noAnswer(err)
	}
	request.Header = header
	if login := request.URL.User; login != nil {
		password, _ := login.Password()
		request.SetBasicAuth(login.Username(), password)
	}
	// Unlike a Client, a RoundTripper follows no redirect.
	answer, err := transport.RoundTrip(request)
	if err != nil {
		return noAnswer(errors.Join(err, ctx.Err()))
	}
	defer answer.Body.Close()
	return refusalIn(answer)
}

const mendReceiver = "bring the receiver back, or correct url in the document"

func noAnswer(err error) *sendError {
	if _, is := errors.AsType[*net.DNSError](err); is {
		return &sendError{cause: "the receiver's name does not resolve", next: "mend the orchestrator's DNS, or correct url in the document"}
	}
	if _, is := errors.AsType[*tls.CertificateVerificationError](err); is {
		return &sendError{cause: "the receiver's certificate is expired, for another name or from an unknown CA",
			next: "mend the certificate, or add its CA to the orchestrator's host and restart the orchestrator"}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return &sendError{cause: fmt.Sprintf("the receiver does not answer within %s", sendTimeout), next: mendReceiver}
	}
	if errno, is := errors.AsType[syscall.Errno](err); is {
		return &sendError{cause: "the receiver cannot be reached: " + errno.Error(), next: mendReceiver}
	}
	return &sendError{cause: "the receiver gives no valid answer", next: mendReceiver}
}

func refusalIn(answer *http.Response) *sendError {
	code := answer.StatusCode
	refusal := &sendError{cause: strings.TrimSpace(fmt.Sprintf("the receiver answers %d %s", code, http.StatusText(code))), next: mendReceiver}
	if seconds, err := strconv.ParseUint(answer.Header.Get("Retry-After"), 10, 16); err == nil {
		refusal.retryAfter = min(time.Duration(seconds)*time.Second, time.Hour)
	}
	switch {
	case code/100 == 2:
		return nil
	case code/100 == 3:
		refusal.next = "no redirect is followed, so give the final address as url in the document"
	case code == http.StatusTooManyRequests:
		refusal.next = "wait, or raise the receiver's limit"
	case code/100 == 4:
		refusal.next = "correct url or format in the document"
	}
	return refusal
}
