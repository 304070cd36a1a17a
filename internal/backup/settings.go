package backup

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"

	"pve-operator/internal/daemon"
	"pve-operator/internal/setup"
)

const (
	userSettings = configRoot + "/" + setup.UserFileName
	initSettings = configRoot + "/" + setup.SettingsFileName
)

// moveSettings points each path in the settings to the new host's folders, and writes
// down what the daemon had from its command line or its unit.
func (a *archive) moveSettings(h Host) {
	for _, flag := range slices.Sorted(maps.Keys(a.Paths)) {
		path := h.pathOf(a.Paths[flag])
		// The unit passes the token in its usual place as a credential, and the daemon cannot read it there.
		if flag == tokenFlag && path == filepath.Join(setup.DefaultConfigDir, setup.TokenFileName) {
			path = ""
		}
		if !a.replaceSetting(flag, path) && path != "" {
			a.addSetting(flag, path)
		}
	}
	for _, flag := range slices.Sorted(maps.Keys(a.Settings)) {
		if line := lineOf(flag); !line.Match(a.entries[userSettings].content) && !line.Match(a.entries[initSettings].content) {
			a.addSetting(flag, a.Settings[flag])
		}
	}
}

func variableOf(flag string) string {
	return daemon.EnvName(daemon.EnvPrefix("pve-orchestrator"), flag)
}

func lineOf(flag string) *regexp.Regexp {
	return regexp.MustCompile(`(?m)^[ \t]*` + regexp.QuoteMeta(variableOf(flag)) + `[ \t]*=.*$`)
}

func (a *archive) replaceSetting(flag, value string) (found bool) {
	for _, name := range []string{userSettings, initSettings} {
		if e, line := a.entries[name], lineOf(flag); line.Match(e.content) {
			e.content = line.ReplaceAllLiteral(e.content, fmt.Appendf(nil, "%s='%s'", variableOf(flag), value))
			a.entries[name], found = e, true
		}
	}
	return found
}

// addSetting also keeps the file from other users, since a URL may hold a login.
func (a *archive) addSetting(flag, value string) {
	content := a.entries[userSettings].content
	if len(content) > 0 && content[len(content)-1] != '\n' {
		content = append(content, '\n')
	}
	a.addFile(configRoot, setup.UserFileName, 0o600, fmt.Appendf(content, "%s='%s'\n", variableOf(flag), value))
}
