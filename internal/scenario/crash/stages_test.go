package crash

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
)

// reached has each stage at which some plan took a step.
var reached sync.Map

func noteStage(in input.Input) plan.Plan {
	p := plan.Compute(in)
	if p.Step != nil {
		reached.Store(p.Stage, true)
	}
	return p
}

var stageName = regexp.MustCompile(`(?:Stage\{Name: |stage\()"(\w+)"`)

// unreached returns the stages in the planner's source that no operation came to.
func unreached(t *testing.T) (names []string) {
	files, err := filepath.Glob("../../plan/*/*.go")
	if err != nil || len(files) == 0 {
		t.Fatalf("the planner's source is not found: %v", err)
	}
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, "_test.go") }) {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range stageName.FindAllStringSubmatch(string(text), -1) {
			if _, found := reached.Load(match[1]); !found && !slices.Contains(outsideTheHarness, match[1]) {
				names = append(names, match[1])
			}
		}
	}
	return names
}

// outsideTheHarness are the stages that send Proxmox nothing in any operation that runs its course.
var outsideTheHarness = []string{
	"beforeStop", "afterStart", "yieldIfTainted", "awaitPredecessors", "checkSnippets", // They make no request.
	"checkSlot", "updateSnippets", "recordInbox", // They answer a change that a person makes meanwhile.
	"restorePassword", // Only a VM has one, and only the first release parked VMs.
}
