package jobs

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/oci"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// pull brings an image from a registry to a storage.
type pull struct {
	*Runner
	to         bus.FileTarget
	repository *oci.Repository
	// key stands for the repository and the target. With a digest it stands for one file.
	key      string
	progress *progress
}

func (r *Runner) pull(ctx context.Context, job bus.PullJob, progress *progress) (bus.ImageFile, error) {
	reference, err := image.ParseReference(job.Reference)
	if err != nil {
		return bus.ImageFile{}, bus.AgentInvalid.Errorf("%v", err)
	}
	storage, err := r.Inventory.Target(job.To.Storage, job.To.Content, false)
	if err != nil {
		return bus.ImageFile{}, err
	}
	transport, err := r.webTransport()
	if err != nil {
		return bus.ImageFile{}, err
	}
	defer transport.CloseIdleConnections()
	job.To.Storage = storage.ID
	p := pull{
		Runner: r, to: job.To, progress: progress, key: fmt.Sprintf("%s %s %s/%s@", storage.ID, job.To.Name, reference.Registry, reference.Repository),
		repository: oci.NewRepository(reference, oci.Options{Transport: transport, Login: job.Login, StallLimit: r.StallLimit, Documents: &r.manifests}),
	}
	return p.run(ctx)
}

// run always asks the registry first, so a file that is here serves only a login that may pull it.
func (p pull) run(ctx context.Context) (bus.ImageFile, error) {
	top, err := p.repository.Resolve(ctx)
	if err != nil {
		return bus.ImageFile{}, p.repository.Explain(err)
	}
	file, err := p.once(image.Digest(top.Digest), func() (bus.ImageFile, error) {
		chosen, err := p.repository.Image(ctx, top, runtime.GOARCH)
		if err != nil {
			return bus.ImageFile{}, p.repository.Explain(err)
		}
		archive, err := chosen.Archive()
		if err != nil {
			return bus.ImageFile{}, err
		}
		// An index changes with the image of any platform, and this one's may be as it was.
		return p.once(archive.ID(), func() (bus.ImageFile, error) { return p.fetch(ctx, archive) })
	})
	file.Pulled = image.Digest(top.Digest)
	return file, err
}

// once returns the file from an earlier pull of id, if it is still there, and else calls bring.
func (p pull) once(id image.Digest, bring func() (bus.ImageFile, error)) (bus.ImageFile, error) {
	cache := p.loadDownloadCache(p.key + string(id))
	if have, ok := p.present(func(f *bus.ImageFile) bool {
		return f.Digest == cache.Digest && f.Storage == p.to.Storage && image.Stem(f.Name) == image.Stem(p.to.Name) && f.Checksum.State == image.Verified
	}); ok {
		return have, nil
	}
	file, err := bring()
	if err == nil {
		cache.Digest = file.Digest
		cache.save()
	}
	return file, err
}

func (p pull) fetch(ctx context.Context, archive *oci.Archive) (_ bus.ImageFile, err error) {
	in, err := p.openIncoming(ctx, bus.MadeByDownload, p.to, p.key+string(archive.ID()), p.progress)
	if err != nil {
		return bus.ImageFile{}, err
	}
	defer func() { in.close(ctx, err) }()
	if err := in.expect(archive.Size()); err != nil {
		return bus.ImageFile{}, err
	}
	var contents *oci.Contents
	sums, err := in.complete(ctx, func() error {
		ctx, abort := context.WithCancel(ctx)
		defer abort()
		rest := archive.Open(in.temp.Size(), p.repository.Blobs(ctx))
		defer rest.Close()
		return in.receive(ctx, rest, abort)
	}, func(image.Info) (err error) {
		if in.temp.Size() != archive.Size() {
			return bus.AgentConflict.Errorf("something else has written to the temporary file of %s", in.name)
		}
		contents, err = archive.Check(ctx, in.temp, p.Limit)
		return err
	})
	if err != nil {
		return bus.ImageFile{}, p.repository.Explain(err)
	}
	switch disk, err := contents.Disk(); {
	case err != nil:
		return bus.ImageFile{}, err
	case disk != "":
		return p.keepDisk(ctx, in, contents, disk)
	case contents.NeedsRepacking():
		return p.keepRepacked(ctx, in, contents)
	}
	return in.keep(ctx, sums, true)
}

// keepDisk puts the file of a containerdisk where Proxmox imports from, if the storage has such a folder.
func (p pull) keepDisk(ctx context.Context, in *incoming, contents *oci.Contents, name string) (_ bus.ImageFile, err error) {
	dir := in.dir
	if _, imports := dir.Storage.Folder(image.UseDisk); imports {
		if dir, err = folder.OpenToWrite(dir.Storage, image.UseDisk); err != nil {
			return bus.ImageFile{}, err
		}
		defer dir.Close()
	}
	temp, info, err := p.write(ctx, dir, name, func(w io.Writer) error { return contents.WriteDisk(ctx, w, name) })
	if err != nil {
		return bus.ImageFile{}, fmt.Errorf("/disk/%.80s: %w", name, err)
	}
	defer temp.Discard()
	if info.NeedsUnpacking() || info.Format == image.FormatTar || info.Format == image.FormatVMDK {
		return bus.ImageFile{}, bus.AgentBadImage.Advise("build the containerdisk with a qcow2, raw or ISO file that is not compressed", "/disk/%.80s is of another format than a containerdisk may hold", name)
	}
	return p.keep(ctx, dir, temp, info)
}

func (p pull) keepRepacked(ctx context.Context, in *incoming, contents *oci.Contents) (bus.ImageFile, error) {
	temp, info, err := p.write(ctx, in.dir, in.name, func(w io.Writer) error { return contents.Repack(ctx, w) })
	if err != nil {
		return bus.ImageFile{}, err
	}
	defer temp.Discard()
	return p.keep(ctx, in.dir, temp, info)
}

// write makes a further temp file, and examines it as one of that name.
func (p pull) write(ctx context.Context, dir *folder.Folder, name string, fill func(io.Writer) error) (_ *folder.TempFile, info image.Info, err error) {
	temp, err := dir.NewTempFile(p.Author)
	if err != nil {
		return nil, info, err
	}
	hasher := newHasher(false)
	gathered := bufio.NewWriterSize(io.MultiWriter(temp, hasher), chunkSize)
	if err = cmp.Or(fill(gathered), gathered.Flush()); err == nil {
		info, err = p.examine(ctx, temp, name, hasher.sums())
	}
	if err != nil {
		temp.Discard()
		return nil, info, err
	}
	return temp, info, nil
}

func (p pull) keep(ctx context.Context, dir *folder.Folder, temp *folder.TempFile, info image.Info) (bus.ImageFile, error) {
	name := image.Stem(p.to.Name) + info.Extension()
	return p.place(ctx, dir, temp, info, &folder.Record{By: bus.MadeByDownload, Digest: info.Digest, Verified: true}, name, folder.Tagged(name, info.Digest))
}
