// Package api has the subjects and messages of pve-orchestrator's NATS API. It imports
// only the standard library. Package client sends them, and docs/nats.md describes them
// for any language.
//
// A later release may add fields, verbs, reasons and types of event, and removes none.
package api
