// Package upgrade tests that today's programs take over from those of each
// release. It builds a release from this repository's history, runs it against
// the simulator, and replaces it: at rest, and at every write of each operation.
package upgrade
