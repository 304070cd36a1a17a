package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/clock"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

const maxDownloadPause = 15 * time.Minute

// download is the last time that an Image's source was fetched, or found unchanged.
type download struct {
	// SourceHash is a hash, since an address may hold a token.
	SourceHash string       `json:"wish"`
	Time       time.Time    `json:"time"`
	Node       string       `json:"node,omitempty"`
	Storage    string       `json:"storage"`
	Digest     image.Digest `json:"digest"`
	File       string       `json:"file"`
	// Earlier is what the same source gave before, the latest first, for when Digest is blocked or fails its test.
	Earlier []image.Digest `json:"earlier,omitempty"`
	// Pulled is the digest by which a registry knows the image.
	Pulled image.Digest `json:"pulled,omitempty"`
}

// fetch is how the present attempt at a download stands.
type fetch struct {
	cancel context.CancelCauseFunc // nil while none runs
	state  *status.Condition
	// failure lasts through further attempts, until one succeeds.
	failure  *status.Condition
	failures int
	retry    time.Time
}

// sourceHash hashes the fields that identify a download. It is empty for no source. It leaves
// out the key, since the last download stays good for as long as its signer is among the keys.
func sourceHash(doc spec.Image) string {
	s := doc.Source
	if s == nil {
		return ""
	}
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", []string{cmp.Or(s.URL, s.OCI.String()), s.Filename, s.Checksum, s.ChecksumURL, doc.Storage})))
}

// sameDownload reports whether an attempt for one document serves the other.
func sameDownload(a, b spec.Image) bool {
	return sourceHash(a) == sourceHash(b) && a.Key == b.Key && a.SecretName() == b.SecretName() && (a.Source == nil || a.Source.SignatureURL == b.Source.SignatureURL)
}

func sourceName(doc spec.Image) string { return cmp.Or(doc.Source.OCI.String(), doc.SourceFiles()[0]) }

func (f *fetch) abandon() {
	if f.cancel != nil {
		f.cancel(errAbandoned)
	}
	*f = fetch{}
}

// wait says what an Image with no file is waiting for, if that is its download.
func (f *fetch) wait(doc spec.Image, last download) *status.Condition {
	switch {
	case doc.Source == nil || f.state != nil:
		return f.state
	case last.SourceHash != sourceHash(doc):
		return &status.Condition{Reason: status.ImagePreparing, Message: sourceName(doc) + " is about to be downloaded"}
	}
	return nil
}

func (f *fetch) describe(doc spec.Image, last download) string {
	if wait := f.wait(doc, last); wait != nil {
		return wait.Message
	}
	if doc.Source == nil {
		return ""
	}
	text := fmt.Sprintf("%s is on %s%s, as of %s", last.File, storageID{last.Node, last.Storage}, originOf(doc, last), last.Time.Format(time.RFC3339))
	if every := doc.Source.Every; every > 0 {
		text += "; next check at " + last.Time.Add(every).Format(time.RFC3339)
	}
	return text
}

func (c *Catalog) startDownloads(ctx context.Context, now time.Time) {
	for name, img := range c.images {
		last := c.recordOf(name).Download
		if img.doc.Source == nil || img.fetch.cancel != nil {
			continue
		}
		if !c.due(img.doc, last, now) {
			img.stale, img.fetch = img.stale || img.fetch.state != nil, fetch{}
			continue
		}
		if now.Before(img.fetch.retry) {
			continue
		}
		file := img.doc.SourceFiles()[0]
		target := bus.FileTarget{Storage: img.doc.Storage, Content: image.UseOf(file), Name: file}
		// The agent that has the last file can ask the server whether it changed.
		to, wait := c.landingStorage("", target, storageID{last.Node, last.Storage}, false)
		if wait != nil && img.doc.IsPulled() { // It may be a containerdisk, for nodes that take no templates.
			target.Content = image.UseDisk
			if to, _ = c.landingStorage("", target, storageID{last.Node, last.Storage}, false); to != nil {
				wait = nil
			}
		}
		if wait != nil {
			img.fetch.failure = &status.Condition{Reason: status.SourceFailing, Message: sourceName(img.doc) + " cannot be downloaded: " + wait.Message, Next: wait.Next}
			c.setFetchState(img, img.fetch.failure)
			continue
		}
		target.Storage = to.name
		attempt, cancel := context.WithCancelCause(ctx)
		img.fetch.cancel = cancel
		doc, worker := img.doc, to.reader
		c.workers.Go(func() {
			defer cancel(nil)
			c.download(attempt, img, doc, worker, to.storageID, target)
		})
	}
}

