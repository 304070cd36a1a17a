package host

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func write(t *testing.T, dir, name, text string, mode os.FileMode) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), mode))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want an error with %q", err, word)
		}
	}
}

func TestHookGetsItsVariablesAndNotTheDaemons(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "show env", "#!/bin/sh\nenv >seen\n", 0o755)
	for _, name := range []string{"PVE_ORCHESTRATOR_PVE_TOKEN", "CREDENTIALS_DIRECTORY", "NOTIFY_SOCKET", "PVE_NAME"} {
		t.Setenv(name, "private")
	}
	t.Setenv("KUBECONFIG", "kept")
	must(t, RunHook(t.Context(), dir, "show env", []string{"PVE_NAME=$(web 1)"}, time.Minute))

	seen, err := os.ReadFile(filepath.Join(dir, "seen"))
	must(t, err)
	for text, want := range map[string]bool{"PVE_NAME=$(web 1)\n": true, "KUBECONFIG=kept\n": true, "=private\n": false} {
		if strings.Contains(string(seen), text) != want {
			t.Errorf("the hook saw %q: %t, want %t", text, !want, want)
		}
	}
}

func TestFailedHookIsQuotedByItsEnd(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "drain", "#!/bin/sh\nseq 100000\nprintf 'cannot\\033 evict\\r\\n\\377' >&2\nexit 3\n", 0o755)
	err := RunHook(t.Context(), dir, "drain", nil, time.Minute)
	wantError(t, err, `hook "drain": exit status 3: …`, "99999; 100000; cannot evict")
	if len(err.Error()) > 2*maxOutputTail {
		t.Errorf("the error has %d bytes", len(err.Error()))
	}
}

func TestHookThatCannotRunSaysWhy(t *testing.T) {
	outside := t.TempDir()
	dir := filepath.Join(outside, "hooks")
	must(t, os.MkdirAll(filepath.Join(dir, "folder"), 0o755))
	const fine = "#!/bin/sh\n"
	write(t, outside, "stranger", fine, 0o755)
	write(t, dir, "plain", fine, 0o644)
	write(t, dir, "crlf", "#!/bin/sh\r\n", 0o755)
	write(t, dir, "bom", "\ufeff"+fine, 0o755)
	write(t, dir, "folder/real", fine, 0o755)
	must(t, os.Symlink("../stranger", filepath.Join(dir, "out")))
	must(t, os.Symlink("folder/real", filepath.Join(dir, "alias")))

	for program, want := range map[string]string{
		"": "not a path", "..": "not a path", "../stranger": "not a path", filepath.Join(outside, "stranger"): "not a path",
		"out": "out of the hooks folder", "true": "does not exist", "alias now": "does not exist",
		"plain": "chmod +x", "folder": "not a file", "crlf": "CRLF", "bom": "BOM",
	} {
		wantError(t, RunHook(t.Context(), dir, program, nil, time.Minute), want)
	}
	wantError(t, RunHook(t.Context(), "", "true", nil, time.Minute), "--hooks-dir")
	must(t, RunHook(t.Context(), dir, "alias", nil, time.Minute))
}

func TestHookIsKilledAtItsTimeout(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "hang", "#!/bin/sh\nexec sleep 600\n", 0o755)
	wantError(t, RunHook(t.Context(), dir, "hang", nil, 50*time.Millisecond), "killed after 50ms")
}

func TestHookIsKilledWithItsChildren(t *testing.T) {
	dir := t.TempDir()
	must(t, syscall.Mkfifo(filepath.Join(dir, "alive"), 0o600))
	write(t, dir, "hang", "#!/bin/sh\n(sleep 60; echo survived) >alive &\nwait\n", 0o755)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error)
	go func() { ended <- RunHook(ctx, dir, "hang", nil, time.Hour) }()

	alive, err := os.Open(filepath.Join(dir, "alive")) // returns once the child runs
	must(t, err)
	defer alive.Close()
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	if said, _ := io.ReadAll(alive); len(said) > 0 {
		t.Errorf("the child %s", said)
	}
}

func TestHookThatLeavesAChildBehindStillSucceeds(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "notify", "#!/bin/sh\nsleep 3 &\n", 0o755)
	must(t, RunHook(t.Context(), dir, "notify", nil, time.Minute))
}
