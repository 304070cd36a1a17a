// Package bus is the protocol that the programs speak over NATS: subjects,
// messages, and how to connect. It links only the NATS client; the embedded
// server is in the sub-package server.
package bus
