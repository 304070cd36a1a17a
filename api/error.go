package api

import (
	"fmt"
)

// Error is the body of a reply that refuses a request. Its code and message
// are also in the headers that NATS services use for errors.
type Error struct {
	Code     int      `json:"code"`
	Message  string   `json:"error"`
	Problems Problems `json:"problems,omitempty"`
}

// Codes of Error, which mean what they do in HTTP.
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

// Errorf returns an Error.
func Errorf(code int, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }
