package jobs

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/inventory"
	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/content"
)

// preparation converts a file that Proxmox cannot use into one that it can.
type preparation struct {
	*Runner
	source     inventory.File
	opened     *os.File
	dir        *folder.Folder // the target
	compresses bool
}

func (r *Runner) prepare(ctx context.Context, job bus.PrepareJob, progress *progress) (bus.ImageFile, error) {
	// One at a time for each image, since a link changes its source's stamp.
	release, err := r.permits.acquire(ctx, "prepare:"+string(job.Digest), 1)
	if err != nil {
		return bus.ImageFile{}, err
	}
	defer release()
	// An unpacked file that is there already is made again: its name proves nothing.
	if ready, ok := r.present(func(f *bus.ImageFile) bool {
		return f.Digest == job.Digest && f.ReadyFor != "" && f.ReadyFor == job.Use && (job.Storage == "" || f.Storage == job.Storage) &&
			(!job.Compress || !f.IsPlainTar())
	}); ok {
		return ready, nil
	}

	p := preparation{Runner: r}
	if p.opened, p.source, err = Open(r.Inventory.WithDigest(job.Digest)); err != nil {
		return bus.ImageFile{}, err
	}
	defer p.opened.Close()
	if format := p.source.Info.Format; format.Use() != job.Use {
		return bus.ImageFile{}, bus.AgentBadImage.Errorf("%s is of format %s, which is %q content and not %q; use another image", p.source.Announced.Volume, format, format.Use(), job.Use)
	}
	storage, err := r.storageToPrepareOn(job, p.source.Storage)
	if err != nil {
		return bus.ImageFile{}, err
	}
	releaseStorage, err := r.acquireWritePermit(ctx, storage.ID, string(job.Digest))
	if err != nil {
		return bus.ImageFile{}, err
	}
	defer releaseStorage()
	if p.dir, err = folder.OpenToWrite(storage, job.Use); err != nil {
		return bus.ImageFile{}, err
	}
	defer p.dir.Close()
	p.compresses = job.Compress && p.source.Announced.IsPlainTar()
	progress.total.Store(p.source.Info.Size)
	return p.run(ctx, progress)
}

func (r *Runner) storageToPrepareOn(job bus.PrepareJob, source pmxcfs.Storage) (pmxcfs.Storage, error) {
	if _, takes := source.Folder(job.Use); takes && job.Storage == "" {
		return source, nil
	}
	return r.Inventory.Target(job.Storage, job.Use, source.Shared)
}

// run takes the cheapest way that works: shared blocks, a link, or new bytes.
func (p preparation) run(ctx context.Context, progress *progress) (bus.ImageFile, error) {
	temp, err := p.dir.NewTempFile(p.Author)
	if err != nil {
		return bus.ImageFile{}, err
	}
	defer temp.Discard()

	info := p.source.Info
	sums := image.Info{Digest: info.Digest}
	switch {
	case info.NeedsUnpacking() || p.compresses:
		hasher := newHasher(false)
		err = p.write(ctx, temp, hasher, progress)
		sums = hasher.sums()
	case temp.Clone(p.opened, info.Size) == nil:
		err = p.checkSource()
	case p.mayLink() && p.dir.Link(p.opened, p.nameFor(info)) == nil:
		return p.announceLink(ctx)
	default:
		err = p.write(ctx, temp, io.Discard, progress)
	}
	if p.compresses {
		info.Compression = image.CompressionGzip
	}
	if err == nil {
		info, err = p.examine(ctx, temp, info.Extension(), sums)
	}
	if err != nil {
		return bus.ImageFile{}, fmt.Errorf("prepare %s: %w", p.source.Announced.Volume, err)
	}
	return p.place(ctx, p.dir, temp, info, nil, p.nameFor(info))
}

func (p preparation) nameFor(result image.Info) string {
	return folder.DerivedName(p.source.Announced.Name, p.source.Announced.Identity(), result.Digest, result.Extension())
}

func (p preparation) checkSource() error {
	if stamp, err := folder.StampOf(p.opened); err != nil || stamp != p.source.Stamp {
		return changed(p.source)
	}
	return nil
}

// mayLink is false for an ISO: overwriting the source would change the medium under a
// running guest.
func (p preparation) mayLink() bool {
	return p.dir.Content != image.UseISO && p.checkSource() == nil
}

// announceLink announces the source too, since the link has changed its stamp.
func (p preparation) announceLink(ctx context.Context) (file bus.ImageFile, err error) {
	source := p.source
	if source.Stamp, err = folder.StampOf(p.opened); err != nil || !source.Stamp.Relinked(p.source.Stamp) {
		return file, changed(source) // the inventory drops the link when it has read it
	}
	if _, err := p.Inventory.Adopt(ctx, source); err != nil {
		return file, err
	}
	return p.Inventory.Adopt(ctx, inventory.File{Storage: p.dir.Storage, Content: p.dir.Content, Name: p.nameFor(source.Info), Stamp: source.Stamp, Info: source.Info})
}

// write unpacks, compresses or copies the source, and shows the result to tee.
func (p preparation) write(ctx context.Context, temp *folder.TempFile, tee io.Writer, progress *progress) error {
	info := p.source.Info
	need := max(info.Size, info.UnpackedSize)
	if info.Format == image.FormatRaw {
		need = 0 // it is mostly holes, and the space is checked as it is written
	}
	if err := temp.Require(need); err != nil {
		return err
	}
	teed := struct {
		io.Writer
		io.ReaderAt
	}{io.MultiWriter(temp, tee), temp}
	finish := func() error { return nil }
	if p.compresses {
		packer, _ := gzip.NewWriterLevel(teed.Writer, gzip.BestSpeed) // Only an unknown level fails.
		teed.Writer, finish = packer, packer.Close
	}
	_, err := content.Unpack(ctx, teed, p.opened, info, content.Options{Limit: p.Limit, Progress: progress.done.Store})
	if errors.Is(err, content.ErrChanged) {
		return changed(p.source)
	}
	if err != nil {
		return err
	}
	return finish()
}
