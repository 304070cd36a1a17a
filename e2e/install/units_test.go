package install_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"pve-operator/internal/daemon"
	"pve-operator/internal/sandbox/sandboxtest"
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
