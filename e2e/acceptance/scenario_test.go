package acceptance

import (
	"bytes"
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/sandbox/sandboxtest"
)

// scenario is one story. Each step builds on the last, so any failure ends it.
type scenario struct {
	*testing.T
	*installation
	ctx context.Context
	// title begins the name of each of its documents.
	title string
	// applied holds the kind and name of each of them.
	applied []string
}

// document is something that a scenario applies.
type document interface {
	// ref is KIND/NAME.
	ref() string
	yaml() string
}

func (s *scenario) step(what string) {
	s.Helper()
	s.Log(what)
}

func (s *scenario) must(err error) {
	s.Helper()
	must(s.T, err)
}

func expect[T comparable](s *scenario, what string, got, want T) {
	s.Helper()
	if got != want {
		s.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func (s *scenario) eventually(what string, done func() bool) {
	s.Helper()
	deadline := time.Now().Add(s.patience)
	for pause := 50 * time.Millisecond; !done(); pause = min(2*pause, time.Second) {
		if time.Now().After(deadline) || s.ctx.Err() != nil {
			s.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// try runs pvectl, however it ends.
func (s *scenario) try(stdin string, args ...string) sandboxtest.Result {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, s.patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := sandboxtest.Command(ctx, s, s.pvectlEnv, filepath.Join(s.programs, "pvectl"), args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil || ctx.Err() != nil {
		s.Fatalf("pvectl %s: %v (%v)\n%s%s", strings.Join(args, " "), err, context.Cause(ctx), &stdout, &stderr)
	}
	return sandboxtest.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: command.ProcessState.ExitCode()}
}

// exits runs pvectl, which must end with that code.
func (s *scenario) exits(code int, stdin string, args ...string) sandboxtest.Result {
	s.Helper()
	result := s.try(stdin, args...)
	if result.Code != code {
		s.Fatalf("pvectl %s: want exit code %d, got %s\n%s", strings.Join(args, " "), code, result, stdin)
	}
	return result
}

func (s *scenario) pvectl(args ...string) string {
	s.Helper()
	return s.exits(0, "", args...).Stdout
}

// do runs an action, such as rebuild, to its end.
func (s *scenario) do(verb string, d document, flags ...string) {
	s.Helper()
	s.pvectl(append([]string{verb, d.ref(), "--yes", "--wait"}, flags...)...)
}

// refuses runs a pvectl that must fail, and give a reason with these words.
func (s *scenario) refuses(words, stdin string, args ...string) {
	s.Helper()
	if result := s.exits(1, stdin, args...); !strings.Contains(result.Stdout+result.Stderr, words) {
		s.Fatalf("pvectl %s does not say %q: %s", strings.Join(args, " "), words, result)
	}
}

func (s *scenario) text(documents ...document) string {
	var texts []string
	for _, d := range documents {
		if !slices.Contains(s.applied, d.ref()) {
			s.applied = append(s.applied, d.ref())
		}
		texts = append(texts, d.yaml())
	}
	places := strings.NewReplacer("$STORAGE", s.storage, "$OTHER", s.otherStorage, "$BRIDGE", s.bridge)
	return places.Replace(strings.Join(texts, "---\n"))
}

// apply returns when the documents have converged.
func (s *scenario) apply(documents ...document) {
	s.Helper()
	s.exits(0, s.text(documents...), "apply", "-f", "-", "--wait")
}

// applyUntil is apply for a document that is to wait or fail.
func (s *scenario) applyUntil(d document, reason status.Reason) {
	s.Helper()
	s.exits(0, s.text(d), "apply", "-f", "-")
	s.await(d, reason)
}

func (s *scenario) await(d document, reason status.Reason) {
	s.Helper()
	s.eventually(d.ref()+" is "+string(reason), func() bool { return s.status(d).Reason == reason })
}

func ask[T any](s *scenario, args ...string) (answer T) {
	s.Helper()
	s.must(json.Unmarshal([]byte(s.pvectl(append(args, "-o", "json")...)), &answer))
	return answer
}

func (s *scenario) status(d document) api.Status {
	s.Helper()
	return ask[api.Resource](s, "get", d.ref()).Status
}

// detached returns the listed volumes that came from a guest, by name.
func (s *scenario) detached(g *guest) map[string]string {
	s.Helper()
	volumes := map[string]string{}
	for _, v := range ask[[]api.DetachedVolume](s, "get", "volume") {
		if v.Guest == g.kind+" "+g.name {
			volumes[v.Name] = v.Volume
		}
	}
	return volumes
}

func (s *scenario) free(volume string) {
	s.Helper()
	s.pvectl("delete", "volume", volume, "--yes", "--wait")
}

// writes returns the orchestrator's writes to Proxmox, for one ref or for all.
func (s *scenario) writes(ref ...string) []api.Audit {
	s.Helper()
	var writes []api.Audit
	for _, event := range ask[[]api.Event](s, append([]string{"events", "--limit", "10000"}, ref...)...) {
		var audit api.Audit
		if json.Unmarshal(event.Data, &audit) == nil && audit.Type == api.AuditWrite {
			writes = append(writes, audit)
		}
	}
	return writes
}

// applyAgain checks that a guest's document, as it stands, asks for nothing.
func (s *scenario) applyAgain(g *guest) {
	s.Helper()
	writes, digest, pid := len(s.writes(g.ref())), g.read().Digest, g.pid()
	s.exits(0, s.text(g), "plan", "-f", "-")
	s.apply(g)
	expect(s, "the number of writes", len(s.writes(g.ref())), writes)
	expect(s, "the config's digest", g.read().Digest, digest)
	expect(s, "the process", g.pid(), pid)
}

func (s *scenario) explainFailure() {
	if !s.Failed() || s.ctx.Err() != nil {
		return
	}
	for _, ref := range s.applied {
		s.Logf("%s%s", s.try("", "describe", ref).Stdout, s.try("", "events", ref, "--limit", "25").Stdout)
	}
}
