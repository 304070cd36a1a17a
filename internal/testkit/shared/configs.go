package shared

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// GuestConfigs reads the guests' config files in the folder vm or ct, by file
// name. Each is given as the API gives it: the options in force, with the
// comment lines as the description.
func GuestConfigs(tb testing.TB, folder string) map[string]map[string]string {
	tb.Helper()
	paths, err := filepath.Glob(filepath.Join(Path(tb, "proxmox", "configs", folder), "*.conf"))
	if err != nil || len(paths) == 0 {
		tb.Fatalf("no configs in %s: %v", folder, err)
	}
	configs := map[string]map[string]string{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			tb.Fatal(err)
		}
		configs[filepath.Base(path)] = GuestConfig(string(text))
	}
	return configs
}

// GuestConfig reads the first section of one config file.
func GuestConfig(text string) map[string]string {
	config := map[string]string{}
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "[") {
			break
		}
		if comment, ok := strings.CutPrefix(line, "#"); ok {
			config["description"] += comment
		} else if key, value, ok := strings.Cut(line, ":"); ok {
			config[key] = strings.TrimSpace(value)
		}
	}
	return config
}
