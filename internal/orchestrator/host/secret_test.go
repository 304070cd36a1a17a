package host

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pve-operator/api"
)

func TestSecretAsPeopleSaveIt(t *testing.T) {
	dir := t.TempDir()
	for saved, want := range map[string]string{
		"pässword": "pässword", "pässword\n": "pässword", "\ufeffpässword\r\n": "pässword",
		"\ufeff spaces count \r": " spaces count ", "two\nlines\n": "two\nlines",
	} {
		write(t, dir, "s", saved, 0o600)
		if got, err := Secret([]string{dir}, "s"); got != want || err != nil {
			t.Errorf("%q gave %q, %v; want %q", saved, got, err, want)
		}
	}
}

func TestSecretComesFromTheFirstFolderThatHasIt(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	write(t, first, "both", "first", 0o600)
	write(t, second, "both", "second", 0o600)
	write(t, second, "later", "second", 0o600)
	for name, want := range map[string]string{"both": "first", "later": "second"} {
		if got, err := Secret([]string{"", filepath.Join(first, "absent"), first, second}, name); got != want || err != nil {
			t.Errorf("%s gave %q, %v; want %q", name, got, err, want)
		}
	}
}

func TestUnusableSecretIsNamedAndNeverShown(t *testing.T) {
	spare := t.TempDir()
	dir := filepath.Join(spare, "secrets")
	must(t, os.Mkdir(dir, 0o700))
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	write(t, dir, "empty", "\n", 0o600)
	write(t, spare, "empty", "hunter2", 0o600) // must not stand in for the broken one
	write(t, dir, "utf16", "\xff\xfeh\x00hunter2", 0o600)
	write(t, dir, "large", strings.Repeat("hunter2", api.MaxSecretBytes), 0o600)
	for name, want := range map[string]string{
		"absent": dir, "../empty": "not a path", "pipe": "not a file", "empty": "is empty", "utf16": "UTF-16", "large": "64 KiB",
	} {
		text, err := Secret([]string{dir, spare}, name)
		if wantError(t, err, name, want); text != "" || (err != nil && strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s gave %q, %v", name, text, err)
		}
	}
	_, err := Secret([]string{""}, "secret.go")
	wantError(t, err, "--secrets-dir")
}
