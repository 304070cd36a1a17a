// Package pvectl_test runs the scenarios in testdata: each is a session with the
// built pvectl, the real daemons and a simulated cluster of its own.
package pvectl_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
)

func TestScenarios(t *testing.T) {
	programs := sandboxtest.Programs(t)
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, run := range map[string]func(scenario, []string){
		"pvectl":     scenario.pvectl,
		"exits":      scenario.exits,
		"image":      scenario.image,
		"config":     scenario.config,
		"set":        scenario.set,
		"write":      scenario.write,
		"read":       scenario.read,
		"writes":     scenario.writes,
		"sigkill":    scenario.sigkill,
		"edit":       scenario.edit,
		"eventually": scenario.eventually,
	} {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated {
				ts.Fatalf("%s cannot be negated; for pvectl, write exits CODE", name)
			}
			s := ts.Value(scenario{}).(scenario)
			s.TestScript = ts
			run(s, args)
		}
	}
	testscript.Run(t, testscript.Params{
		Dir:      "testdata",
		Cmds:     commands,
		Deadline: time.Now().Add(4 * sandboxtest.Patience),
		Setup: func(env *testscript.Env) error {
			tb := env.T().(testing.TB)
			config := sandbox.Config{Programs: programs}
			if seed := filepath.Join(env.WorkDir, "seed"); exists(seed) {
				config.Seed = seed
			}
			box := sandboxtest.Start(tb, config)
			env.Vars = append(env.Vars, box.Env()...)
			env.Setenv("PVECTL", filepath.Join(programs, "pvectl"))
			env.Setenv("LIST", box.ListFile("pve1"))
			env.Values[scenario{}] = scenario{box: box}
			return nil
		},
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// scenario has the commands that scripts may use beside testscript's own.
type scenario struct {
	*testscript.TestScript
	box *sandboxtest.Box
}

// pvectl ARGS... must succeed.
func (s scenario) pvectl(args []string) { s.exits(append([]string{"0", "pvectl"}, args...)) }

// exits CODE pvectl ARGS... must end with that code.
func (s scenario) exits(args []string) {
	if code := s.run(args[2:]); strconv.Itoa(code) != args[0] {
		s.Fatalf("exit code %d, want %s", code, args[0])
	}
}

func (s scenario) run(args []string) int {
	err := s.Exec(s.Getenv("PVECTL"), args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	s.Check(err)
	return 0
}

// eventually TEXT pvectl ARGS... repeats the command until it prints the text.
func (s scenario) eventually(args []string) {
	for deadline := time.Now().Add(sandboxtest.Patience); !strings.Contains(s.box.Try("", args[2:]...).Stdout, args[0]); {
		if time.Now().After(deadline) {
			s.run(args[2:])
			s.Fatalf("%q never appeared", args[0])
		}
		time.Sleep(100 * time.Millisecond)
	}
	s.run(args[2:])
}

// image PATH TEXT... copies an image that starts with the text into storage
// local, and sets DIGEST. The word truncated cuts its end off.
func (s scenario) image(args []string) {
	path, text := args[0], strings.Join(args[1:], " ")
	var content []byte
	switch filepath.Dir(path) {
	case "import":
		content = imagetest.QCOW2(sandboxtest.Disk(text), 0)
	default:
		content = pvesim.Template(path, text)
	}
	if slices.Contains(args, "truncated") {
		content = content[:len(content)/2]
	}
	s.box.AddImage("pve1", "local", path, content)
	s.Setenv("DIGEST", string(imagetest.Digest(content)))
}

func (s scenario) guest(text string) pvesim.Guest {
	vmid, err := strconv.Atoi(text)
	s.Check(err)
	guest, ok := s.box.Cluster.Guest(vmid)
	if !ok {
		s.Fatalf("there is no guest %d", vmid)
	}
	return guest
}

// config VMID prints the options in force, without the notes.
func (s scenario) config(args []string) {
	options := s.guest(args[0]).Config
	for _, key := range slices.Sorted(maps.Keys(options)) {
		if key != "description" && key != "digest" {
			fmt.Fprintf(s.Stdout(), "%s: %s\n", key, options[key])
		}
	}
}

// set VMID KEY VALUE changes an option, as a person in the web UI would.
func (s scenario) set(args []string) {
	s.Check(s.box.Cluster.Edit(s.guest(args[0]).VMID, map[string]string{args[1]: args[2]}))
}

// write VMID SLOT TEXT puts text at the start of a volume, as the guest would.
func (s scenario) write(args []string) {
	guest := s.guest(args[0])
	path, err := s.box.Cluster.VolumePath(guest.Node, guest.Volumes[args[1]])
	s.Check(err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	s.Check(err)
	_, err = file.WriteString(args[2] + "\n")
	s.Check(errors.Join(err, file.Close()))
}

// read VMID SLOT prints the text at the start of a volume.
func (s scenario) read(args []string) {
	fmt.Fprintf(s.Stdout(), "%q\n", bytes.ReplaceAll(s.box.Cluster.Head(s.guest(args[0]).VMID, args[1]), []byte{0}, nil))
}

// writes prints the writes to Proxmox since it last did, after their number.
func (s scenario) writes([]string) {
	writes := s.box.Cluster.Writes()
	s.box.Cluster.ForgetRequests()
	fmt.Fprintf(s.Stdout(), "%d writes\n", len(writes))
	for _, write := range writes {
		fmt.Fprintln(s.Stdout(), write.Method, write.Path)
	}
}

// sigkill DAEMON crashes a daemon, which the sandbox starts again.
func (s scenario) sigkill(args []string) { s.box.Kill(args[0]) }

// edit FILE OLD NEW replaces text that must be there.
func (s scenario) edit(args []string) {
	text := s.ReadFile(args[0])
	if !strings.Contains(text, args[1]) {
		s.Fatalf("%s does not hold %q", args[0], args[1])
	}
	s.Check(os.WriteFile(s.MkAbs(args[0]), []byte(strings.ReplaceAll(text, args[1], args[2])), 0o644))
}
