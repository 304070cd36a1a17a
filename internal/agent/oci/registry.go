// Package oci reads images from registries, and lays them out as the archive that Proxmox takes.
package oci

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/buildinfo"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// maxDocumentSize bounds an index, a manifest and a configuration.
const maxDocumentSize = 4 << 20

// Options are what a Repository needs beside its name.
type Options struct {
	// Transport has the proxy settings and the trusted CAs. The Repository takes it over.
	Transport *http.Transport
	Login     bus.Login
	// StallLimit is how long the registry may take over an index, a manifest or a configuration.
	StallLimit time.Duration
	Documents  *DocumentCache
}

// Repository is the place of one reference in its registry. It serves one pull.
type Repository struct {
	Options
	reference image.Reference
	remote    *remote.Repository
}

// NewRepository sends nothing yet.
func NewRepository(reference image.Reference, opts Options) *Repository {
	client := &auth.Client{
		Client: newClient(opts.Transport, isLoopback((&url.URL{Host: reference.Registry}).Hostname()), opts.StallLimit),
		Cache:  auth.NewCache(),
	}
	client.SetUserAgent("pve-agent/" + buildinfo.Version())
	if user, password, given := strings.Cut(string(opts.Login), ":"); given {
		client.Credential = auth.StaticCredential(reference.Registry, auth.Credential{Username: user, Password: password})
	}
	return &Repository{Options: opts, reference: reference, remote: &remote.Repository{
		Client: client, Reference: registry.Reference{Registry: reference.Registry, Repository: reference.Repository},
		ManifestMediaTypes: []string{ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest, dockerIndex, dockerManifest},
		MaxMetadataBytes:   maxDocumentSize,
	}}
}

// Resolve returns what the reference means now. It asks with HEAD, which registries do not count as a pull.
func (r *Repository) Resolve(ctx context.Context) (top ocispec.Descriptor, err error) {
	name := cmp.Or(string(r.reference.Digest), r.reference.Tag)
	err = r.ask(ctx, func(ctx context.Context) error {
		top, err = r.remote.Resolve(ctx, name)
		if errors.Is(err, http.ErrSchemeMismatch) {
			r.remote.PlainHTTP = true // the client refuses that, but for loopback
			top, err = r.remote.Resolve(ctx, name)
		}
		if !isIncomplete(err) {
			return err
		}
		var body io.ReadCloser
		if top, body, err = r.remote.FetchReference(ctx, name); err != nil {
			return err
		}
		return body.Close()
	})
	return top, err
}

// isIncomplete reports whether HEAD succeeded, but without the headers that describe a manifest.
func isIncomplete(err error) bool {
	_, unanswered := errors.AsType[*url.Error](err)
	return err != nil && !unanswered && statusOf(err) == 0 && !errors.Is(err, errdef.ErrNotFound) && !errors.Is(err, auth.ErrBasicCredentialNotFound)
}

// ask makes a short request, a few times if the connection or the server fails.
func (r *Repository) ask(ctx context.Context, request func(context.Context) error) error {
	return transfer.Resume(ctx, func() int64 { return 0 }, func() error {
		ctx, cancel := context.WithTimeoutCause(ctx, r.StallLimit, transfer.ErrStalled)
		defer cancel()
		if err := request(ctx); err != nil {
			return r.refusal(cmp.Or(context.Cause(ctx), err))
		}
		return nil
	})
}

// document returns an index, a manifest or a configuration that has passed its digest.
func (r *Repository) document(ctx context.Context, described ocispec.Descriptor) (data []byte, err error) {
	if err := checkDescriptor(described, maxDocumentSize); err != nil {
		return nil, err
	}
	key := r.remote.Reference.String() + "@" + described.Digest.String()
	if data, known := r.Documents.get(key); known {
		return data, nil
	}
	err = r.ask(ctx, func(ctx context.Context) error {
		data, err = content.FetchAll(ctx, r.remote, described)
		if errors.Is(err, content.ErrMismatchedDigest) {
			return failsDigest("the manifest or configuration", described)
		}
		return err
	})
	if err == nil {
		r.Documents.put(key, data)
	}
	return data, err
}

// Blobs returns the layers of the repository.
func (r *Repository) Blobs(ctx context.Context) BlobSource {
	return func(blob ocispec.Descriptor, offset int64) (io.ReadCloser, int64, error) {
		body, err := r.remote.Blobs().Fetch(ctx, blob)
		if err != nil {
			return nil, 0, r.refusal(err)
		}
		// A registry that takes no ranges sends the layer from its start.
		if seeker, ok := body.(io.Seeker); ok {
			if _, err := seeker.Seek(offset, io.SeekStart); err == nil {
				return body, offset, nil
			}
		}
		return body, 0, nil
	}
}