func (c *Catalog) due(doc spec.Image, last download, now time.Time) bool {
	if every := doc.Source.Every; last.SourceHash != sourceHash(doc) || every > 0 && now.Sub(last.Time) >= every {
		return true
	}
	if c.awaitsDeletion(last) {
		return false
	}
	if c.lacksSignature(doc, last) {
		return true
	}
	// Download again only if the file was deleted, not if its storage is merely unreadable.
	s := c.storages[storageID{last.Node, last.Storage}]
	return c.index.byImage[last.Digest] == nil && s != nil && c.isListed(s) && len(s.pending) == 0
}

// lacksSignature reports whether the last download is not signed as its Image now requires.
func (c *Catalog) lacksSignature(doc spec.Image, last download) bool {
	if doc.Verify != spec.VerifySigned {
		return false
	}
	_, signed := c.signedBy(c.keyringOf(doc), last.Digest)
	return !signed
}

func (c *Catalog) download(ctx context.Context, img *imageState, doc spec.Image, worker string, to storageID, target bus.FileTarget) {
	summary := fmt.Sprintf("downloading %s to %s", sourceName(doc), to)
	announced, err := c.runSourceJob(ctx, doc, worker, target, func(progress string) {
		c.update(func() {
			if ctx.Err() == nil && (img.fetch.failures == 0 || progress != "") {
				c.setFetchState(img, &status.Condition{Reason: status.ImagePreparing, Message: summary + progress})
			}
		})
	})

	var entry *api.Audit
	c.update(func() {
		if ctx.Err() != nil {
			return
		}
		img.stale = true
		if err == nil && doc.Verify == spec.VerifySigned {
			if err = checkSigner(img.keyring, worker, announced); err == nil {
				c.rememberSigner(announced.Digest, *announced.Checksum.Signer)
			}
		}
		if err != nil {
			failures := img.fetch.failures + 1
			state, failure := downloadFailed(doc, summary, err, failures), img.fetch.failure
			if state.Reason == status.SourceFailing {
				failure = state
			}
			img.fetch = fetch{state: state, failure: failure, failures: failures, retry: time.Now().Add(downloadPause(err, failures))}
			c.cfg.Log.Warn("could not download an image", "image", doc.Name, "node", worker, "error", err)
			if failures == 1 {
				entry = &api.Audit{Message: summary + " failed", Error: clip(err.Error())}
			}
			return
		}
		img.fetch = fetch{}
		known := c.recordOf(doc.Name)
		latest := download{
			SourceHash: sourceHash(doc), Time: time.Now().UTC(), Node: to.node, Storage: to.name, Digest: announced.Digest, File: target.Name,
		}
		if doc.IsPulled() && isDigest(announced.Pulled) {
			latest.File, latest.Pulled = clip(announced.Name), announced.Pulled
		}
		if known.Download.Digest != announced.Digest {
			entry = &api.Audit{Message: fmt.Sprintf("downloaded %s (%s) to %s%s", latest.File, announced.Digest.Short(), to, originOf(doc, latest))}
		}
		known.Download = known.Download.followedBy(latest)
		c.rememberImage(known)
	})
	if entry != nil {
		entry.Type, entry.Kind, entry.Name, entry.Node = api.AuditOutcome, spec.KindImage, doc.Name, worker
		c.audit(*entry)
	}
}

