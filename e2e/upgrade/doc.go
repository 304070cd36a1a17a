// Package upgrade tests that today's programs take over from those of each
// release. It builds a release from this repository's history, runs it against
// the simulator, and replaces it: at rest, and at every write of each operation.
//
// At rest, the upgrade must write nothing to Proxmox and change no status. Midway,
// today's programs must end the operation as the release would have, with no second
// import. "go test" cuts only a VM's replace, and a shallow clone skips these tests.
package upgrade
