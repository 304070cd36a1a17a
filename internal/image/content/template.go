package content

import (
	"context"
	"io"
	"path"
	"strings"

	"pve-operator/internal/image"
)

// ReadTemplate shows use the tar stream of a template. Like Proxmox, it takes the compression from the name.
func ReadTemplate(ctx context.Context, file io.ReaderAt, name string, size int64, opts Options, use func(io.Reader) error) error {
	input := newInput(ctx, file, size, opts.Progress)
	extension := path.Ext(name)
	if extension == ".tar" {
		return use(input)
	}
	unpacker, err := decompress(ctx, image.Compression(strings.TrimPrefix(extension, ".")), input, opts.limit())
	if err != nil {
		return err
	}
	defer unpacker.Close()
	return use(unpacker)
}
