package workshop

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

// arrival is a file that comes over the network, in as many attempts as it takes.
type arrival struct {
	*Workshop
	by       bus.MadeBy
	name     string
	dir      *folder.Folder
	draft    *folder.Draft
	progress *progress
	release  func()

	withSHA512 bool
	hasher     *hasher // nil until it has seen what the draft holds
	// resumed says that the draft holds bytes from before, which a power cut may have spoilt.
	resumed bool
}

var errStalled = fmt.Errorf("nothing arrived for %s", transfer.StallLimit)

// expect opens the draft of the file that key stands for, once nobody else has it.
func (w *Workshop) expect(ctx context.Context, by bus.MadeBy, to bus.FileTarget, key string, progress *progress) (_ *arrival, err error) {
	if err := checkTarget(by, to); err != nil {
		return nil, err
	}
	storage, err := w.Inventory.Target(to.Storage, to.Content, false)
	if err != nil {
		return nil, err
	}
	a := &arrival{Workshop: w, by: by, name: to.Name, progress: progress}
	if a.release, err = w.turnToWrite(ctx, storage.ID, key); err != nil {
		return nil, err
	}
	if a.dir, err = folder.OpenToWrite(storage, to.Content); err != nil {
		a.release()
		return nil, err
	}
	if a.draft, err = a.dir.ResumeDraft(w.Author, key); err != nil {
		a.dir.Close()
		a.release()
		return nil, err
	}
	a.resumed = a.draft.Size() > 0
	return a, nil
}

func checkTarget(by bus.MadeBy, to bus.FileTarget) error {
	// Such a name vouches for what the file was made from, which only an agent can.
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
func (a *arrival) close(ctx context.Context, outcome error) {
	failure := bus.AsAgentError(outcome)
	if failure != nil && failure.Code == bus.AgentUnavailable && !errors.Is(context.Cause(ctx), errCanceled) {
		a.draft.Suspend()
	} else {
		a.draft.Discard()
	}
	a.dir.Close()
	a.release()
}

// already returns a file in the target folder that has the digest and fits.
func (a *arrival) already(digest image.Digest, fits func(*bus.ImageFile) bool) (bus.ImageFile, bool) {
	return a.present(func(f *bus.ImageFile) bool {
		return f.Digest == digest && f.Storage == a.dir.Storage.ID && f.Content == a.dir.Content && fits(f)
	})
}

func (a *arrival) hasName(f *bus.ImageFile) bool { return f.Name == a.name }

func (a *arrival) restart() error {
	a.hasher, a.resumed = nil, false
	return a.draft.Reset()
}

// reserve checks that a file of this size may come, and that the rest of it fits.
func (a *arrival) reserve(size int64) error {
	if size > a.Limit {
		return a.tooLarge()
	}
	a.progress.total.Store(size)
	return a.draft.Require(max(0, size-a.draft.Size()))
}

func (a *arrival) tooLarge() error {
	return bus.AgentBadImage.Errorf("%s is larger than the agent's limit of %d bytes; raise its --unpack-limit", a.name, a.Limit)
}

// catchUp hashes what earlier attempts brought.
func (a *arrival) catchUp(ctx context.Context) error {
	if a.hasher != nil {
		return nil
	}
	hasher := newHasher(a.withSHA512)
	if err := hashFile(ctx, hasher, a.draft, a.draft.Size()); err != nil {
		return err
	}
	a.hasher = hasher
	return nil
}

// receive appends body. A read that stalls is ended by calling abort.
func (a *arrival) receive(ctx context.Context, body io.Reader, abort func()) error {
	if err := a.catchUp(ctx); err != nil {
		return err
	}
	watchdog := time.AfterFunc(transfer.StallLimit, abort)
	defer watchdog.Stop()
	paced := a.Throttle.Reader(ctx, readFunc(func(p []byte) (int, error) {
		watchdog.Reset(transfer.StallLimit)
		n, err := body.Read(p)
		if !watchdog.Stop() {
			err = errStalled
		}
		return n, err
	}), a.Metrics.TransferBytes.WithLabelValues(metrics.Received))

	// TLS yields 16 KiB at a time, and a file system prefers more.
	gathered := bufio.NewWriterSize(writeFunc(a.append), chunkSize)
	_, err := io.Copy(gathered, paced)
	return cmp.Or(gathered.Flush(), err)
}

func (a *arrival) append(p []byte) (int, error) {
	if a.draft.Size()+int64(len(p)) > a.Limit {
		return 0, a.tooLarge()
	}
	if _, err := a.draft.Write(p); err != nil {
		return 0, err
	}
	a.progress.done.Store(a.draft.Size())
	return a.hasher.Write(p)
}

// complete runs fetch until the draft is whole, and returns its hashes once they
// pass verify.
func (a *arrival) complete(ctx context.Context, fetch func() error, verify func(image.Info) error) (image.Info, error) {
	for {
		// Catching up comes first, so that the sender is not kept waiting.
		if err := a.catchUp(ctx); err != nil {
			return image.Info{}, err
		}
		if err := transfer.Resume(ctx, a.draft.Size, fetch); err != nil {
			return image.Info{}, err
		}
		sums := a.hasher.sums()
		if err := verify(sums); err == nil || !a.resumed {
			return sums, err
		}
		if err := a.restart(); err != nil {
			return image.Info{}, err
		}
	}
}

func (a *arrival) hasDigest(digest image.Digest) func(image.Info) error {
	return func(sums image.Info) error {
		if sums.Digest != digest {
			return bus.AgentBadImage.Errorf("%s arrived with digest %s in place of %s; it may have changed on the way, so send it again", a.name, sums.Digest.Short(), digest.Short())
		}
		return nil
	}
}

// keep puts a whole and verified draft in its place.
func (a *arrival) keep(ctx context.Context, sums image.Info, verified bool) (bus.ImageFile, error) {
	info, err := a.examine(ctx, a.draft, a.name, sums)
	if err != nil {
		return bus.ImageFile{}, fmt.Errorf("%s: %w", a.name, err)
	}
	if derivation, derived := folder.ParseDerivedName(a.name); derived {
		if !derivation.Intact(info.Digest) {
			return bus.ImageFile{}, bus.AgentInvalid.Errorf("%s is the name of other bytes", a.name)
		}
		return a.place(ctx, a.dir, a.draft, info, nil, a.name)
	}
	record := &folder.Record{By: a.by, Digest: info.Digest, Verified: verified}
	return a.place(ctx, a.dir, a.draft, info, record, a.name, folder.Tagged(a.name, info.Digest))
}
