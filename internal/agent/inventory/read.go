package inventory

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/image"
	"pve-operator/internal/image/content"
)

const (
	// maxReads lets a small file pass a large one, without making a disk seek much.
	maxReads = 2
	// retryUnreadable is the pause before a file that failed to read is tried again.
	retryUnreadable = 5 * time.Minute
)

var errChanged = errors.New("the file changed while it was read")

type readResult struct {
	at    place
	entry *entry
	stamp folder.Stamp
	info  image.Info
	err   error
}

// startReads takes the latest arrival first, so that a new image does not wait
// behind a storage that is being read for the first time.
func (s *storage) startReads(ctx context.Context) {
	for s.reads < maxReads && len(s.queue) > 0 {
		at := s.queue[len(s.queue)-1]
		s.queue = s.queue[:len(s.queue)-1]
		e := s.entries[at]
		if e == nil || !e.queued {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		e.queued, e.stopRead = false, stop
		s.reads++
		result := readResult{at: at, entry: e, stamp: e.seen}
		options := content.Options{SHA512: s.needsSHA512(at), Limit: s.inv.UnpackLimit}
		go func() {
			if result.info, result.err = s.read(ctx, at, result.stamp, options); ctx.Err() != nil {
				result.err = errChanged
			}
			s.results <- result
		}()
	}
}

func (s *storage) read(ctx context.Context, at place, expected folder.Stamp, options content.Options) (image.Info, error) {
	dir, err := folder.Open(s.config, at.content)
	if err != nil {
		return image.Info{}, err
	}
	defer dir.Close()
	file, stamp, err := dir.OpenFile(at.name)
	if err != nil {
		return image.Info{}, err
	}
	defer file.Close()
	if stamp != expected {
		return image.Info{}, errChanged
	}
	start := time.Now()
	info, err := content.Inspect(ctx, file, stamp.Size, at.name, options)
	if after, statErr := dir.CurrentStamp(at.name); statErr == nil && after != stamp {
		return image.Info{}, errChanged
	} else if err = errors.Join(err, statErr); err != nil {
		return image.Info{}, err
	}
	s.inv.Metrics.HashSeconds.Observe(time.Since(start).Seconds())
	s.inv.Metrics.HashedBytes.Add(float64(stamp.Size))
	return info, nil
}

func (s *storage) finishRead(result readResult) {
	s.reads--
	e := result.entry
	e.stopRead()
	e.stopRead = nil
	switch {
	case s.entries[result.at] != e:
		return
	case errors.Is(result.err, errChanged), errors.Is(result.err, fs.ErrNotExist):
		s.recheck(result.at, quietTime)
		return
	case result.err != nil:
		why := image.Reject(image.ReasonUnreadable, "the file could not be read: %v; the agent tries again every %s", result.err, retryUnreadable)
		s.remember(result.at, e, &reading{Stamp: result.stamp, Info: image.Info{Rejection: why}, retryAt: time.Now().Add(retryUnreadable)})
	default:
		s.remember(result.at, e, &reading{Stamp: result.stamp, Info: result.info})
	}
	s.recheck(result.at, 0)
}

// remember caches a reading before it is announced, so that not even a crash
// costs a second one.
func (s *storage) remember(at place, e *entry, r *reading) {
	if r.retryAt.IsZero() {
		s.cache.add(at, r)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e.reading, e.pending = r, true
}
