package pvectl_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/testkit/shared"
)

var (
	ownerInName = regexp.MustCompile(`(vm|base)-\d+-`)
	ownerFolder = regexp.MustCompile(`(?m)^(\w+: [\w-]+):\d+/`)
)

// seedRealConfigs makes two guests of each reference config: one as it is, whose
// volumes are then another guest's, and one that owns its volumes.
func seedRealConfigs(t *testing.T) (dir string, files map[int]string) {
	t.Helper()
	dir, files = t.TempDir(), map[int]string{}
	for _, folder := range []string{"vm", "ct"} {
		paths, _ := filepath.Glob(filepath.Join(shared.Path(t, "proxmox", "configs", folder), "*.conf"))
		if err := os.Mkdir(filepath.Join(dir, folder), 0o755); err != nil {
			t.Fatal(err)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			vmid := 2000 + len(files)
			owning := ownerInName.ReplaceAll(text, fmt.Appendf(nil, "${1}-%d-", vmid+1))
			owning = ownerFolder.ReplaceAll(owning, fmt.Appendf(nil, "${1}:%d/", vmid+1))
			for i, config := range [][]byte{text, owning} {
				files[vmid+i] = filepath.Base(path)
				if err := os.WriteFile(filepath.Join(dir, folder, fmt.Sprintf("%d.conf", vmid+i)), config, 0o644); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
	return dir, files
}

func TestRealConfigsAdoptAndPlanNoChange(t *testing.T) {
	t.Parallel()
	seed, files := seedRealConfigs(t)
	box := sandboxtest.Start(t, sandbox.Config{Seed: seed})
	before := box.Cluster.Guests()
	documents := box.Pvectl("export", "--all")
	box.Apply(documents, "--adopt")

	var resources []api.Resource
	sandboxtest.Eventually(t, "every guest is adopted or waits", func() bool {
		resources = nil
		if err := json.Unmarshal([]byte(box.Pvectl("get", "-o", "json")), &resources); err != nil {
			t.Fatal(err)
		}
		return !slices.ContainsFunc(resources, func(r api.Resource) bool { return r.Status.Phase == status.Working })
	})
	if len(resources) != len(files) {
		t.Fatalf("%d of %d guests were exported", len(resources), len(files))
	}
	var plan api.PlanReply
	if result := box.Try(documents, "plan", "--adopt", "-f", "-", "-o", "json"); json.Unmarshal([]byte(result.Stdout), &plan) != nil {
		t.Fatal(result)
	}

	waiting := 0
	for _, was := range before {
		is, _ := box.Cluster.Guest(was.VMID)
		mustWait := was.Config["lock"] != "" || len(was.Pending)+len(was.Deletes) > 0
		if mustWait {
			waiting++
		}
		if marked := strings.Contains(is.Config["description"], "pve-operator"); marked == mustWait {
			t.Errorf("%s as %d: marked is %v", files[was.VMID], was.VMID, marked)
		}
		delete(was.Config, "description")
		delete(is.Config, "description")
		if diff := cmp.Diff(was.Config, is.Config); diff != "" || is.Running {
			t.Errorf("%s as %d was changed or started (-before +after):\n%s", files[was.VMID], was.VMID, diff)
		}
	}
	unready := slices.DeleteFunc(resources, func(r api.Resource) bool { return r.Status.Phase == status.Ready })
	changing := slices.DeleteFunc(plan.Resources, func(p api.Planned) bool { return p.Action == api.PlanNone && p.Wait == nil })
	if len(unready) != waiting || len(changing) != waiting {
		t.Errorf("want only %d guests to wait:\n%s\n%s", waiting, box.Pvectl("get"), box.Try(documents, "plan", "--adopt", "-f", "-"))
	}
}
