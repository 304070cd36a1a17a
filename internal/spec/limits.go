package spec

// Version is the version of the documents that this release reads and writes.
const Version = 1

// Limits on what Parse reads. Past one, it stops with a problem that names it.
const (
	// MaxInputBytes bounds all sources together, with the files that they name.
	MaxInputBytes = 32 << 20
	// MaxDocuments bounds the documents of all sources together.
	MaxDocuments = 20_000
	// MaxDocumentBytes bounds one document, both as written and as stored.
	MaxDocumentBytes = 768 << 10
	// MaxSnippetBytes bounds one part of cicustom.
	MaxSnippetBytes = 256 << 10
	// MaxValues bounds the values of one document, with its aliases expanded.
	MaxValues = 10_000
	// MaxDepth bounds the nesting of maps and lists.
	MaxDepth = 16
	// MaxExtra bounds the options under a document's extra.
	MaxExtra = 64
	// MaxPersist bounds the paths under a VM's persist.
	MaxPersist = 64
	// MaxReplicas bounds the replicas of one document. Those of all sources count against MaxDocuments.
	MaxReplicas = 5000
	// MaxProfileDepth bounds a chain of Profiles.
	MaxProfileDepth = 8
	// MaxProblems is how many mistakes are listed before reading stops.
	MaxProblems = 1000

	// These bound the expansion of aliases over all documents together.
	maxInputValues   = 200 * MaxDocuments
	maxExpandedBytes = 4 * MaxInputBytes
)

// The vmids that Proxmox takes.
const (
	MinVMID = 100
	MaxVMID = 999_999_999
)
