package install_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pve-operator/internal/agent/rootunit"
	"pve-operator/internal/daemon"
	"pve-operator/internal/rootonly"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/setup"
	"pve-operator/internal/testkit/shared"
)

func repositoryFile(t *testing.T, name string) string {
	return string(must(os.ReadFile(filepath.Join(shared.ModuleRoot(t), name))))
}

func TestUnitsAreValidAndConfined(t *testing.T) {
	t.Parallel()
	analyze := shared.Program(t, "systemd-analyze")
	for _, name := range []string{"pve-agent.service", "pve-orchestrator.service"} {
		unit := filepath.Join(t.TempDir(), name)
		check(os.WriteFile(unit, []byte(strings.ReplaceAll(repositoryFile(t, "deploy/systemd/"+name), "/usr/bin", sandboxtest.Programs(t))), 0o644))
		// A key that systemd does not know is only a warning, which names the unit.
		if got := sandboxtest.Run(t, nil, "", analyze, "verify", "--man=no", unit); got.Code != 0 || strings.Contains(got.Stderr, name) {
			t.Errorf("verify %s: %s", name, got)
		}
		if got := sandboxtest.Run(t, nil, "", analyze, "security", "--offline=true", "--threshold=25", unit); got.Code != 0 {
			t.Errorf("%s rates worse than 2.5: %s", name, got)
		}
	}
}

func TestTheRootUnitIsValidAndOnlyRootCanReachIt(t *testing.T) {
	t.Parallel()
	dir, verify := t.TempDir(), []string{"verify", "--man=no"}
	for _, name := range []string{"pve-agent-root.socket", "pve-agent-root.service"} {
		check(os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(repositoryFile(t, "deploy/systemd/"+name), "/usr/bin", sandboxtest.Programs(t))), 0o644))
		verify = append(verify, filepath.Join(dir, name))
	}
	if got := sandboxtest.Run(t, nil, "", shared.Program(t, "systemd-analyze"), verify...); got.Code != 0 || strings.Contains(got.Stderr, "pve-agent-root") {
		t.Errorf("verify: %s", got)
	}
	if socket := repositoryFile(t, "deploy/systemd/pve-agent-root.socket"); !strings.Contains(socket, "\nListenStream="+rootunit.DefaultSocket+"\nSocketMode=0600\n") {
		t.Errorf("the socket is not where the agent looks, or is open to others:\n%s", socket)
	}
	if got := sandboxtest.Run(t, nil, "", filepath.Join(sandboxtest.Programs(t), "pve-agent"), "root-settings"); got.Code != daemon.ExitSettings || !strings.Contains(got.Stderr, "pve-agent-root.socket") {
		t.Errorf("without systemd's socket: %s", got)
	}
}

// systemd hides what is there when a unit starts, and the agent starts before init.
func TestTheAgentsUnitHidesWhatInitMakesLater(t *testing.T) {
	t.Parallel()
	listed := func(key, file string) (paths []string) {
		for _, line := range regexp.MustCompile(`(?m)^`+key+`(.*)$`).FindAllStringSubmatch(repositoryFile(t, "deploy/systemd/"+file), -1) {
			paths = append(paths, regexp.MustCompile(`/[^\s:]+`).FindAllString(line[1], -1)...)
		}
		return paths
	}
	if covered := listed("TemporaryFileSystem=", "pve-agent.service"); !slices.Contains(covered, setup.DefaultConfigDir) {
		t.Errorf("the folder with the token is not among %q", covered)
	}
	if !strings.HasPrefix(rootonly.ListFile, setup.DefaultConfigDir+"/") {
		t.Errorf("%s is not in that folder, so the agent may see it", rootonly.ListFile)
	}
	hidden, made := listed("InaccessiblePaths=", "pve-agent.service"), listed("d ", "pve-orchestrator.tmpfiles")
	if !slices.Contains(hidden, setup.DefaultStateDir) || !slices.Contains(made, setup.DefaultStateDir) {
		t.Errorf("the state folder must be among the hidden %q, and the package's %q", hidden, made)
	}
}

func TestCommentedSettingsShowTheRealDefaults(t *testing.T) {
	t.Parallel()
	for program, file := range map[string]string{"pve-agent": "agent.env", "pve-orchestrator": "orchestrator.env"} {
		help := succeed(t, sandboxtest.Run(t, nil, "", filepath.Join(sandboxtest.Programs(t), program), "--help"))
		defaults := map[string]string{}
		for _, flag := range regexp.MustCompile(`(?m)^ +--([a-z-]+).*?(?:\(default "?([^" ]+)"?\))?$`).FindAllStringSubmatch(help, -1) {
			defaults[daemon.EnvName(daemon.EnvPrefix(program), flag[1])] = flag[2]
		}
		settings := regexp.MustCompile(`(?m)^#(\w+)=(.*)$`).FindAllStringSubmatch(repositoryFile(t, "deploy/settings/"+file), -1)
		if len(settings) == 0 {
			t.Errorf("%s shows no setting", file)
		}
		for _, setting := range settings {
			if value, known := defaults[setting[1]]; !known || value != setting[2] {
				t.Errorf("%s shows %s, but the default is %q (a setting: %v)", file, setting[0], value, known)
			}
		}
	}
}
