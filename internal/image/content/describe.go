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

// describe fills in all but the hashes. A plain file's tables are read from
// file; a compressed one is unpacked from sequence, and the result dropped.
func describe(ctx context.Context, info *image.Info, file plain, sequence io.Reader, name string, limit int64) error {
	head, err := readHead(file)
	if err != nil {
		return err
	}
	if info.Compression = compressionOf(head); info.Compression == "" {
		return classify(info, file, name)
	}
	unpacker, err := decompress(ctx, info.Compression, sequence, limit)
	if err != nil {
		return err
	}
	defer unpacker.Close()
	unpacked, err := newStream(unpacker)
	if err != nil {
		return err
	}
	if err := classify(info, unpacked, image.Uncompressed(name)); err != nil {
		return err
	}
	if unpacker.trailer {
		info.Note = "other bytes follow the gzip data, and are ignored"
	}
	return nil
}
