package pve

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	hidden = "<hidden>"
	// maxMessage cuts short the error page of a proxy.
	maxMessage = 2000
	// statusNoConnection is what a node answers if it cannot connect to the node
	// that the call is for. The codes above it mean that the connection broke.
	statusNoConnection = 595
)

// Proxmox reports nearly every failure as a 500 or as a task's last line, so
// the text decides. The first match wins.
var kindsByText = []struct {
	kind Kind
	text *regexp.Regexp
}{
	{AgentRefused, regexp.MustCompile(`^Agent error: `)}, // first, since the rest of the text comes from the guest
	{Hotplug, regexp.MustCompile(`hotplug problem|unable to hotplug|unable to apply pending change`)},
	{StaleDigest, regexp.MustCompile(`checksum mismatch \(file change|detected modified configuration`)},
	{Locked, regexp.MustCompile(`(VM|CT) is locked \(`)},
	{NoQuorum, regexp.MustCompile(`no quorum|'/etc/pve/[^']*'.* Permission denied`)},
	{Busy, regexp.MustCompile(`can't lock file '[^']*' - got timeout|got lock request timeout`)},
	{RootOnly, regexp.MustCompile(`(?i)only root |only allowed for root@pam`)},
	{Invalid, regexp.MustCompile(`Permission check failed \(pool '[^']*' does not exist`)},
	{Forbidden, regexp.MustCompile(`Permission check failed`)},
	{Protected, regexp.MustCompile(`protection mode enabled`)},
	{NoSpace, regexp.MustCompile(`(?i)no space left|out of space|insufficient free space|not enough (free )?space|quota exceeded|free space in thin pool`)},
	{AgentDown, regexp.MustCompile(`guest agent is not running|No QEMU guest agent configured|command 'guest-[a-z-]+' failed - `)},
	{Timeout, regexp.MustCompile(`quit/powerdown failed|container did not stop|command 'lxc-stop [^']*--nokill[^']*' failed`)},
	{AlreadyRunning, regexp.MustCompile(`(VM|CT) \d+ already running|is running - destroy failed|container is running`)},
	{NotRunning, regexp.MustCompile(`(VM|CT) \d+ (is )?not running`)},
	{Exited, regexp.MustCompile(`unable to get PID for CT`)},
	{Exists, regexp.MustCompile(`already exists|already defined|is already in use for|already a pool member|rbd create .*File exists`)},
	{Unreachable, regexp.MustCompile(`hostname lookup '[^']*' failed`)},
	{Invalid, regexp.MustCompile(`does not exist|Parameter verification failed|shrinking disks|unable to shrink|unable to parse`)},
}

// refusals are checks that Proxmox makes before it changes anything.
var refusals = []Kind{NotFound, StaleDigest, Locked, Unauthorized, AlreadyRunning, NotRunning}

func (r request) classify(status int, text string) Kind {
	switch {
	case status == http.StatusUnauthorized:
		return Unauthorized
	case status >= statusNoConnection, status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout:
		return Unreachable
	case status != http.StatusForbidden && slices.ContainsFunc(r.missing, func(s string) bool { return strings.Contains(text, s) }):
		return NotFound
	case r.lostRace(text):
		return Busy
	}
	for _, rule := range kindsByText {
		if rule.text.MatchString(text) {
			return rule.kind
		}
	}
	switch status {
	case http.StatusForbidden:
		return Forbidden
	case http.StatusBadRequest, http.StatusNotImplemented:
		return Invalid
	}
	return Other
}

// lostRace reports a call that failed only because another ran beside it:
//   - An API worker forgets the caller if it serves a request while it waits for this one's body.
//   - A VM's status reads every VM's config, and fails if any of them has just been destroyed.
//   - A task is killed before it begins if another ends while it is being forked.
func (r request) lostRace(text string) bool {
	return strings.TrimSpace(text) == "user name not set" ||
		strings.HasSuffix(r.endpoint, "/status/current") && strings.HasPrefix(text, "unable to find configuration file for VM ") ||
		strings.HasPrefix(text, "got no worker upid") && !r.makesGuest()
}

// makesGuest reports a call that may write a locked config before its task begins.
func (r request) makesGuest() bool {
	return slices.Contains([]string{"qemu", "lxc", "clone"}, path.Base(r.endpoint))
}

