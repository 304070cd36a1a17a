// Command bench measures the built daemons on the simulator, and prints each
// figure beside its target. Its arguments name the rows to run; the default is all
// but guest, which needs root, QEMU and half an hour.
//
// The measuring is done by ordinary Go benchmarks: here, in internal/agent and in e2e/guests.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	var output bytes.Buffer
	for _, suite := range []suite{agentSpeed, agentCost, daemons, realGuests} {
		err = errors.Join(err, suite.run(chosen, io.MultiWriter(&output, os.Stdout)))
	}
	fmt.Println()
	if missed := report(os.Stdout, chosen, parse(output.String())); missed > 0 {
		err = errors.Join(err, fmt.Errorf("figures that miss their target: %d", missed))
	}
	return err
}

func choose(names []string) ([]row, error) {
	if len(names) == 0 {
		return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.onlyByName }), nil
	}
	var all []string
	for _, r := range rows {
		all = append(all, r.name)
	}
	var chosen []row
	for _, name := range names {
		i := slices.Index(all, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; choose from: %s", name, strings.Join(all, " "))
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

// suite is one run of go test.
type suite struct{ pkg, flags string }

var (
	agentSpeed = suite{"pve-operator/internal/agent", "-benchtime=3x -timeout=1h"}
	agentCost  = suite{"pve-operator/internal/agent", "-benchtime=1x -timeout=1h"}
	daemons    = suite{"pve-operator/e2e/bench", "-benchtime=1x -timeout=1h"}
	// Without -v, go test would cut each round's log short, and hold it back until the end.
	realGuests = suite{"pve-operator/e2e/guests", "-benchtime=1x -timeout=3h -v -boot"}
)

func (s suite) run(chosen []row, output io.Writer) error {
	var patterns []string
	for _, r := range chosen {
		for _, b := range r.benchmarks() {
			pattern := "^Benchmark" + strings.ReplaceAll(b.name, "/", "$/^") + "$"
			if b.suite == s && !slices.Contains(patterns, pattern) {
				patterns = append(patterns, pattern)
			}
		}
	}
	if len(patterns) == 0 {
		return nil
	}
	args := append([]string{"test", s.pkg, "-run=^$", "-bench=" + strings.Join(patterns, "|")}, strings.Fields(s.flags)...)
	command := exec.Command("go", args...)
	command.Stdout, command.Stderr = output, os.Stderr
	if err := command.Run(); err != nil {
		return fmt.Errorf("run the benchmarks of %s: %w", s.pkg, err)
	}
	return nil
}
