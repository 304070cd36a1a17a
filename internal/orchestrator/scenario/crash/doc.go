// Package crash takes every operation and harms it at each request to Proxmox
// in turn. Whatever the harm, the cluster must end as it does without one.
//
// "go test" runs a seeded sample of the cases, and "make sweep" all of them.
package crash
