package pvesim

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// apiError is a failure with a status of its own. Any other error is a 500.
type apiError struct {
	status  int
	message string
	fields  map[string]string
	// bare marks an error of the HTTP layer, which has body in place of JSON.
	bare bool
	body string
}

// Error gives the form in which a task reports the failure.
func (e *apiError) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d %s", e.status, e.message)
	for _, name := range slices.Sorted(maps.Keys(e.fields)) {
		fmt.Fprintf(&text, "\n%s: %s", name, e.fields[name])
	}
	return text.String()
}

// fail returns an error in Proxmox's words, which follow no Go convention.
func fail(format string, args ...any) error { return fmt.Errorf(format, args...) }

var errInterrupted = errors.New("received interrupt")

func badParam(name, format string, args ...any) error {
	return badParams(map[string]string{name: fmt.Sprintf(format, args...)})
}

func badParams(fields map[string]string) error {
	return &apiError{status: http.StatusBadRequest, message: "Parameter verification failed.", fields: fields}
}

// forbidden is a 403. The detail, if any, names the path and the privileges.
func forbidden(detail string) error {
	message := "Permission check failed"
	if detail != "" {
		message += " (" + detail + ")"
	}
	return &apiError{status: http.StatusForbidden, message: message}
}

// httpError is a refusal by the HTTP layer, such as a 401 or a 595.
func httpError(status int, reason, body string) error {
	return &apiError{status: status, message: reason, bare: true, body: body}
}
