// Command bench measures the built daemons on the simulator, and prints each
// figure beside its target. Its arguments name the rows to run; the default is all.
//
// The measuring is done by ordinary Go benchmarks, here and in internal/agent.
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
	for _, suite := range []suite{agentSpeed, agentCost, daemons} {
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
		return rows, nil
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
type suite struct{ pkg, times string }

var (
	agentSpeed = suite{"pve-operator/internal/agent", "3x"}
	agentCost  = suite{"pve-operator/internal/agent", "1x"}
	daemons    = suite{"pve-operator/e2e/bench", "1x"}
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
	command := exec.Command("go", "test", s.pkg, "-run=^$", "-timeout=1h", "-benchtime="+s.times, "-bench="+strings.Join(patterns, "|"))
	command.Stdout, command.Stderr = output, os.Stderr
	if err := command.Run(); err != nil {
		return fmt.Errorf("run the benchmarks of %s: %w", s.pkg, err)
	}
	return nil
}
