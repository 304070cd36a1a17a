// Package host uses the machine that the orchestrator runs on: its hooks, its
// secrets and its identity.
package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"
)

const (
	maxOutputTail = 1024
	// pipeGrace is how long a hook's leftover children may hold its output open.
	pipeGrace = time.Second
)

// withheld begins the variables that hold the daemon's own credentials, or that
// would let a hook speak for it.
var withheld = []string{"PVE_ORCHESTRATOR_", "CREDENTIALS_DIRECTORY=", "NOTIFY_SOCKET=", "WATCHDOG_"}

// RunHook runs the program of that name in dir, with no shell and no arguments.
// It gets the daemon's environment, less the daemon's settings, plus env. At the
// timeout, or when ctx ends, it is killed with all that it started.
func RunHook(ctx context.Context, dir, program string, env []string, timeout time.Duration) error {
	path, err := FindHook(dir, program)
	if err != nil {
		return fmt.Errorf("hook %q: %w", program, err)
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var output tail
	cmd := exec.CommandContext(limited, path)
	cmd.Dir = filepath.Dir(path)
	cmd.Env = append(slices.DeleteFunc(cmd.Environ(), isWithheld), env...)
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = pipeGrace

	err = cmd.Run()
	switch {
	case cmd.ProcessState != nil && cmd.ProcessState.Success():
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("hook %q: %w", program, ctx.Err())
	case limited.Err() != nil:
		err = fmt.Errorf("killed after %s", timeout)
	case errors.Is(err, syscall.ENOEXEC), errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%s cannot start; its first line must be #! and an interpreter that exists, with no BOM and no CRLF", path)
	}
	if said := output.String(); said != "" {
		return fmt.Errorf("hook %q: %w: %s", program, err, said)
	}
	return fmt.Errorf("hook %q: %w", program, err)
}

// FindHook returns the path of a hook, or why it cannot be run.
func FindHook(dir, program string) (string, error) {
	if dir == "" {
		return "", errors.New("the orchestrator has no hooks folder; set --hooks-dir")
	}
	if !isFileName(program) {
		return "", errors.New("give the name of a program in the hooks folder, not a path")
	}
	path, err := filepath.Abs(filepath.Join(dir, program))
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s does not exist on the orchestrator; put the program there", path)
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a file", path)
	case info.Mode()&0o111 == 0:
		return "", fmt.Errorf("%s is not executable; run chmod +x on it", path)
	case leavesFolder(path):
		return "", fmt.Errorf("%s is a link out of the hooks folder; put the program there, or a script that calls it", path)
	}
	return path, nil
}

func leavesFolder(path string) bool {
	dir, dirErr := filepath.EvalSymlinks(filepath.Dir(path))
	target, targetErr := filepath.EvalSymlinks(path)
	within, relErr := filepath.Rel(dir, target)
	return errors.Join(dirErr, targetErr, relErr) != nil || !filepath.IsLocal(within)
}

// isFileName reports whether name can only mean an entry of the folder itself.
func isFileName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

func isWithheld(variable string) bool {
	return slices.ContainsFunc(withheld, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
}

// tail keeps the end of what is written to it.
type tail struct {
	kept []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	if excess := len(t.kept) - maxOutputTail; excess > 0 {
		t.kept, t.cut = slices.Delete(t.kept, 0, excess), true
	}
	return len(p), nil
}

// String returns one line of printable text.
func (t *tail) String() string {
	var lines []string
	for line := range strings.Lines(strings.ToValidUTF8(string(t.kept), "")) {
		if words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	if t.cut {
		return "…" + strings.Join(lines, "; ")
	}
	return strings.Join(lines, "; ")
}
