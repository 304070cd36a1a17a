// Package ocitest serves and fills registries for tests.
package ocitest

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry/remote"

	"pve-operator/internal/image/imagetest"
)

// Interceptor stands before a registry, and passes on to it what it does not answer itself.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Registry is an in-memory registry on loopback, which notes its requests.
type Registry struct {
	// Host is the first part of its references.
	Host string
	// Direct is the same registry with no Interceptor.
	Direct *httptest.Server
	tb     testing.TB

	mu        sync.Mutex
	intercept Interceptor
	requests  []string
}

// NewRegistry returns a registry that speaks plain HTTP, and ends with the test.
func NewRegistry(tb testing.TB) *Registry {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	reg := &Registry{tb: tb, Direct: httptest.NewServer(inner)}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reg.mu.Lock()
		reg.requests = append(reg.requests, strings.TrimSpace(r.Method+" "+r.URL.Path+" "+r.Header.Get("Range")))
		intercept := reg.intercept
		reg.mu.Unlock()
		if intercept == nil {
			inner.ServeHTTP(w, r)
		} else {
			intercept(w, r, inner)
		}
	}))
	tb.Cleanup(reg.Direct.Close)
	tb.Cleanup(front.Close)
	reg.Host = front.Listener.Addr().String()
	return reg
}

// Intercept replaces the Interceptor; nil is none.
func (reg *Registry) Intercept(with Interceptor) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	reg.intercept = with
}

// Requests returns those since the last call, as "METHOD PATH", with the range if there was one.
func (reg *Registry) Requests() []string {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	requests := reg.requests
	reg.requests = nil
	return requests
}

// Push stores blobs under a name such as app:1, and returns its reference.
func (reg *Registry) Push(name string, blobs ...imagetest.Blob) string {
	reg.tb.Helper()
	repository, err := remote.NewRepository(reg.Direct.Listener.Addr().String() + "/" + name)
	if err != nil {
		reg.tb.Fatal(err)
	}
	repository.PlainHTTP, repository.Client = true, reg.Direct.Client()
	Push(reg.tb, repository, blobs...)
	return reg.Host + "/" + name
}

// Push stores blobs in their order, and gives the last the repository's tag.
func Push(tb testing.TB, repository *remote.Repository, blobs ...imagetest.Blob) {
	tb.Helper()
	for i, blob := range blobs {
		err := repository.Push(tb.Context(), Describe(blob), bytes.NewReader(blob.Data))
		if err == nil && i == len(blobs)-1 {
			err = repository.Tag(tb.Context(), Describe(blob), repository.Reference.Reference)
		}
		if err != nil {
			tb.Fatal(err)
		}
	}
}

// Describe returns a blob's descriptor.
func Describe(blob imagetest.Blob) ocispec.Descriptor {
	return content.NewDescriptorFromBytes(blob.MediaType, blob.Data)
}

// Layer is a layer as it is stored, with the tar file that it is said to hold.
type Layer struct {
	imagetest.Blob
	Tar []byte
}

// Gzipped returns an ordinary layer.
func Gzipped(members ...imagetest.Member) Layer {
	tar := imagetest.Archive(members...)
	return Layer{imagetest.Blob{MediaType: ocispec.MediaTypeImageLayerGzip, Data: imagetest.Gzip(tar)}, tar}
}

// Image returns the blobs of an image for this machine that has only these layers, the manifest last.
func Image(layers ...Layer) (blobs []imagetest.Blob) {
	config := ocispec.Image{Platform: ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH}, RootFS: ocispec.RootFS{Type: "layers"}}
	for _, layer := range layers {
		blobs, config.RootFS.DiffIDs = append(blobs, layer.Blob), append(config.RootFS.DiffIDs, digest.FromBytes(layer.Tar))
	}
	return WithManifest(ocispec.MediaTypeImageManifest, JSON(ocispec.MediaTypeImageConfig, config), blobs...)
}

// WithManifest returns the layers and the configuration, followed by their manifest.
func WithManifest(mediaType string, config imagetest.Blob, layers ...imagetest.Blob) []imagetest.Blob {
	manifest := ocispec.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: mediaType, Config: Describe(config)}
	for _, layer := range layers {
		manifest.Layers = append(manifest.Layers, Describe(layer))
	}
	return append(layers[:len(layers):len(layers)], config, JSON(mediaType, manifest))
}

// JSON returns a blob that holds a value.
func JSON[T any](mediaType string, value T) imagetest.Blob {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return imagetest.Blob{MediaType: mediaType, Data: data}
}
