// Package crash takes every operation and harms it at each request to Proxmox
// in turn. Whatever the harm, the cluster must end as it does without one.
//
// "go test" harms all the writes of an operation in one run, and runs a seeded
// sample of the cases with one harm each. "make sweep" runs all of those.
package crash
