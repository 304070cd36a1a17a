package bus

import (
	"errors"
	"fmt"

	"pve-operator/internal/image"
)

// AgentErrorCode sorts an agent's refusals by what the caller can do next.
type AgentErrorCode string

// The codes.
const (
	AgentInvalid     AgentErrorCode = "invalid"     // the request itself is wrong
	AgentNotFound    AgentErrorCode = "notFound"    // no such storage, content type or image here
	AgentUnavailable AgentErrorCode = "unavailable" // a mount, a peer or a server failed; ask again later
	AgentNoSpace     AgentErrorCode = "noSpace"
	AgentConflict    AgentErrorCode = "conflict" // the file changed, is in use, or is not an agent's
	AgentBadImage    AgentErrorCode = "badImage" // the bytes are unusable, or do not match their checksum
	AgentCanceled    AgentErrorCode = "canceled"
	AgentDenied      AgentErrorCode = "denied"  // a registry wants another login
	AgentLimited     AgentErrorCode = "limited" // a registry wants to be left alone for a while
	AgentStalled     AgentErrorCode = "stalled" // a registry has stopped sending
)

// AgentError is an agent's refusal of a request, or the failure of a job.
type AgentError struct {
	Code    AgentErrorCode `json:"code"`
	Message string         `json:"message"`
	// Next is the next move, where Message does not end in it.
	Next              string `json:"next,omitempty"`
	RetryAfterSeconds int64  `json:"retryAfterSeconds,omitempty"`
}

func (e *AgentError) Error() string { return e.Message }

// Errorf returns an *AgentError with this code.
func (c AgentErrorCode) Errorf(format string, args ...any) error {
	return &AgentError{Code: c, Message: fmt.Sprintf(format, args...)}
}

// Advise is Errorf with a next move.
func (c AgentErrorCode) Advise(next, format string, args ...any) error {
	return &AgentError{Code: c, Message: fmt.Sprintf(format, args...), Next: next}
}

// AsAgentError returns err as the wire carries it, or nil. An error without a code counts
// as transient.
func AsAgentError(err error) *AgentError {
	if err == nil {
		return nil
	}
	result := AgentError{Code: AgentUnavailable}
	if coded, ok := errors.AsType[*AgentError](err); ok {
		result = *coded
	} else if _, rejected := errors.AsType[*image.Rejection](err); rejected {
		result.Code = AgentBadImage
	}
	result.Message = err.Error()
	return &result
}