func (c *Catalog) runSourceJob(ctx context.Context, doc spec.Image, worker string, target bus.FileTarget, progress func(string)) (_ bus.ImageFile, err error) {
	var job bus.AgentJob
	s := doc.Source
	if !doc.IsPulled() {
		job.Download = &bus.DownloadJob{URL: s.URL, Checksum: s.Checksum, ChecksumURL: s.ChecksumURL, Keys: doc.Key, SignatureURL: s.SignatureURL, To: target}
	} else if job.Pull, err = c.pullJob(doc, target); err != nil {
		return bus.ImageFile{}, err
	}
	return c.runJob(ctx, worker, doc.Name+sourceHash(doc)+doc.Key+s.SignatureURL+s.Auth, job, progress)
}

func (d download) all() []image.Digest { return append([]image.Digest{d.Digest}, d.Earlier...) }

// followedBy returns next, with what its source gave before.
func (d download) followedBy(next download) download {
	const remembered = 100
	if d.SourceHash == next.SourceHash {
		earlier := slices.DeleteFunc(d.all(), func(digest image.Digest) bool { return digest == next.Digest })
		next.Earlier = append(next.Earlier, earlier[:min(len(earlier), remembered)]...)
	}
	return next
}

// downloadFailed gives one reason to every failure that will not pass by itself.
func downloadFailed(doc spec.Image, summary string, err error, failures int) *status.Condition {
	wait := failed(summary, err, failures)
	switch code, advice := codeOf(err), adviceFor(doc, err); {
	case advice != "" && (code != bus.AgentUnavailable || wait.Reason != status.ImagePreparing):
		wait.Message, wait.Next = summary+" failed: "+clip(err.Error()), advice+"; it is tried again"
		if pause := retryAfter(err); pause > 0 {
			wait.Next += " at " + time.Now().Add(pause).UTC().Format(time.RFC3339)
		}
	case code == bus.AgentNotFound || code == bus.AgentBadImage:
		wait.Message, wait.Next = summary+" failed: "+clip(err.Error()), "correct the Image's source, or what its server offers; it is tried again"
	case wait.Reason == status.ImagePreparing:
		return wait
	}
	wait.Reason = status.SourceFailing
	return wait
}

// downloadPause waits longer after a bad image, since each retry costs a whole download,
// and after a refused login, since each may count towards locking the account.
func downloadPause(err error, failures int) time.Duration {
	switch code := codeOf(err); {
	case retryAfter(err) > 0:
		return retryAfter(err)
	case code == bus.AgentBadImage || code == bus.AgentDenied:
		failures += 4
	}
	return clock.Backoff(time.Second, maxDownloadPause, failures)
}

func (c *Catalog) setFetchState(img *imageState, state *status.Condition) {
	if img.fetch.state == nil || *img.fetch.state != *state {
		img.fetch.state, img.stale = state, true
		c.wakeups.Notify()
	}
}

// landingStorage picks the storage on which a file from outside lands: the preferred
// one, else a shared one, which spares the copies, else the first by name.
func (c *Catalog) landingStorage(node string, target bus.FileTarget, preferred storageID, needsTransfer bool) (*storage, *status.Condition) {
	var best *storage
	var wait *status.Condition
	for id, s := range c.storages {
		if target.Storage != "" && id.name != target.Storage || !c.takes(s, target.Content) ||
			node != "" && (c.mountOf(node, id.name) == nil || !c.reaches(node, s)) {
			continue
		}
		obstacle := c.unwritable(s)
		if obstacle == nil && needsTransfer && c.agents[s.reader].beat.Transfer == nil {
			obstacle = &status.Condition{Reason: status.StorageUnusable, Message: "transfers are off on " + s.reader, Next: "turn them on in that agent's settings"}
		}
		switch {
		case obstacle != nil:
			if wait == nil || obstacle.Message < wait.Message {
				wait = obstacle
			}
		case id == preferred:
			return s, nil
		case best == nil || cmp.Or(cmp.Compare(id.node, best.node), cmp.Compare(id.name, best.name)) < 0:
			best = s
		}
	}
	if best != nil {
		return best, nil
	}
	var where string
	if target.Storage != "" {
		where = " named " + target.Storage
	}
	if node != "" {
		where += " on " + node
	}
	return nil, cmp.Or(wait, noStorage(target.Content, where+" that an agent sees"))
}
