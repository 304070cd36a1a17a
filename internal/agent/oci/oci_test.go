package oci_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"pve-operator/internal/agent/oci"
	"pve-operator/internal/agent/oci/ocitest"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
)

// remoteHost is in the certificate of httptest's servers. Only the test's own proxy answers for it.
const remoteHost = "example.com"

// proxy tunnels to one server, whatever host it is asked for, and notes each request.
type proxy struct {
	mu    sync.Mutex
	asked []string
}

func (p *proxy) requests() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.asked)
}

// behindProxy returns a transport that trusts the handler's certificate, and dials nothing but loopback.
func behindProxy(t *testing.T, handler http.Handler) (*http.Transport, *proxy) {
	target, p := httptest.NewUnstartedServer(handler), &proxy{}
	target.Config.ErrorLog = log.New(io.Discard, "", 0)
	target.StartTLS()
	t.Cleanup(target.Close)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		p.asked = append(p.asked, r.Method+" "+r.Host)
		p.mu.Unlock()
		far, err := (&net.Dialer{}).DialContext(r.Context(), "tcp", target.Listener.Addr().String())
		if err != nil {
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}))
	t.Cleanup(server.Close)
	transport := target.Client().Transport.(*http.Transport).Clone()
	transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: server.Listener.Addr().String()})
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if !strings.HasPrefix(address, "127.0.0.1:") {
			return nil, fmt.Errorf("the test does not dial %s", address)
		}
		return (&net.Dialer{}).DialContext(ctx, network, address)
	}
	t.Cleanup(transport.CloseIdleConnections)
	return transport, p
}

// archiveOf pulls the image for amd64.
func archiveOf(t *testing.T, transport *http.Transport, reference string) ([]byte, *bus.AgentError) {
	t.Helper()
	parsed, err := image.ParseReference(reference)
	if err != nil {
		t.Fatal(err)
	}
	repository := oci.NewRepository(parsed, oci.Options{Transport: transport, Login: "ci:hunter2", StallLimit: time.Minute, Documents: &oci.DocumentCache{}})
	top, err := repository.Resolve(t.Context())
	if err != nil {
		return nil, bus.AsAgentError(repository.Explain(err))
	}
	chosen, err := repository.Image(t.Context(), top, "amd64")
	if err != nil {
		return nil, bus.AsAgentError(repository.Explain(err))
	}
	archive, err := chosen.Archive()
	if err != nil {
		t.Fatal(err)
	}
	file := archive.Open(0, repository.Blobs(t.Context()))
	data, err := io.ReadAll(file)
	return data, bus.AsAgentError(repository.Explain(errors.Join(err, file.Close())))
}

func wantRefusal(t *testing.T, refusal *bus.AgentError, words ...string) {
	t.Helper()
	for _, word := range words {
		if refusal == nil || !strings.Contains(refusal.Message+"; "+refusal.Next, word) {
			t.Errorf("got %#v, want %q in it", refusal, word)
		}
	}
}

// An archive's digest is its Image's, so another layout would rebuild every guest.
func TestTheBytesOfAnArchiveNeverChange(t *testing.T) {
	registry := ocitest.NewRegistry(t)
	config := imagetest.Blob{MediaType: imagetest.OCIConfigType, Data: []byte(`{"architecture":"amd64","os":"linux","rootfs":{"diff_ids":["sha256:0"]}}`)}
	layer := imagetest.Blob{MediaType: imagetest.OCILayerType, Data: []byte("a layer")}
	data, refusal := archiveOf(t, &http.Transport{}, registry.Push("app:1", ocitest.WithManifest(imagetest.OCIManifestType, config, layer)...))
	if got := imagetest.Digest(data); refusal != nil || got != "sha256:9a40cad9d6e4c11b6a320aa676b3cd6c3b06df8bb5f213ca978866a782129d92" {
		t.Errorf("got %s, %v", got, refusal)
	}
}

func TestTheVariantThatEveryNodeRunsIsTaken(t *testing.T) {
	registry, index := ocitest.NewRegistry(t), ocispec.Index{MediaType: imagetest.OCIIndexType}
	index.SchemaVersion = 2
	for _, platform := range []ocispec.Platform{
		{OS: "unknown", Architecture: "unknown"}, {OS: "linux", Architecture: "amd64", Variant: "v3"}, {OS: "linux", Architecture: "amd64"},
	} {
		build := imagetest.OCI{Cmd: []string{"for " + platform.OS + platform.Variant}}
		registry.Push("app:1", build.Blobs()...)
		entry := ocitest.Describe(build.Manifest())
		entry.Platform = &platform
		index.Manifests = append(index.Manifests, entry)
	}
	data, refusal := archiveOf(t, &http.Transport{}, registry.Push("app:1", ocitest.JSON(index.MediaType, index)))
	if !strings.Contains(string(data), `"for linux"`) {
		t.Errorf("got another image, or %v", refusal)
	}
}

func TestARegistryIsReachedThroughTheProxyIfItsCAIsTrusted(t *testing.T) {
	registry := ocitest.NewRegistry(t)
	local := registry.Push("app:1", imagetest.OCI{}.Blobs()...)
	transport, proxy := behindProxy(t, registry.Direct.Config.Handler)
	if _, refusal := archiveOf(t, transport.Clone(), local); refusal != nil || proxy.requests() != nil {
		t.Errorf("on loopback: %v, and the proxy saw %q", refusal, proxy.requests())
	}
	untrusting := transport.Clone()
	untrusting.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	_, refusal := archiveOf(t, untrusting, remoteHost+"/app:1")
	wantRefusal(t, refusal, "certificate is not trusted", "update-ca-certificates")
	if _, refusal := archiveOf(t, transport, remoteHost+"/app:1"); refusal != nil || proxy.requests()[0] != "CONNECT "+remoteHost+":443" {
		t.Errorf("%v, and the proxy saw %q", refusal, proxy.requests())
	}
}

func TestPlainHTTPNeverLeavesLoopback(t *testing.T) {
	const elsewhere = "http://192.0.2.1/x?signature=hunter2"
	for name, answer := range map[string]http.HandlerFunc{
		"redirect": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, elsewhere, http.StatusTemporaryRedirect)
		},
		"realm": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("WWW-Authenticate", `Bearer realm="`+elsewhere+`"`)
			w.WriteHeader(http.StatusUnauthorized)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			local := httptest.NewServer(answer)
			defer local.Close()
			transport, proxy := behindProxy(t, answer)
			for _, host := range []string{local.Listener.Addr().String(), remoteHost} {
				_, refusal := archiveOf(t, transport, host+"/app:1")
				if wantRefusal(t, refusal, "192.0.2.1"); strings.Contains(fmt.Sprint(refusal), "hunter2") {
					t.Errorf("the query is in %v", refusal)
				}
			}
			if slices.ContainsFunc(proxy.requests(), func(r string) bool { return r != "CONNECT "+remoteHost+":443" }) {
				t.Errorf("the proxy saw %q", proxy.requests())
			}
		})
	}
}

func TestARegistryWithoutTLSIsRefusedBeyondLoopback(t *testing.T) {
	registry := ocitest.NewRegistry(t)
	registry.Push("app:1", imagetest.OCI{}.Blobs()...)
	transport := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, registry.Host)
	}}
	_, refusal := archiveOf(t, transport, remoteHost+":5000/app:1")
	if wantRefusal(t, refusal, "plain HTTP", "over HTTPS"); registry.Requests() != nil {
		t.Error("a request was sent")
	}
}
