package pve

import (
	"errors"
	"strings"
)

// Kind sorts failures by what the caller can do about them.
type Kind string

// The kinds of failure.
const (
	// NotFound is about the subject of the call alone. A guest may be gone or on
	// another node. A missing storage, volume or bridge that a call on a guest
	// refers to is Invalid, so it never reads as a deleted guest.
	NotFound       Kind = "not_found"
	Exists         Kind = "exists"
	StaleDigest    Kind = "stale_digest"
	Locked         Kind = "locked" // by the lock option, as during a backup
	Busy           Kind = "busy"   // a lock stayed taken, or other calls kept getting in the way
	NoQuorum       Kind = "no_quorum"
	Unreachable    Kind = "unreachable"
	Untrusted      Kind = "untrusted" // the API's certificate
	Unauthorized   Kind = "unauthorized"
	Forbidden      Kind = "forbidden"
	RootOnly       Kind = "root_only"
	Protected      Kind = "protected"
	Invalid        Kind = "invalid"
	Hotplug        Kind = "hotplug" // the change stays pending
	NoSpace        Kind = "no_space"
	Timeout        Kind = "timeout" // the guest did not shut down
	AlreadyRunning Kind = "already_running"
	NotRunning     Kind = "not_running"
	Exited         Kind = "exited" // a container ended before its start had returned
	AgentDown      Kind = "agent_down"
	AgentRefused   Kind = "agent_refused" // the guest agent answered with an error
	Other          Kind = "other"
)

var nextMoves = map[Kind]string{
	StaleDigest:  "read the config again",
	Locked:       "wait for the task that holds the lock or, if none runs, clear it with `qm unlock` or `pct unlock`",
	Busy:         "another task holds the lock, so try again when it ends",
	NoQuorum:     "the cluster is read-only until enough nodes are back, see `pvecm status`",
	Unreachable:  "check that the node is up and that pveproxy runs on it",
	Untrusted:    "on a node, run `pve-orchestrator init` again, which follows a new certificate; elsewhere, give init a --pve-url that the certificate names, and as --pve-ca-file its CA: " + ClusterCAFile + " for Proxmox's own, or '' for a public one",
	Unauthorized: "check that the API token exists, has this secret and has not expired",
	Forbidden:    "grant the privilege to the API token, and to its user",
	RootOnly:     "no API token may do this, so do it as root on the node",
	Protected:    "turn the guest's protection off first",
	Hotplug:      "the change stays pending until the guest restarts",
	NoSpace:      "free some space on the storage, or choose another",
	Timeout:      "check that the guest obeys a shutdown request, or allow it more time",
	Exited:       "its program ended at once; on the node, `lxc-start -F VMID` shows what a stopped container's program prints",
	AgentDown:    "check that the agent option is on and that qemu-guest-agent runs in the guest",
}

// Error is a failed call. It holds no token and no password.
type Error struct {
	Kind Kind
	// Op says what was tried, such as "start VM 100 on pve1".
	Op string
	// Message is the cause, in Proxmox's words where it gave any.
	Message string
	// Status is the HTTP status: 0 if there was no answer, or a task failed.
	Status int
	// Params has the complaint about each refused parameter.
	Params map[string]string
	// MayHaveActed is false only if the call surely changed nothing.
	MayHaveActed bool

	// Node, Task and Log are set once a task was started. Log has the last
	// lines of a task that failed.
	Node string
	Task UPID
	Log  []string
	// Killed is true for a task that had no chance to clean up.
	Killed bool

	cause error
	// unsent means that the request never left this host.
	unsent bool
}

func (e *Error) Error() string {
	var b strings.Builder
	b.WriteString(e.Op + ": " + e.Message)
	if move, ok := nextMoves[e.Kind]; ok {
		b.WriteString("; " + move)
	} else if e.Task != "" {
		b.WriteString("; see `pvenode task log '" + string(e.Task) + "'` on " + e.Node)
	}
	return b.String()
}

// Unwrap returns the network's or the context's error, if that was the cause.
func (e *Error) Unwrap() error { return e.cause }

// KindOf returns the kind of err: none for nil, and Other for an error that is
// not this package's.
func KindOf(err error) Kind {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Other
}

// MayHaveActed reports whether the call that failed with err may have changed
// something all the same. In doubt it says yes.
func MayHaveActed(err error) bool {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.MayHaveActed
	}
	return err != nil
}

// says reports whether Proxmox refused a call with these words.
func says(err error, words string) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && strings.Contains(e.Message, words)
}

// afterWrite marks err as having acted if an earlier request of the call did.
func afterWrite(err error, wrote bool) error {
	if e, ok := errors.AsType[*Error](err); ok && wrote {
		e.MayHaveActed = true
	}
	return err
}
