package config

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// pruned outlasts the time in which a snippet that nothing uses is deleted.
const pruned = 2*time.Minute + 10*time.Second

func withSnippet(text string, lines ...string) string {
	return vm(append(lines, cloudInit, " cicustom: {user: {text: '#cloud-config "+text+"'}}")...)
}

func (s site) snippetsDir(node string) string {
	path, err := s.Sim.VolumePath(node, "local:snippets/x")
	s.Must(err)
	return filepath.Dir(path)
}

// keepsSnippets wants exactly the snippets that end in these texts on a node.
func (s site) keepsSnippets(node string, want ...string) {
	s.T.Helper()
	paths, err := filepath.Glob(filepath.Join(s.snippetsDir(node), "*"))
	s.Must(err)
	var got []string
	for _, path := range paths {
		text, err := os.ReadFile(path)
		s.Must(err)
		got = append(got, strings.TrimPrefix(string(text), "#cloud-config "))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		s.T.Fatalf("%s has the snippets %q, want %q", node, got, want)
	}
}

func TestASnippetThatNothingUsesIsDeletedFromEveryNode(t *testing.T) {
	runOn(t, pvesim.Options{Nodes: 2}, func(s site) {
		s.AddFile("pve1", "local:snippets/web-user-0123456789ab.yaml", []byte("mine"))
		s.reach(withSnippet("a"))
		s.StopAgent("pve2")
		time.Sleep(time.Minute)
		s.reach(withSnippet("b"))
		s.Restart()
		time.Sleep(pruned)
		s.keepsSnippets("pve1", "b", "mine")
		s.StartAgent("pve2")
		time.Sleep(pruned)
		s.keepsSnippets("pve2", "b")

		// A document that drops its snippet, and takes it up again.
		s.reach(vm(cloudInit))
		time.Sleep(pruned)
		s.keepsSnippets("pve2")
		s.reach(withSnippet("b"))
		s.keepsSnippets("pve2", "b")

		s.AddFile("pve2", strings.TrimPrefix(s.Guest(web).Config["cicustom"], "user="), []byte("edited"))
		s.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "web", DeleteData: true})
		s.AwaitGone(web)
		time.Sleep(pruned)
		s.keepsSnippets("pve1", "mine")
		s.keepsSnippets("pve2", "edited")
	})
}

func TestASnippetStaysWhileASnapshotOrAnyGuestNamesIt(t *testing.T) {
	run(t, func(s site) {
		s.reach(withSnippet("a"))
		s.AsRoot(http.MethodPost, s.path(web)+"/snapshot", "snapname", "before")
		s.reach(withSnippet("b"))
		s.seed(pvesim.Seed{VMID: 500, Config: "cicustom: " + s.Guest(web).Config["cicustom"] + "\n"})
		s.Must(s.Sim.Deny(rig.User, "/vms/500"))
		s.reach(withSnippet("c"))
		time.Sleep(pruned)
		s.keepsSnippets("pve1", "a", "b", "c")

		s.AsRoot(http.MethodDelete, s.path(web)+"/snapshot/before")
		s.AsRoot(http.MethodDelete, "/nodes/pve1/qemu/500")
		s.Do(api.VerbRelease, rig.On(web))
		time.Sleep(10*time.Minute + pruned)
		s.keepsSnippets("pve1", "c")
	})
}

func TestNoSnippetIsDeletedWhileAGuestCannotBeRead(t *testing.T) {
	run(t, func(s site) {
		s.reach(withSnippet("a"))
		mend := s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if strings.Contains(request.Path, "/qemu/500/") {
				return pvesim.Failure(http.StatusInternalServerError, "unable to read")
			}
			return next()
		})
		s.seed(pvesim.Seed{VMID: 500, Config: "name: stranger\n"})
		s.reach(withSnippet("b"))
		time.Sleep(pruned)
		s.keepsSnippets("pve1", "a", "b")
		mend()
		time.Sleep(pruned)
		s.keepsSnippets("pve1", "b")
	})
}

func TestARestoredBackupThatNamesADeletedSnippetGetsThePresentOne(t *testing.T) {
	run(t, func(s site) {
		s.reach(withSnippet("a"))
		vmid := s.Guest(web).VMID
		backup, err := s.Sim.Backup(vmid)
		s.Must(err)
		s.reach(withSnippet("b"))
		time.Sleep(pruned)
		s.keepsSnippets("pve1", "b")

		s.power(web, "stop")
		s.Must(s.Sim.Restore(backup, vmid))
		s.Apply(withSnippet("b", "state: running"))
		s.expect(web, status.Converged)
		if got := s.snippet("pve1", "user"); got != "#cloud-config b" || !s.Guest(web).Running {
			s.T.Errorf("its snippet is %q, and it runs: %t", got, s.Guest(web).Running)
		}
	})
}