// mayHaveActed judges a failure by its status, which is 0 for a task.
func (r request) mayHaveActed(status int, kind Kind, text string) bool {
	switch {
	case r.isRead(), status == statusNoConnection, status == http.StatusNotImplemented, status != 0 && r.lostRace(text):
		return false
	case status == 0 && r.steps == manySteps:
		return true
	case kind == Busy:
		return r.steps != oneStep && !r.namesOwnLock(text)
	case slices.Contains(refusals, kind):
		return false
	case kind == Hotplug, r.steps == keyByKey && !isSchemaComplaint(text):
		return true
	case status == http.StatusBadRequest, status == http.StatusForbidden:
		return false
	}
	return status == 0 || !slices.Contains([]Kind{Exists, Protected, RootOnly}, kind)
}

var schemaComplaint = regexp.MustCompile(`invalid format|type check|not defined in schema|property is missing|value (must|may|does not|'.*' does not)`)

// isSchemaComplaint reports whether the request failed its schema check, which comes
// before any change. A config write makes its later checks with earlier keys already
// pending.
func isSchemaComplaint(text string) bool { return schemaComplaint.MatchString(text) }

// namesOwnLock reports whether the busy lock is that of the call's own guests,
// which Proxmox takes first. A storage's lock is taken midway.
func (r request) namesOwnLock(text string) bool {
	return slices.ContainsFunc(r.guests, func(vmid int) bool {
		return strings.Contains(text, fmt.Sprintf("/lock-%d.conf'", vmid)) ||
			strings.Contains(text, fmt.Sprintf("/pve-config-%d.lock'", vmid))
	})
}

// failure builds the error for a refusal or, with status 0, a failed task.
func (c *Client) failure(r request, status int, text string) *Error {
	kind := r.classify(status, text)
	message := oneLine(c.scrub(r, text))
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + "…"
	}
	return &Error{Kind: kind, Op: r.op, Message: message, Status: status, MayHaveActed: r.mayHaveActed(status, kind, text)}
}

// CommandFailure returns the error for what a failed pct or qm has printed.
func CommandFailure(op, output string) *Error {
	message := oneLine(output)
	message = strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")
	return &Error{Kind: request{}.classify(0, output), Op: op, Message: message, MayHaveActed: true}
}

// refusal reads an answer other than 200. The cause is in the JSON body, else
// in the reason phrase, else in a plain body.
func (c *Client) refusal(r request, resp *http.Response, body []byte) *Error {
	var answer struct {
		Message string          `json:"message"`
		Errors  map[string]text `json:"errors"`
	}
	plain := ""
	if json.Unmarshal(body, &answer) != nil {
		plain = strings.TrimSpace(string(body))
	}
	reason := strings.TrimSpace(strings.TrimPrefix(resp.Status, strconv.Itoa(resp.StatusCode)))
	if reason == http.StatusText(resp.StatusCode) && plain != "" && !strings.HasPrefix(plain, "<") {
		reason = plain
	}
	message := cmp.Or(answer.Message, reason, plain, "HTTP status "+strconv.Itoa(resp.StatusCode))

	var params map[string]string
	if len(answer.Errors) > 0 {
		params = map[string]string{}
		var complaints []string
		for _, name := range slices.Sorted(maps.Keys(answer.Errors)) {
			params[name] = oneLine(c.scrub(r, string(answer.Errors[name])))
			complaints = append(complaints, name+": "+strings.TrimSpace(string(answer.Errors[name])))
		}
		message = strings.Join(complaints, "; ")
	}
	e := c.failure(r, resp.StatusCode, message)
	e.Params = params
	return e
}

// scrub removes the secrets of a request from what Proxmox says about it.
func (c *Client) scrub(r request, s string) string {
	_, tokenSecret := c.token.split()
	for _, secret := range []string{tokenSecret, r.params.Get("password"), r.params.Get("cipassword")} {
		if secret != "" {
			s = strings.ReplaceAll(s, secret, hidden)
		}
	}
	return s
}

func oneLine(s string) string {
	return strings.TrimSuffix(strings.Join(strings.Fields(s), " "), ".")
}
