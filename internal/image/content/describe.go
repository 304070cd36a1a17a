package content

import (
	"cmp"
	"context"
	"errors"
	"io"

	"pve-operator/internal/image"
)

// Describe is Inspect for a caller that has hashed the file already. Of a disk
// that is not compressed it reads only the tables.
func Describe(ctx context.Context, file io.ReaderAt, size int64, name string, opts Options) (image.Info, error) {
	info := image.Info{Size: size}
	input := newInput(ctx, file, size, opts.Progress)
	err := describe(ctx, &info, plain{file, size}, input, name, opts.limit())
	if errors.As(err, &info.Rejection) {
		err = nil
	}
	if err = cmp.Or(input.err, err, ctx.Err()); err != nil {
		return image.Info{}, err
	}
	return info, nil
}
