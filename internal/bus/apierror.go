package bus

import (
	"fmt"

	"pve-operator/internal/spec"
)

// APIError is the body of a reply that refuses a request. Its code and message
// are also in the headers that NATS services use for errors.
type APIError struct {
	Code     int           `json:"code"`
	Message  string        `json:"error"`
	Problems spec.Problems `json:"problems,omitempty"`
}

// Codes of APIError, which mean what they do in HTTP.
const (
	CodeInvalid     = 400
	CodeForbidden   = 403
	CodeNotFound    = 404
	CodeRefused     = 409
	CodeStale       = 412
	CodeTooLarge    = 413
	CodeInternal    = 500
	CodeUnavailable = 503
)

// Errorf returns an APIError.
func Errorf(code int, format string, args ...any) *APIError {
	return &APIError{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *APIError) Error() string { return e.Message }
