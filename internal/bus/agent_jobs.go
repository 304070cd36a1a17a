package bus

import (
	"fmt"
	"io"

	"pve-operator/api"
	"pve-operator/internal/image"
)

// AgentJob is long work for an agent; exactly one of its pointers is set.
//
// The answer comes at once. Asking again with the same ID reports on that job,
// even after it ended, and starts it if the agent has never heard of it. A new
// ID is a new attempt: it resumes a partial file, and ends at once if the
// result is already there.
type AgentJob struct {
	ID       string       `json:"id"`
	Prepare  *PrepareJob  `json:"prepare,omitempty"`
	Copy     *CopyJob     `json:"copy,omitempty"`
	Download *DownloadJob `json:"download,omitempty"`
	Pull     *PullJob     `json:"pull,omitempty"`
	Fit      *FitJob      `json:"fit,omitempty"`
}

// PrepareJob makes a file that is ReadyFor a use from a file that the agent
// has announced: unpacked, taken out of its OVA, or linked under a fit name.
type PrepareJob struct {
	Digest  image.Digest `json:"digest"`
	Use     image.Use    `json:"use"`
	Storage string       `json:"storage,omitempty"` // empty: the source's if it takes Use, else the first that does
	// Compress asks for a template that is not a plain tar, which Proxmox VE 8 does not take.
	Compress bool `json:"compress,omitempty"`
}

// CopyJob fetches a file, byte for byte, from the agent that gave the grant.
type CopyJob struct {
	From api.TransferGrant `json:"from"`
	To   FileTarget        `json:"to"`
}

// DownloadJob fetches a URL, unless the server says that it has not changed
// since the file that the agent already has. An empty To.Name is the last part
// of the URL's path.
type DownloadJob struct {
	URL         string `json:"url"`
	Checksum    string `json:"checksum,omitempty"` // sha256:HEX or sha512:HEX
	ChecksumURL string `json:"checksumURL,omitempty"`
	// Keys, if given, must have signed that list: inline, or by the file at SignatureURL.
	Keys         string     `json:"keys,omitempty"`
	SignatureURL string     `json:"signatureURL,omitempty"`
	To           FileTarget `json:"to"`
}

// PullJob fetches an image from a registry, for the node's platform, unless the agent
// already has what the reference means. The result is an OCI archive at To or, for a
// containerdisk, its disk, with the ending and the folder that fit that.
type PullJob struct {
	Reference string     `json:"reference"`
	Login     Login      `json:"login,omitempty"`
	To        FileTarget `json:"to"`
}

// Login is USER:PASSWORD.
type Login string

// Format keeps the text out of every verb of fmt.
func (Login) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "(hidden)") }

// CancelAgentJobRequest stops a job, if it still runs.
type CancelAgentJobRequest struct {
	ID string `json:"id"`
}

// AgentJobState is how far a job has come.
type AgentJobState string

// The states of a job.
const (
	AgentJobRunning AgentJobState = "running"
	AgentJobDone    AgentJobState = "done"
	AgentJobFailed  AgentJobState = "failed"
)

// AgentJobStatus reports on a job.
type AgentJobStatus struct {
	ID    string        `json:"id"`
	Kind  MadeBy        `json:"kind"`
	State AgentJobState `json:"state"`
	Bytes int64         `json:"bytes,omitempty"` // of the source, dealt with so far
	Total int64         `json:"total,omitempty"` // zero when unknown
	File  *ImageFile    `json:"file,omitempty"`  // when done
	Error *AgentError   `json:"error,omitempty"` // when failed
}
