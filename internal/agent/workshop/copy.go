package workshop

import (
	"context"
	"io"

	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

func (w *Workshop) copy(ctx context.Context, job bus.CopyJob, progress *progress) (file bus.ImageFile, err error) {
	grant := job.From
	if err := checkImage(grant.Digest, grant.Size); err != nil {
		return file, err
	}
	a, err := w.expect(ctx, bus.MadeByCopy, job.To, string(grant.Digest), progress)
	if err != nil {
		return file, err
	}
	defer func() { a.close(ctx, err) }()
	if file, ok := a.already(grant.Digest, func(*bus.ImageFile) bool { return true }); ok {
		return file, nil
	}
	if err := a.reserve(grant.Size); err != nil {
		return file, err
	}
	sums, err := a.complete(ctx, func() error {
		missing := grant.Size - a.draft.Size()
		if missing <= 0 {
			return nil
		}
		ctx, abort := context.WithCancel(ctx)
		defer abort()
		body, err := transfer.Fetch(ctx, grant, a.draft.Size())
		if err != nil {
			return err
		}
		defer body.Close()
		return a.receive(ctx, io.LimitReader(body, missing), abort)
	}, a.hasDigest(grant.Digest))
	if err != nil {
		return file, err
	}
	return a.keep(ctx, sums, false)
}

func checkImage(digest image.Digest, size int64) error {
	if parsed, err := image.ParseDigest(string(digest)); err != nil || parsed != digest || size <= 0 {
		return bus.AgentInvalid.Errorf("an image needs a size above zero, and a digest of the form sha256:HEX in lower case")
	}
	return nil
}
