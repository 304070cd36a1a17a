package pve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const logTailLines = 20

// UPID is the id of a task.
type UPID string

// Task is what a UPID says about its task.
type Task struct {
	UPID UPID
	Node string
	// Type is Proxmox's name for the work, such as qmstart or vzcreate.
	Type string
	// User is the user or, for a token, USER@REALM!ID.
	User    string
	Started time.Time
	// VMIDs are the guests that the task names: two for a reassignment, the
	// source alone for a clone, and none for a backup of several guests.
	VMIDs []int
	// Succeeded is set by GuestTasks alone, for a task that has ended well.
	Succeeded bool
}

// Concerns reports whether the task names the guest.
func (t Task) Concerns(vmid int) bool { return slices.Contains(t.VMIDs, vmid) }

var (
	upidForm = regexp.MustCompile(`^UPID:([^:\s]+):[[:xdigit:]]{8}:[[:xdigit:]]{8,9}:([[:xdigit:]]{8}):([^:\s]+):([^:\s]*):([^:\s]+):$`)
	// A vmid alone, the owner of a volume, or the two ends of a reassignment.
	guestsInID = regexp.MustCompile(`^(\d+)(?:@.+|-[a-z]+\d*>(\d+)-[a-z]+\d*)?$`)
)

// Parse takes a UPID apart.
func (u UPID) Parse() (Task, error) {
	parts := upidForm.FindStringSubmatch(string(u))
	if parts == nil {
		return Task{}, fmt.Errorf("%q is not the id of a Proxmox task", string(u))
	}
	started, _ := strconv.ParseInt(parts[2], 16, 64) // the pattern admits only what parses
	task := Task{UPID: u, Node: parts[1], Started: time.Unix(started, 0), Type: parts[3], User: parts[5]}
	if ids := guestsInID.FindStringSubmatch(parts[4]); ids != nil {
		for _, id := range ids[1:] {
			if vmid, err := strconv.Atoi(id); err == nil && !task.Concerns(vmid) {
				task.VMIDs = append(task.VMIDs, vmid)
			}
		}
	}
	return task, nil
}

// Result is the outcome of a write that succeeded.
type Result struct {
	// Task is empty if Proxmox did the work without one.
	Task UPID
	// Warnings are the warning lines of a task that ended with some.
	Warnings []string
}

type taskStartedKey struct{}

// WithTaskStarted returns a context under which a write calls started with the
// id of its task, before it waits. A write that is repeated calls it again.
func WithTaskStarted(ctx context.Context, started func(UPID)) context.Context {
	return context.WithValue(ctx, taskStartedKey{}, started)
}

// run makes a write and, if it answers with a task, waits for that.
func (c *Client) run(ctx context.Context, r request) (result Result, err error) {
	err = c.whileBusy(ctx, func() error {
		result = Result{}
		data, err := c.send(ctx, r)
		if err != nil {
			return err
		}
		var upid UPID
		if err := json.Unmarshal(data, &upid); err != nil {
			return r.unreadable(err.Error())
		}
		if upid == "" {
			return nil
		}
		task, err := upid.Parse()
		if err != nil {
			return r.unreadable(err.Error())
		}
		if started, ok := ctx.Value(taskStartedKey{}).(func(UPID)); ok {
			started(upid)
		}
		result, err = c.follow(ctx, r, task)
		return err
	})
	return result, err
}

// Await waits for a task that was started earlier. If ctx ends first, the task
// goes on.
func (c *Client) Await(ctx context.Context, upid UPID) (Result, error) {
	task, err := upid.Parse()
	if err != nil {
		return Result{}, &Error{Kind: Invalid, Op: "wait for a task", Message: err.Error()}
	}
	return c.follow(ctx, request{op: "task " + task.Type + " on " + task.Node, steps: manySteps}, task)
}

func (t Task) request(verb, method, suffix string) request {
	op := verb + " task " + t.Type + " on " + t.Node
	return newRequest(op, method, "/nodes/{node}/tasks/{upid}"+suffix, t.Node, string(t.UPID)).missingIf("no such task")
}

// follow waits for the task that r started, and judges its end.
func (c *Client) follow(ctx context.Context, r request, task Task) (Result, error) {
	result := Result{Task: task.UPID}
	exit, err := c.exitStatus(ctx, task)
	var failed *Error
	switch {
	case err != nil:
		failed = lostTrack(r, err)
	case exit == "OK":
		return result, nil
	case strings.HasPrefix(exit, "WARNINGS: "):
		result.Warnings = c.warnings(ctx, r, task, exit)
		return result, nil
	default:
		failed = c.failure(r, 0, exit)
		lines := c.taskLog(ctx, r, task)
		failed.Log = lines[max(0, len(lines)-logTailLines):]
		// The last line often says only that a command failed, and its output why.
		if failed.Kind == Other && r.classify(0, strings.Join(failed.Log, "\n")) == NoSpace {
			failed.Kind = NoSpace
		}
		switch exit {
		case "unexpected status":
			failed.Message, failed.Killed = "the task was killed, or its node went down", true
		case "migration aborted", "migration problems":
			failed.Message += migrationCause(lines)
		}
	}
	failed.Node, failed.Task = task.Node, task.UPID
	return result, failed
}

var migrationTrouble = regexp.MustCompile(`can't migrate .*|ERROR: .*`)

// migrationCause finds the first complaint in the log, since the task's end names none.
func migrationCause(log []string) string {
	for _, line := range log {
		if cause := migrationTrouble.FindString(line); cause != "" && !strings.HasPrefix(line, "TASK ") {
			return ": " + oneLine(strings.TrimPrefix(cause, "ERROR: "))
		}
	}
	return ""
}

// lostTrack is the error of a write whose task could not be followed to its end.
func lostTrack(r request, err error) *Error {
	lost := &Error{Kind: Other, Op: r.op, Message: err.Error(), MayHaveActed: true, cause: err}
	if e, ok := errors.AsType[*Error](err); ok {
		lost.Message = "lost track of the task, which may still run: " + e.Message
		if e.Kind != NotFound { // that would read as a missing guest
			lost.Kind = e.Kind
		}
	}
	return lost
}

// taskLog returns no lines if it cannot read them: the task's outcome stands.
func (c *Client) taskLog(ctx context.Context, r request, task Task) []string {
	type line struct{ T text }
	lines, _ := fetch[[]line](ctx, c, task.request("read the log of", http.MethodGet, "/log").with(form("limit", "0")))
	return convert(lines, func(l line) string { return c.scrub(r, string(l.T)) })
}

func (c *Client) warnings(ctx context.Context, r request, task Task, exit string) []string {
	var warnings []string
	for _, line := range c.taskLog(ctx, r, task) {
		if _, warning, ok := strings.Cut(line, "WARN: "); ok {
			warnings = append(warnings, warning)
		}
	}
	if warnings == nil {
		return []string{fmt.Sprintf("task %s ended with %s", task.UPID, exit)}
	}
	return warnings
}
