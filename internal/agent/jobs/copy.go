package jobs

import (
	"context"
	"io"

	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

func (r *Runner) copy(ctx context.Context, job bus.CopyJob, progress *progress) (file bus.ImageFile, err error) {
	grant := job.From
	if err := checkImage(grant.Digest, grant.Size); err != nil {
		return file, err
	}
	in, err := r.openIncoming(ctx, bus.MadeByCopy, job.To, string(grant.Digest), progress)
	if err != nil {
		return file, err
	}
	defer func() { in.close(ctx, err) }()
	if file, ok := in.existing(grant.Digest, func(*bus.ImageFile) bool { return true }); ok {
		return file, nil
	}
	if err := in.expect(grant.Size); err != nil {
		return file, err
	}
	sums, err := in.complete(ctx, func() error {
		missing := grant.Size - in.temp.Size()
		if missing <= 0 {
			return nil
		}
		ctx, abort := context.WithCancel(ctx)
		defer abort()
		body, err := transfer.Fetch(ctx, grant, in.temp.Size())
		if err != nil {
			return err
		}
		defer body.Close()
		return in.receive(ctx, io.LimitReader(body, missing), abort)
	}, in.hasDigest(grant.Digest))
	if err != nil {
		return file, err
	}
	return in.keep(ctx, sums, false)
}

func checkImage(digest image.Digest, size int64) error {
	if parsed, err := image.ParseDigest(string(digest)); err != nil || parsed != digest || size <= 0 {
		return bus.AgentInvalid.Errorf("an image needs a size above zero, and a digest of the form sha256:HEX in lower case")
	}
	return nil
}
