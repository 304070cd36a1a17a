package server

import (
	"context"
	"maps"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/spec"
)

// batch is a run of published messages. Each is judged after those before it, but they
// share one look at Proxmox and one write, so no guest passes through each version.
// The zero value is that of a request, which has none before it.
type batch struct {
	// entries are what the accepted messages have changed, and offered their documents.
	entries  map[spec.Ref]state.Entry
	offered  map[spec.Ref]*spec.Document
	adopt    bool
	verdicts []api.Audit

	// What has been read from Proxmox.
	answers           map[spec.Ref]input.Answers
	read              map[int]bool
	listed, readLists bool
}

func (b *batch) entry(stored *state.State, ref spec.Ref) (state.Entry, bool) {
	if e, ok := b.entries[ref]; ok {
		return e, true
	}
	return stored.Entry(ref)
}

func (b *batch) remember(ref spec.Ref, answers input.Answers) {
	if b.answers != nil {
		b.answers[ref] = answers
	}
}

// takeDesired applies published messages. Their verdicts are in the audit trail.
func (s *Server) takeDesired(ctx context.Context, messages []store.Message) error {
	if len(messages) == 1 {
		return s.applyEach(ctx, messages)
	}
	for len(messages) > 0 {
		b, err := s.judgeBatch(ctx, messages)
		if err != nil {
			return err
		}
		judged := messages[:max(len(b.verdicts), 1)]
		if err = s.acceptBatch(ctx, b); isRefusal(err) || len(b.verdicts) == 0 {
			err = s.applyEach(ctx, judged) // It is no plain one, or the store or a guest has changed since they were judged.
		}
		if err != nil {
			return err
		}
		messages = messages[len(judged):]
	}
	return nil
}

func (s *Server) applyEach(ctx context.Context, messages []store.Message) error {
	for _, message := range messages {
		if _, err := s.apply(ctx, message, bus.PublisherOf(message.Subject)); err != nil && !isRefusal(err) {
			return err
		}
	}
	s.flushVerdicts(ctx)
	return nil
}

// judgeBatch holds no lock, so that commands go on meanwhile. It stops where adopt changes.
func (s *Server) judgeBatch(ctx context.Context, messages []store.Message) (*batch, error) {
	b := &batch{entries: map[spec.Ref]state.Entry{}, offered: map[spec.Ref]*spec.Document{}, answers: map[spec.Ref]input.Answers{}, read: map[int]bool{}}
	for _, message := range messages {
		var results []api.Applied
		caller := bus.PublisherOf(message.Subject)
		o, err := readOffer(message.Data, message.Header, caller)
		if err == nil {
			if !o.isPlain() || (len(b.offered) > 0 && o.adopt != b.adopt) {
				break
			}
			b.adopt = o.adopt
			results, err = s.judge(ctx, b, o)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil && !isRefusal(err) {
			return nil, err
		}
		b.verdicts = append(b.verdicts, verdictOn(message, caller, results, err))
	}
	return b, nil
}

// judge adds documents to the batch, unless they are refused.
func (s *Server) judge(ctx context.Context, b *batch, o *offer) (results []api.Applied, err error) {
	p, err := s.propose(b, o)
	if err != nil {
		return nil, err
	}
	unread := slices.DeleteFunc(s.vmidsToRead(p), func(vmid int) bool { return b.read[vmid] })
	if !b.listed || (len(unread) > 0 && len(b.read) < fewGuests) {
		_ = s.lookAfresh(ctx, unread) // As for a request, the last picture has to do while Proxmox is away.
		b.listed = true
		for _, vmid := range unread {
			b.read[vmid] = true
		}
	}
	if err := s.dryRun(ctx, p, func(spec.Ref, plan.Plan) {}); err != nil {
		return nil, err
	}
	maps.Copy(b.entries, p.changed)
	for _, document := range o.documents {
		b.offered[document.Ref] = p.documents[document.Ref]
	}
	return s.resultsOf(p, nil), nil
}

// acceptBatch stores the last version of each document, and then the verdicts.
func (s *Server) acceptBatch(ctx context.Context, b *batch) error {
	if len(b.offered) > 0 {
		documents := slices.SortedFunc(maps.Values(b.offered), func(a, b *spec.Document) int { return state.CompareRefs(a.Ref, b.Ref) })
		o := &offer{documents: documents, adopt: b.adopt, generations: map[spec.Ref]int64{}}
		for ref, e := range b.entries {
			o.generations[ref] = e.Generation
		}
		if _, err := s.accept(ctx, o); err != nil {
			return err
		}
	}
	// Other events, and whoever reads the trail, wait behind no more than one chunk.
	const chunk = 500
	for verdicts := range slices.Chunk(b.verdicts, chunk) {
		for _, verdict := range verdicts {
			s.recordVerdict(verdict)
		}
		s.flushVerdicts(ctx)
	}
	return nil
}

// flushVerdicts comes before their messages are acknowledged, so that a crash loses none.
func (s *Server) flushVerdicts(ctx context.Context) {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = s.store.History().Flush(ctx) // An event that is not stored goes to the log.
}
