// Package jscode names the error codes of JetStream that nats.go does not.
package jscode

import (
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// The codes.
const (
	AccountLimit    jetstream.ErrorCode = 10002
	NoPeers         jetstream.ErrorCode = 10005
	ClusterDown     jetstream.ErrorCode = 10008
	NotLeader       jetstream.ErrorCode = 10009
	ServerLimit     jetstream.ErrorCode = 10023
	StorageLimit    jetstream.ErrorCode = 10047
	SubjectsOverlap jetstream.ErrorCode = 10065
	WrongSequence   jetstream.ErrorCode = 10071
	NotClustered    jetstream.ErrorCode = 10074
	StoreFailed     jetstream.ErrorCode = 10077
	StreamOffline   jetstream.ErrorCode = 10118
	WriteInFlight   jetstream.ErrorCode = 10164
	TooManyRequests jetstream.ErrorCode = 10167
)

// Of returns the code with which JetStream refused, or zero for another error.
func Of(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}
