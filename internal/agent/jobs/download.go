package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// download is an incoming file from a web server.
type download struct {
	*incoming
	client   *http.Client
	url      *url.URL
	expected []image.Checksum // all of which must match
	cache    *downloadCache
	// have is the file from the last time, if the server is to be asked whether it still holds.
	have *bus.ImageFile
}

// errNotModified has a code so that it is not retried.
var errNotModified = bus.AgentConflict.Errorf("the file has not changed")

func (r *Runner) download(ctx context.Context, job bus.DownloadJob, progress *progress) (file bus.ImageFile, err error) {
	d := &download{}
	if d.url, err = parseURL(job.URL); err != nil {
		return file, err
	}
	job.To.Name = cmp.Or(job.To.Name, path.Base(d.url.Path))
	key := job.URL + " " + job.To.Name
	if d.incoming, err = r.openIncoming(ctx, bus.MadeByDownload, job.To, key, progress); err != nil {
		return file, err
	}
	defer func() { d.close(ctx, err) }()
	transport, err := r.webTransport()
	if err != nil {
		return file, err
	}
	d.client = &http.Client{Transport: transport, CheckRedirect: transfer.CheckRedirect}
	defer d.client.CloseIdleConnections()
	var signer *image.Signer
	if d.expected, signer, err = expectedChecksums(ctx, d.client, job, path.Base(d.url.Path)); err != nil {
		return file, err
	}
	defer func() { file.Checksum.Signer = signer }()
	verified := len(d.expected) > 0
	d.withSHA512 = slices.ContainsFunc(d.expected, func(c image.Checksum) bool { return c.Algorithm == image.SHA512 })
	d.cache = r.loadDownloadCache(d.dir.Storage.ID + " " + key)
	if have, ok := d.previousFile(); ok && verified {
		return have, nil
	} else if ok {
		d.have = &have
	}

	var validator validator
	sums, err := d.complete(ctx, func() (err error) {
		validator, err = d.attempt(ctx)
		return err
	}, d.verify)
	if errors.Is(err, errNotModified) {
		return *d.have, nil
	} else if err != nil {
		return file, fmt.Errorf("download %s: %w", transfer.WithoutSecrets(d.url), err)
	}
	if file, err = d.keep(ctx, sums, verified); err == nil {
		d.cache.Whole, d.cache.Digest, d.cache.SHA512, d.cache.Partial = validator, sums.Digest, sums.SHA512, ""
		d.cache.save()
	}
	return file, err
}

// previousFile returns a file that has the expected checksums or, if there are none,
// the one that the last download brought.
func (d *download) previousFile() (bus.ImageFile, bool) {
	sums := image.Info{Digest: d.cache.Digest, SHA512: d.cache.SHA512}
	for _, checksum := range d.expected {
		if checksum.Algorithm == image.SHA256 && !checksum.Matches(sums) {
			sums = image.Info{Digest: image.Digest(checksum.String())}
		}
	}
	if sums.Digest == "" || d.verify(sums) != nil {
		return bus.ImageFile{}, false
	}
	return d.existing(sums.Digest, func(f *bus.ImageFile) bool {
		return d.hasName(f) && (len(d.expected) == 0 || f.Checksum.State == image.Verified)
	})
}

func (d *download) verify(sums image.Info) error {
	for _, checksum := range d.expected {
		if !checksum.Matches(sums) {
			got := sums.Digest.Hex()
			if checksum.Algorithm == image.SHA512 {
				got = sums.SHA512
			}
			return bus.AgentBadImage.Errorf("its %s is %.12s, but should be %.12s; check the address and the checksum", checksum.Algorithm, got, checksum.Hex)
		}
	}
	return nil
}

// attempt makes one request, and returns what identifies the version that came.
func (d *download) attempt(ctx context.Context) (validator, error) {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	response, err := get(ctx, d.client, d.url, d.conditions())
	if err != nil {
		return validator{}, err
	}
	defer response.Body.Close()
	version := validatorOf(response)

	switch status := response.StatusCode; {
	case status == http.StatusNotModified && d.have != nil:
		return version, errNotModified
	case status == http.StatusOK:
		if err := d.restart(); err != nil {
			return version, err
		}
		d.cache.Partial = version.forRange()
		d.cache.save()
	case status == http.StatusPartialContent && d.continuedBy(response):
	case status == http.StatusPartialContent, status == http.StatusRequestedRangeNotSatisfiable:
		return version, cmp.Or(d.restart(), errors.New("the server does not go on from where the download stopped"))
	default:
		return version, refusal(response)
	}
	if response.ContentLength >= 0 {
		if err := d.expect(d.temp.Size() + response.ContentLength); err != nil {
			return version, err
		}
	} else if err := d.temp.Require(0); err != nil {
		return version, err
	}
	return version, d.receive(ctx, response.Body, abort)
}

func (d *download) conditions() http.Header {
	header := http.Header{}
	switch whole := d.cache.Whole; {
	case d.temp.Size() > 0 && d.cache.Partial != "":
		header.Set("Range", fmt.Sprintf("bytes=%d-", d.temp.Size()))
		header.Set("If-Range", d.cache.Partial)
	case d.have != nil && whole.ETag != "":
		header.Set("If-None-Match", whole.ETag)
	case d.have != nil && whole.LastModified != "":
		header.Set("If-Modified-Since", whole.LastModified)
	}
	return header
}

// continuedBy reports whether a partial answer is all the rest of the same version.
// Not every server heeds If-Range.
func (d *download) continuedBy(response *http.Response) bool {
	var first, last, size int64
	_, err := fmt.Sscanf(strings.TrimSpace(response.Header.Get("Content-Range")), "bytes %d-%d/%d", &first, &last, &size)
	version := validatorOf(response).forRange()
	return err == nil && first == d.temp.Size() && last == size-1 && (version == "" || version == d.cache.Partial)
}
