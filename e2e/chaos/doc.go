// Package chaos runs the built daemons on a simulated fleet while processes are
// killed, NATS restarts, the API fails and a person works in Proxmox. It checks
// the promises of docs/architecture.md during the run and after it.
//
// It runs only when it is given a duration, as by "make chaos". The seed decides
// what happens in which order, though not how that falls among the daemons' steps.
package chaos
