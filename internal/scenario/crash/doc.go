// Package crash takes every operation and harms it at each request to Proxmox
// in turn. Whatever the harm, the cluster must end as it does without one.
//
// Every data volume has a marker, which must end in exactly one volume. After a
// refused write or a killed task, the test does what status asks. The operation may
// then run twice, or end with a lock that only root can lift or with remains that
// status reported. The harness fails if no operation takes a step at some stage of
// the planner, unless stages_test.go says why none can.
//
// "go test" harms all the writes of an operation in one run, and runs a seeded
// sample of the cases with one harm each. "make sweep" runs all of those.
package crash
