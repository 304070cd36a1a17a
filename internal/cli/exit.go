package cli

import (
	"errors"
	"fmt"
	"strings"

	"pve-operator/api"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

// exitCode is an error that ends pvectl with no message.
type exitCode int

const (
	exitFailure     exitCode = 1
	exitChanges     exitCode = 2
	exitInterrupted exitCode = 130
)

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// report prints what went wrong, and returns the exit code.
func (a *App) report(err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	message := err.Error()
	problems, _ := errors.AsType[spec.Problems](err)
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		problems = refusal.Problems
	}
	for _, problem := range problems {
		a.Err.Linef("%s", problem)
	}
	if len(problems) > 0 {
		message = display.Count(len(problems), "problem") + "; nothing was changed"
	}
	prefix := "pvectl: "
	for line := range strings.SplitSeq(strings.TrimSpace(message), "\n") {
		a.Err.Line(display.Red.In(prefix), display.Plain.In(strings.TrimPrefix(line, "\t")))
		prefix = "  "
	}
	return int(exitFailure)
}
