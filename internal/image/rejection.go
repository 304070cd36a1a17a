package image

import "fmt"

// Reason is why a file cannot be used. The set is small and fixed, so a Reason
// can be a metric's label.
type Reason string

// The reasons.
const (
	ReasonEmpty         Reason = "Empty"
	ReasonTruncated     Reason = "Truncated"
	ReasonInconsistent  Reason = "Inconsistent"
	ReasonBackingFile   Reason = "BackingFile"
	ReasonDataFile      Reason = "DataFile"
	ReasonMultiExtent   Reason = "MultiExtent"
	ReasonBrokenArchive Reason = "BrokenArchive"
	ReasonNotAnImage    Reason = "NotAnImage"
	ReasonUnsupported   Reason = "Unsupported"
	ReasonTooLarge      Reason = "TooLarge"
	ReasonChecksum      Reason = "ChecksumMismatch"
	ReasonUnreadable    Reason = "Unreadable"
)

// Reasons lists every Reason.
func Reasons() []Reason {
	return []Reason{
		ReasonEmpty, ReasonTruncated, ReasonInconsistent, ReasonBackingFile, ReasonDataFile, ReasonMultiExtent,
		ReasonBrokenArchive, ReasonNotAnImage, ReasonUnsupported, ReasonTooLarge, ReasonChecksum, ReasonUnreadable,
	}
}

// Rejection is a fault in a file's bytes: reading them again will not help.
type Rejection struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

// Reject returns a Rejection with a formatted message.
func Reject(reason Reason, format string, args ...any) *Rejection {
	return &Rejection{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (r *Rejection) Error() string { return r.Message }
