package oci

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// query is the part of an address that may be a signature.
var query = regexp.MustCompile(`\?[^"\s]*`)

func statusOf(err error) int {
	if response, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		return response.StatusCode
	}
	return 0
}

// refusal words the failure of a request, and gives no code to one that is worth retrying at
// once. It repeats no text of the registry's, which could hold the login.
func (r *Repository) refusal(err error) error {
	if coded, ok := errors.AsType[*bus.AgentError](err); ok {
		return coded
	}
	status := statusOf(err)
	denied := status == http.StatusUnauthorized || status == http.StatusForbidden || errors.Is(err, auth.ErrBasicCredentialNotFound)
	certificate, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case denied && r.Login == "":
		return bus.AgentDenied.Advise("check the name, or give the source auth: {secret: NAME} and store USER:PASSWORD with: pvectl secret set NAME",
			"the registry wants a login, or has no such repository")
	case denied:
		return bus.AgentDenied.Errorf("the registry refuses the login, or has no such repository for it")
	case status == http.StatusNotFound, errors.Is(err, errdef.ErrNotFound):
		return bus.AgentNotFound.Advise("correct the source's oci, or push that image", "the registry has no such image, or lacks a part of it")
	case status >= http.StatusInternalServerError:
		return fmt.Errorf("the registry answered %d %s", status, http.StatusText(status))
	case status != 0:
		return bus.AgentNotFound.Advise("check that the source's oci names a registry", "the registry answered %d %s", status, http.StatusText(status))
	case untrusted:
		return bus.AgentInvalid.Advise(
			"correct the registry's certificate or, for a private CA, put that in /usr/local/share/ca-certificates on each node, and run: update-ca-certificates && systemctl restart pve-agent",
			"the registry's certificate is not trusted: %v", certificate.Err)
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		if _, unconnected := errors.AsType[*net.OpError](err); wrapped.Timeout() && !unconnected {
			return transfer.ErrStalled
		}
		err = wrapped.Err // without the URL
	}
	if errors.Is(err, transfer.ErrStalled) {
		return err
	}
	return errors.New(query.ReplaceAllString(err.Error(), ""))
}

// Explain adds the next move to a failure that has outlasted its retries.
func (r *Repository) Explain(err error) error {
	_, coded := errors.AsType[*bus.AgentError](err)
	switch {
	case err == nil || coded:
		return err
	case errors.Is(err, transfer.ErrStalled):
		return bus.AgentStalled.Advise("check the registry and the proxy on the way to it or, if they are only slow, raise the agent's --stall-limit",
			"the registry sent nothing for %s", r.StallLimit)
	}
	return bus.AgentUnavailable.Advise("check that the node reaches "+r.reference.Registry+", through its proxy if it has one", "%v", err)
}

func limited(status int, wait time.Duration) error {
	refusal := &bus.AgentError{
		Code: bus.AgentLimited, RetryAfterSeconds: int64(wait / time.Second),
		Message: "the registry's rate limit is reached", Next: "wait, or give the source a login with a higher limit, as auth: {secret: NAME}",
	}
	if status == http.StatusServiceUnavailable {
		refusal.Message, refusal.Next = "the registry is out of service for a while", "wait"
	}
	return refusal
}

func failsDigest(what string, blob ocispec.Descriptor) error {
	return bus.AgentBadImage.Advise("push the image again, and clear any mirror or proxy that keeps a damaged copy",
		"%s %s fails its digest", what, short(blob))
}

func malformed(format string, args ...any) error {
	return bus.AgentBadImage.Advise("build and push the image again, or name another", format, args...)
}

func short(blob ocispec.Descriptor) string { return image.Digest(blob.Digest).Short() }
