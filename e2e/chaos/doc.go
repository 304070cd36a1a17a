// Package chaos runs the built daemons on a simulated fleet while processes are
// killed, NATS restarts, the API fails and a person works in Proxmox. It checks
// the promises of docs/architecture.md during the run and after it.
//
// Twice a second each Ready guest is compared with the simulator, and each apply's
// plan must show every field that changed. Where status asks for a retry, or for root
// to clear what a lost quorum left, the test does that and says so. A second site
// scales two fleets and drains their nodes under the same faults.
//
// It runs only when it is given a duration, as by "make chaos". The seed decides
// what happens in which order, though not how that falls among the daemons' steps.
package chaos
