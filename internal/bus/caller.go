package bus

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/spec"
)

// Caller is the credential behind a message. It is zero where NATS does not tell.
type Caller struct {
	Name string
	// Sets are those that it is limited to. With none it has no limit.
	Sets []string
}

// IsLimited reports whether the caller is limited to sets.
func (c Caller) IsLimited() bool { return len(c.Sets) > 0 }

// Reaches reports whether the caller may change what is in a set, or with "" in none.
func (c Caller) Reaches(set string) bool { return !c.IsLimited() || slices.Contains(c.Sets, set) }

// Owns reports whether the caller may use a secret or a file, whose name tells its set.
func (c Caller) Owns(name string) bool {
	set, _, named := strings.Cut(name, ".")
	return !c.IsLimited() || (named && c.Reaches(set))
}

// Limit words the caller's limit, for a refusal.
func (c Caller) Limit() string {
	return fmt.Sprintf("the credentials %s are limited to the set %s", c.Name, strings.Join(c.Sets, " or "))
}

// AccountOf returns the name of a credential's NATS account. That holds all which its
// rights follow from, since a running server cannot drop an account.
func AccountOf(c api.Credential) string {
	return strings.Join(append([]string{c.Name, string(c.Role)}, c.Sets...), "@")
}

// CallerWith is the reverse of AccountOf.
func CallerWith(account string) Caller {
	parts := strings.Split(account, "@")
	if len(parts) <= 2 {
		return Caller{Name: parts[0]}
	}
	return Caller{Name: parts[0], Sets: parts[2:]}
}

// requestInfoHeader is what NATS adds to a request that crosses accounts.
const requestInfoHeader = "Nats-Request-Info"

// CallerOf returns who sent a request. It is zero for a client in the orchestrator's own account.
func CallerOf(header nats.Header) Caller {
	values := header.Values(requestInfoHeader)
	if len(values) == 0 {
		return Caller{}
	}
	var info struct {
		Account string `json:"acc"`
	}
	// The server's value comes after any that the client wrote. One that cannot be read reaches no set.
	if json.Unmarshal([]byte(values[len(values)-1]), &info) != nil || info.Account == "" {
		return Caller{Name: "unknown", Sets: []string{"(none)"}}
	}
	return CallerWith(info.Account)
}

// LimitedDesired, followed by an account, is where the server moves what limited credentials
// publish on DesiredSubject. A stream keeps no header that a client could not have written.
const LimitedDesired = api.DesiredSubject + ".by."

// PublisherOf returns who published a stored message.
func PublisherOf(subject string) Caller {
	if account, limited := strings.CutPrefix(subject, LimitedDesired); limited {
		return CallerWith(account)
	}
	return Caller{}
}

var setName = regexp.MustCompile(`^` + spec.NamePattern + `$`)

// CheckSetName refuses a name that a set cannot have.
func CheckSetName(name string) error {
	if !setName.MatchString(name) {
		return api.Errorf(api.CodeInvalid, "%.80q cannot name a set; use up to 63 lower-case letters, digits and inner hyphens", name)
	}
	return nil
}
