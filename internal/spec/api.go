package spec

import "pve-operator/api"

// The types that documents share with the messages about them.
type (
	// Kind is a document's kind.
	Kind = api.Kind
	// Ref identifies a document.
	Ref = api.Ref
	// Source is the text of one file of documents.
	Source = api.Source
	// Problem is one mistake in a document.
	Problem = api.Problem
	// Problems is every mistake found.
	Problems = api.Problems
)

// The kinds of document.
const (
	KindImage     = api.KindImage
	KindDisk      = api.KindDisk
	KindVM        = api.KindVM
	KindContainer = api.KindContainer
	KindProfile   = api.KindProfile
	KindNotifier  = api.KindNotifier
)
