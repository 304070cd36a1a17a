package sandbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"pve-operator/internal/clock"
)

const (
	restartPause = 250 * time.Millisecond
	stopTimeout  = 10 * time.Second
)

// PIDFile returns the file with a daemon's process id: "orchestrator" or "agent-NODE".
func (s *Sandbox) PIDFile(daemon string) string { return s.Path("run", daemon+".pid") }

// LogFile returns the file with all that a daemon has printed.
func (s *Sandbox) LogFile(daemon string) string { return s.Path("log", daemon+".log") }

// supervise keeps a program running until the sandbox closes, as systemd would.
func (s *Sandbox) supervise(daemon, program string, args ...string) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	s.onClose(func() {
		cancel()
		<-stopped
	})
	go func() {
		defer close(stopped)
		defer os.Remove(s.PIDFile(daemon))
		// The child's death signal follows the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread() // A thread that ends would take the children of others with it.
		for ctx.Err() == nil {
			err := s.runOnce(ctx, daemon, filepath.Join(s.config.Programs, program), args)
			select {
			case s.failures <- fmt.Errorf("%s stopped (%w): %s", program, err, lastLine(s.LogFile(daemon))):
			default:
			}
			clock.Sleep(ctx, restartPause)
		}
	}()
}

// runOnce returns why the program ended.
func (s *Sandbox) runOnce(ctx context.Context, daemon, path string, args []string) error {
	log, err := os.OpenFile(s.LogFile(daemon), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.CommandContext(ctx, path, args...)
	command.Env, command.Stdout, command.Stderr = s.daemonEnv(), log, log
	// Ctrl-C is for the sandbox alone, and no daemon outlives one that is killed.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = stopTimeout
	if err := command.Start(); err != nil {
		return err
	}
	pid := []byte(strconv.Itoa(command.Process.Pid) + "\n")
	if err := renameio.WriteFile(s.PIDFile(daemon), pid, 0o644, renameio.WithTempDir(s.Dir)); err != nil {
		fmt.Fprintln(log, "pve-sim:", err)
	}
	_ = command.Wait() // Its state says more.
	return fmt.Errorf("%s", command.ProcessState)
}

func lastLine(path string) string {
	text, _ := os.ReadFile(path)
	trimmed := strings.TrimSpace(string(text))
	return trimmed[strings.LastIndex(trimmed, "\n")+1:]
}
