package jobs

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/metrics"
	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// incoming is a file that comes over the network, in as many attempts as it takes.
type incoming struct {
	*Runner
	by       bus.MadeBy
	name     string
	dir      *folder.Folder
	temp     *folder.TempFile
	progress *progress
	release  func()

	withSHA512 bool
	hasher     *hasher // nil until it has seen what the temp file holds
	// resumed says that the temp file holds bytes from before, which a power cut may have spoilt.
	resumed bool
}

// openIncoming opens the temp file of the file that key stands for, once nobody else has it.
func (r *Runner) openIncoming(ctx context.Context, by bus.MadeBy, to bus.FileTarget, key string, progress *progress) (_ *incoming, err error) {
	if err := checkTarget(by, to); err != nil {
		return nil, err
	}
	storage, err := r.Inventory.Target(to.Storage, to.Content, false)
	if err != nil {
		return nil, err
	}
	in := &incoming{Runner: r, by: by, name: to.Name, progress: progress}
	if in.release, err = r.acquireWritePermit(ctx, storage.ID, key); err != nil {
		return nil, err
	}
	if in.dir, err = folder.OpenToWrite(storage, to.Content); err != nil {
		in.release()
		return nil, err
	}
	if in.temp, err = in.dir.ResumeTempFile(r.Author, key); err != nil {
		in.dir.Close()
		in.release()
		return nil, err
	}
	in.resumed = in.temp.Size() > 0
	return in, nil
}

func checkTarget(by bus.MadeBy, to bus.FileTarget) error {
	// A derived name states what the file was made from, so only an agent may choose one.
	_, derived := folder.ParseDerivedName(to.Name)
	switch {
	case !to.Content.Valid():
		return bus.AgentInvalid.Errorf("%.40q is no content type for images; use import, iso or vztmpl", to.Content)
	case folder.CheckName(to.Name) != nil:
		return folder.CheckName(to.Name)
	case !image.IsCandidate(to.Name), derived && by != bus.MadeByCopy:
		return bus.AgentInvalid.Errorf("%s is named like a checksum file, a temporary file or one that agents make; give it another name", to.Name)
	}
	return nil
}

// close keeps what has arrived for the next attempt, unless there will be none.
func (in *incoming) close(ctx context.Context, outcome error) {
	failure := bus.AsAgentError(outcome)
	if failure != nil && failure.Code == bus.AgentUnavailable && !errors.Is(context.Cause(ctx), errCanceled) {
		in.temp.Suspend()
	} else {
		in.temp.Discard()
	}
	in.dir.Close()
	in.release()
}

// existing returns a file in the target folder that has the digest and fits.
func (in *incoming) existing(digest image.Digest, fits func(*bus.ImageFile) bool) (bus.ImageFile, bool) {
	return in.present(func(f *bus.ImageFile) bool {
		return f.Digest == digest && f.Storage == in.dir.Storage.ID && f.Content == in.dir.Content && fits(f)
	})
}

func (in *incoming) hasName(f *bus.ImageFile) bool { return f.Name == in.name }

func (in *incoming) restart() error {
	in.hasher, in.resumed = nil, false
	return in.temp.Reset()
}

// expect sets the progress's total. It fails if the size is over the limit, or the rest does not fit.
func (in *incoming) expect(size int64) error {
	if size > in.Limit {
		return in.tooLarge()
	}
	in.progress.total.Store(size)
	return in.temp.Require(max(0, size-in.temp.Size()))
}

func (in *incoming) tooLarge() error {
	return bus.AgentBadImage.Errorf("%s is larger than the agent's limit of %d bytes; raise its --unpack-limit", in.name, in.Limit)
}

// hashResumed hashes what earlier attempts brought.
func (in *incoming) hashResumed(ctx context.Context) error {
	if in.hasher != nil {
		return nil
	}
	hasher := newHasher(in.withSHA512)
	if err := hashFile(ctx, hasher, in.temp, in.temp.Size()); err != nil {
		return err
	}
	in.hasher = hasher
	return nil
}

// receive appends body. A read that stalls is ended by calling abort.
func (in *incoming) receive(ctx context.Context, body io.Reader, abort func()) error {
	if err := in.hashResumed(ctx); err != nil {
		return err
	}
	watchdog := time.AfterFunc(in.StallLimit, abort)
	defer watchdog.Stop()
	paced := in.Throttle.Reader(ctx, readFunc(func(p []byte) (int, error) {
		watchdog.Reset(in.StallLimit)
		n, err := body.Read(p)
		if !watchdog.Stop() {
			err = fmt.Errorf("%w for %s", transfer.ErrStalled, in.StallLimit)
		}
		return n, err
	}), in.Metrics.TransferBytes.WithLabelValues(metrics.Received))

	// TLS yields 16 KiB at a time, and a file system prefers more.
	gathered := bufio.NewWriterSize(writeFunc(in.append), chunkSize)
	// Its ReadFrom is hidden, since that gives up on a reader which is skipping what we have already.
	_, err := io.Copy(writeFunc(gathered.Write), paced)
	return cmp.Or(gathered.Flush(), err)
}

func (in *incoming) append(p []byte) (int, error) {
	if in.temp.Size()+int64(len(p)) > in.Limit {
		return 0, in.tooLarge()
	}
	if _, err := in.temp.Write(p); err != nil {
		return 0, err
	}
	in.progress.done.Store(in.temp.Size())
	return in.hasher.Write(p)
}

// complete runs fetch until the temp file is whole, and returns its hashes once they
// pass verify.
func (in *incoming) complete(ctx context.Context, fetch func() error, verify func(image.Info) error) (image.Info, error) {
	for {
		// Bytes from before are hashed ahead of the request, so that the sender is not kept waiting.
		if err := in.hashResumed(ctx); err != nil {
			return image.Info{}, err
		}
		if err := transfer.Resume(ctx, in.temp.Size, fetch); err != nil {
			return image.Info{}, err
		}
		sums := in.hasher.sums()
		if err := verify(sums); err == nil || !in.resumed {
			return sums, err
		}
		if err := in.restart(); err != nil {
			return image.Info{}, err
		}
	}
}

func (in *incoming) hasDigest(digest image.Digest) func(image.Info) error {
	return func(sums image.Info) error {
		if sums.Digest != digest {
			return bus.AgentBadImage.Errorf("%s arrived with digest %s in place of %s; it may have changed on the way, so send it again", in.name, sums.Digest.Short(), digest.Short())
		}
		return nil
	}
}

// keep puts a whole and verified temp file in its place.
func (in *incoming) keep(ctx context.Context, sums image.Info, verified bool) (bus.ImageFile, error) {
	info, err := in.examine(ctx, in.temp, in.name, sums)
	if err != nil {
		return bus.ImageFile{}, fmt.Errorf("%s: %w", in.name, err)
	}
	if derivation, derived := folder.ParseDerivedName(in.name); derived {
		if !derivation.Intact(info.Digest) {
			return bus.ImageFile{}, bus.AgentInvalid.Errorf("%s is the name of other bytes", in.name)
		}
		return in.place(ctx, in.dir, in.temp, info, nil, in.name)
	}
	record := &folder.Record{By: in.by, Digest: info.Digest, Verified: verified}
	return in.place(ctx, in.dir, in.temp, info, record, in.name, folder.Tagged(in.name, info.Digest))
}
