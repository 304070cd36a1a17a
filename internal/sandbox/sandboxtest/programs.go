package sandboxtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"pve-operator/internal/testkit/shared"
)

// Patience is how long anything may take, on a machine under load.
const Patience = 2 * time.Minute

var built struct {
	once sync.Once
	err  error
}

// Programs builds the four programs, once, and returns their folder.
func Programs(tb testing.TB) string {
	tb.Helper()
	root := shared.ModuleRoot(tb)
	dir := filepath.Join(root, ".tools", "test-bin")
	built.once.Do(func() { built.err = build(root, dir) })
	if built.err != nil {
		tb.Fatal(built.err)
	}
	return dir
}

// build uses the flags of "make build" and a lasting folder, so that the work
// is shared with make and between the test packages.
func build(root, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	command := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", dir+"/", "./cmd/...")
	command.Dir, command.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("build the programs: %w\n%s", err, out)
	}
	return errors.Join(dependOn(filepath.Join(root, "cmd")), dependOn(filepath.Join(root, "internal")))
}

// dependOn looks at each source file, since go test runs a cached test again
// only if a file that it looked at has changed.
func dependOn(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") {
			_, err = os.Stat(path)
		}
		return err
	})
}

// Result is how a program ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string { return fmt.Sprintf("exit code %d\n%s%s", r.Code, r.Stdout, r.Stderr) }

// Command returns a program with only PATH, a home of its own and env in its
// environment, so that no setting of this machine reaches it.
func Command(ctx context.Context, tb testing.TB, env []string, path string, args ...string) *exec.Cmd {
	tb.Helper()
	command := exec.CommandContext(ctx, path, args...)
	command.Dir = tb.TempDir()
	command.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + command.Dir}, env...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

// Run runs a Command to its end.
func Run(tb testing.TB, env []string, stdin, path string, args ...string) Result {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := Command(ctx, tb, env, path, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := command.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && (!exited || ctx.Err() != nil) {
		tb.Fatalf("%s %s: %v\n%s%s", filepath.Base(path), strings.Join(args, " "), err, &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// Eventually waits until done returns true.
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}
