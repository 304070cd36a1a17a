package jobs

import (
	"context"
	"errors"
	"io"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// Push is an image that a client has a grant to deliver.
type Push struct {
	Digest image.Digest
	Size   int64
	To     bus.FileTarget
}

// ErrOffset means that a push must ask again where to go on from.
var ErrOffset = errors.New("the push does not go on from where it stopped")

// errUnfinished is the outcome that keeps a temp file as it is.
var errUnfinished = errors.New("the push has not brought all its bytes")

// Arrived returns how many of a push's bytes are here. It fails if the rest
// would be refused.
func (r *Runner) Arrived(ctx context.Context, push Push) (int64, error) {
	in, err := r.openPush(ctx, push)
	if err != nil {
		return 0, err
	}
	defer in.close(ctx, errUnfinished)
	if _, ok := in.existing(push.Digest, in.hasName); ok {
		return push.Size, nil
	}
	return min(in.temp.Size(), push.Size), in.expect(push.Size)
}

// Receive takes a push's bytes from offset on. abort must end a read of body.
func (r *Runner) Receive(ctx context.Context, push Push, offset int64, body io.Reader, abort func()) (bus.ImageFile, error) {
	return r.measured(bus.MadeByPush, func() (bus.ImageFile, error) { return r.receivePush(ctx, push, offset, body, abort) })
}

func (r *Runner) receivePush(ctx context.Context, push Push, offset int64, body io.Reader, abort func()) (file bus.ImageFile, err error) {
	in, err := r.openPush(ctx, push)
	if err != nil {
		return file, err
	}
	defer func() { in.close(ctx, err) }()
	if file, ok := in.existing(push.Digest, in.hasName); ok {
		return file, nil
	}
	if offset != min(in.temp.Size(), push.Size) {
		return file, ErrOffset
	}
	if err := in.expect(push.Size); err != nil {
		return file, err
	}
	if err := in.receive(ctx, io.LimitReader(body, push.Size-offset), abort); err != nil {
		return file, err
	}
	if in.temp.Size() < push.Size {
		return file, errUnfinished
	}
	sums := in.hasher.sums()
	if err := in.hasDigest(push.Digest)(sums); err != nil {
		if in.resumed && in.restart() == nil {
			return file, ErrOffset
		}
		return file, err
	}
	return in.keep(ctx, sums, false)
}

func (r *Runner) openPush(ctx context.Context, push Push) (*incoming, error) {
	if err := checkImage(push.Digest, push.Size); err != nil {
		return nil, err
	}
	return r.openIncoming(ctx, bus.MadeByPush, push.To, string(push.Digest), new(progress))
}
