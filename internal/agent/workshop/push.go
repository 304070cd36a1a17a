package workshop

import (
	"context"
	"errors"
	"io"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// Push is an image that someone has leave to deliver.
type Push struct {
	Digest image.Digest
	Size   int64
	To     bus.FileTarget
}

// ErrOffset means that a push must ask again where to go on from.
var ErrOffset = errors.New("the push does not go on from where it stopped")

// errUnfinished is the outcome that keeps a draft as it is.
var errUnfinished = errors.New("the push has not brought all its bytes")

// Arrived returns how many of a push's bytes are here. It fails if the rest
// would be refused.
func (w *Workshop) Arrived(ctx context.Context, push Push) (int64, error) {
	a, err := w.expectPush(ctx, push)
	if err != nil {
		return 0, err
	}
	defer a.close(ctx, errUnfinished)
	if _, ok := a.already(push.Digest, a.hasName); ok {
		return push.Size, nil
	}
	return min(a.draft.Size(), push.Size), a.reserve(push.Size)
}

// Receive takes a push's bytes from offset on. abort must end a read of body.
func (w *Workshop) Receive(ctx context.Context, push Push, offset int64, body io.Reader, abort func()) (bus.ImageFile, error) {
	return w.measured(bus.MadeByPush, func() (bus.ImageFile, error) { return w.receivePush(ctx, push, offset, body, abort) })
}

func (w *Workshop) receivePush(ctx context.Context, push Push, offset int64, body io.Reader, abort func()) (file bus.ImageFile, err error) {
	a, err := w.expectPush(ctx, push)
	if err != nil {
		return file, err
	}
	defer func() { a.close(ctx, err) }()
	if file, ok := a.already(push.Digest, a.hasName); ok {
		return file, nil
	}
	if offset != min(a.draft.Size(), push.Size) {
		return file, ErrOffset
	}
	if err := a.reserve(push.Size); err != nil {
		return file, err
	}
	if err := a.receive(ctx, io.LimitReader(body, push.Size-offset), abort); err != nil {
		return file, err
	}
	if a.draft.Size() < push.Size {
		return file, errUnfinished
	}
	sums := a.hasher.sums()
	if err := a.hasDigest(push.Digest)(sums); err != nil {
		if a.resumed && a.restart() == nil {
			return file, ErrOffset
		}
		return file, err
	}
	return a.keep(ctx, sums, false)
}

func (w *Workshop) expectPush(ctx context.Context, push Push) (*arrival, error) {
	if err := checkImage(push.Digest, push.Size); err != nil {
		return nil, err
	}
	return w.expect(ctx, bus.MadeByPush, push.To, string(push.Digest), new(progress))
}
