// Package bus carries the messages of package api over NATS, and has those of the
// agents. It links only the NATS client; the embedded server is in package server.
package bus
