package plan_test

import (
	"os"
	"path/filepath"
	"testing"

	"pve-operator/internal/plan/plantest"
)

func TestSavedInputsGiveTheirPlans(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.json")
	if len(files) == 0 {
		t.Fatal("testdata has no saved input")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			plantest.Replay(t, text)
		})
	}
}
