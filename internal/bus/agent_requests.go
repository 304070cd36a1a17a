package bus

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/image"
)

// AgentCall is a request that every agent answers, with the types of its
// question and answer. Each can be repeated without harm.
type AgentCall[Request, Result any] string

// The requests, under pve.agent.NODE.
const (
	// AgentInventory rescans, and publishes the inventory as events.
	AgentInventory   AgentCall[struct{}, struct{}]                    = "inventory"
	AgentAssign      AgentCall[AssignRequest, struct{}]               = "assign"
	AgentConfirm     AgentCall[StampedVolume, Confirmation]           = "confirm"
	AgentSnippet     AgentCall[SnippetRequest, SnippetResult]         = "snippet"
	AgentFindSnippet AgentCall[FindSnippetRequest, FindSnippetResult] = "find-snippet"
	AgentGrant       AgentCall[GrantRequest, api.TransferGrant]       = "grant"
	AgentRunJob      AgentCall[AgentJob, AgentJobStatus]              = "job.run"
	AgentCancelJob   AgentCall[CancelAgentJobRequest, struct{}]       = "job.cancel"
	// AgentCheckSignature judges the signed lists that lie beside a file.
	AgentCheckSignature AgentCall[SignatureRequest, SignatureVerdict] = "check-signature"
	// AgentPrune deletes a file that an agent made, if it still has the stamp
	// and no guest's config names it. A file that is already gone is success.
	AgentPrune AgentCall[StampedVolume, struct{}] = "prune"
	// AgentDeleteFiles deletes announced files, whoever made them, unless one has changed or a
	// guest's config names it. A file that is already gone is success.
	AgentDeleteFiles AgentCall[DeleteFilesRequest, struct{}] = "delete-files"
	// AgentPruneSnippets deletes the snippets that are as they were written, and that no guest's config names.
	AgentPruneSnippets AgentCall[PruneSnippetsRequest, PruneSnippetsResult] = "prune-snippets"
)

// Subject returns the subject on which node answers the call.
func (c AgentCall[Request, Result]) Subject(node string) string {
	return agentRequestPrefix + node + "." + string(c)
}

// Ask puts the request to node's agent. A refusal is an *AgentError.
func (c AgentCall[Request, Result]) Ask(ctx context.Context, conn *nats.Conn, node string, request Request) (Result, error) {
	var reply AgentReply[Result]
	body, err := json.Marshal(AgentRequest[Request]{Version: AgentFormat, Request: request})
	if err != nil {
		return reply.Result, err
	}
	msg, err := conn.RequestWithContext(ctx, c.Subject(node), body)
	if err != nil {
		return reply.Result, fmt.Errorf("the agent on %s did not answer %s: %w", node, string(c), err)
	}
	if err := json.Unmarshal(msg.Data, &reply); err != nil {
		return reply.Result, fmt.Errorf("the agent on %s gave a malformed answer to %s: %w", node, string(c), err)
	}
	if reply.Error != nil {
		return reply.Result, fmt.Errorf("agent on %s: %w", node, reply.Error)
	}
	return reply.Result, nil
}

// AgentRequest is the body of a request to an agent.
type AgentRequest[Request any] struct {
	Version int     `json:"version"`
	Request Request `json:"request"`
}

// AgentReply is the body of an agent's answer.
type AgentReply[Result any] struct {
	Version int         `json:"version"`
	Result  Result      `json:"result"`
	Error   *AgentError `json:"error,omitempty"`
}

// AssignRequest names all the shared storages that an agent is to read. An
// agent starts with none, and keeps its assignment until it gets another.
type AssignRequest struct {
	Reads []string `json:"reads"`
}

// StampedVolume names a file as it was when it was announced.
type StampedVolume struct {
	Volume string    `json:"volume"`
	Stamp  FileStamp `json:"stamp"`
}

// Confirmation says whether a file is still exactly as it was. Ask the node
// that announced the stamp.
type Confirmation struct {
	Unchanged bool   `json:"unchanged"`
	Reason    string `json:"reason,omitempty"`
}

// DeleteFilesRequest names the files to delete or, with CheckOnly, asks whether that would be refused.
type DeleteFilesRequest struct {
	Files     []StampedVolume `json:"files"`
	CheckOnly bool            `json:"checkOnly,omitempty"`
}

// SignatureRequest names an announced file, and OpenPGP public keys in armour.
type SignatureRequest struct {
	Volume string       `json:"volume"`
	Digest image.Digest `json:"digest"`
	Keys   string       `json:"keys"`
}

// SignatureVerdict has a Signer, or a List with its Fault, or nothing if no signed list has the file.
type SignatureVerdict struct {
	Signer *image.Signer         `json:"signer,omitempty"`
	List   string                `json:"list,omitempty"`
	Fault  *image.SignatureFault `json:"fault,omitempty"`
}

// MaxSnippetSize bounds a snippet, so that it fits one NATS message.
const MaxSnippetSize = 512 << 10

// SnippetRequest asks for a file in a snippets folder. An existing file with
// other content is a conflict, so the name should come from the content.
type SnippetRequest struct {
	Storage string `json:"storage,omitempty"` // empty: the first that takes snippets, shared ones first
	Name    string `json:"name"`
	Content []byte `json:"content"`
}

// SnippetResult names a snippet that is in place.
type SnippetResult struct {
	Volume string `json:"volume"`
}

// FindSnippetRequest asks whether a snippet is there, whoever wrote it.
type FindSnippetRequest struct {
	Storage string `json:"storage"`
	Name    string `json:"name"`
}

// FindSnippetResult has Missing set only where it is certain that the snippet is not there.
type FindSnippetResult struct {
	Missing bool `json:"missing"`
}

// PruneSnippetsRequest names snippets of one storage, each with the digest of what was written.
type PruneSnippetsRequest struct {
	Storage  string                  `json:"storage"`
	Snippets map[string]image.Digest `json:"snippets"`
}

// PruneSnippetsResult names the snippets that are gone, or that someone has edited and so are kept for good.
type PruneSnippetsResult struct {
	Done []string `json:"done,omitempty"`
}

// FileTarget is where an agent is to put a file. If other bytes have the name,
// the file gets a tag in its own, and ImageFile.Name stays as asked.
type FileTarget struct {
	Storage string    `json:"storage,omitempty"` // empty: the first that takes Content, local ones first
	Content image.Use `json:"content"`
	Name    string    `json:"name"`
}

// GrantRequest asks for a grant to fetch the announced image with this digest or, with
// Push, to deliver it.
type GrantRequest struct {
	Digest image.Digest `json:"digest"`
	Push   *FileTarget  `json:"push,omitempty"`
	Size   int64        `json:"size,omitempty"` // with Push
}
