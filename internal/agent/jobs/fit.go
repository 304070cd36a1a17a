package jobs

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/klauspost/compress/zstd"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
	"pve-operator/internal/fitting"
	"pve-operator/internal/image"
	"pve-operator/internal/image/content"
)

// fit makes the template for one container's root. Its result has a Volume and nothing else.
func (r *Runner) fit(ctx context.Context, job bus.FitJob, progress *progress) (bus.ImageFile, error) {
	if err := job.For.Check(); err != nil {
		return bus.ImageFile{}, bus.AgentInvalid.Errorf("%v", err)
	}
	dir, name, err := r.templateFolder(job.Volume)
	if err != nil {
		return bus.ImageFile{}, err
	}
	defer dir.Close()
	source, stamp, err := dir.OpenFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return bus.ImageFile{}, bus.AgentNotFound.Errorf("%s has been deleted or renamed", job.Volume)
	} else if err != nil {
		return bus.ImageFile{}, err
	}
	defer source.Close()
	progress.total.Store(stamp.Size)
	var write func(io.Writer) error
	extension, options := ".tar.zst", content.Options{Limit: r.Limit, Progress: progress.done.Store}
	if job.For.FromOCI {
		extension = ".tar"
		write, err = fitting.FitOCI(io.NewSectionReader(source, 0, stamp.Size), job.For, layerReader(ctx, r.Limit))
	} else {
		write, err = fitTemplate(job.For, func(use func(io.Reader) error) error {
			return content.ReadTemplate(ctx, source, name, stamp.Size, options, use)
		})
	}
	switch {
	case err != nil:
		return bus.ImageFile{}, fmt.Errorf("read %s: %w", job.Volume, err)
	case write == nil:
		return bus.ImageFile{Volume: job.Volume}, nil
	}
	name = r.Author.FittedName(extension)
	volume, err := r.writeFitted(dir.Storage, name, stamp.Size, write)
	if err != nil && job.AnyStorage && ctx.Err() == nil {
		// The template's storage may be full, or a share that is only read.
		if own, none := r.Inventory.Target("", image.UseTemplate, false); none == nil && own.ID != dir.Storage.ID {
			volume, err = r.writeFitted(own, name, stamp.Size, write)
		}
	}
	return bus.ImageFile{Volume: volume}, err
}

// fitTemplate returns what writes the fitted template, or nil if there is nothing to add.
func fitTemplate(container fitting.Container, read func(use func(io.Reader) error) error) (func(io.Writer) error, error) {
	var template *fitting.Template
	if err := read(func(stream io.Reader) (err error) {
		template, err = fitting.Survey(stream, container)
		return err
	}); err != nil {
		return nil, err
	}
	additions := template.Fit(container)
	if len(additions) == 0 {
		return nil, nil
	}
	return func(w io.Writer) error {
		packer, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
		if err != nil {
			return err
		}
		return cmp.Or(read(func(stream io.Reader) error { return additions.Prepend(packer, stream) }), packer.Close())
	}, nil
}

func layerReader(ctx context.Context, limit int64) fitting.LayerReader {
	return func(layer *io.SectionReader, mediaType string, use func(io.Reader) error) error {
		_, compression, _ := strings.Cut(mediaType, "+")
		name := "layer.tar" + map[string]string{"gzip": ".gz", "zstd": ".zst"}[compression]
		return content.ReadTemplate(ctx, layer, name, layer.Size(), content.Options{Limit: limit}, use)
	}
}

func (r *Runner) templateFolder(volume string) (dir *folder.Folder, name string, err error) {
	id, use, name, err := folder.ParseVolume(volume)
	if err != nil || use != image.UseTemplate {
		return nil, "", cmp.Or(err, bus.AgentInvalid.Errorf("%q is no template", volume))
	}
	dir, err = r.openFolder(id, use)
	return dir, name, err
}

func (r *Runner) writeFitted(storage pmxcfs.Storage, name string, size int64, write func(io.Writer) error) (volume string, err error) {
	dir, err := folder.OpenToWrite(storage, image.UseTemplate)
	if err != nil {
		return "", err
	}
	defer dir.Close()
	temp, err := dir.NewTempFile(r.Author)
	if err != nil {
		return "", err
	}
	defer temp.Discard()
	if err := temp.Require(size); err != nil {
		return "", err
	}
	gathered := bufio.NewWriterSize(temp, 1<<20)
	if err := cmp.Or(write(gathered), gathered.Flush()); err != nil {
		return "", err
	}
	if err := temp.Finish(folder.ImageMode); err != nil {
		return "", err
	}
	_, err = temp.Place(name, nil)
	return dir.Volume(name), err
}

// DiscardFitted deletes the result of a FitJob.
func (r *Runner) DiscardFitted(request bus.DiscardFittedRequest) error {
	id, name, ok := folder.ParseFitted(request.Volume)
	if !ok {
		return bus.AgentInvalid.Errorf("%.250q is no template that an agent fitted, and is kept", request.Volume)
	}
	dir, err := r.openFolder(id, image.UseTemplate)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Remove(name)
}
