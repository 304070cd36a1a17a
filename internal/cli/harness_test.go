package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

var (
	testNow              = time.Date(2026, 3, 1, 3, 0, 0, 0, time.UTC)
	oldDigest, newDigest = image.Digest("sha256:" + strings.Repeat("a", 64)), image.Digest("sha256:" + strings.Repeat("b", 64))
)

// stage is a real NATS server, with a stand-in for the orchestrator whose
// resources and replies a test sets.
type stage struct {
	t      *testing.T
	server *bustest.Server
	conn   *nats.Conn
	// gets has a value for each get that was answered.
	gets chan struct{}

	mu        sync.Mutex
	resources []api.Resource
	replies   map[api.Verb]any
	requests  map[api.Verb][]string
}

func newStage(t *testing.T, resources ...api.Resource) *stage {
	t.Helper()
	s := &stage{
		t: t, server: bustest.Start(t), gets: make(chan struct{}, 1<<16), resources: resources,
		replies: map[api.Verb]any{}, requests: map[api.Verb][]string{},
	}
	s.conn = s.server.Connect()
	handlers := map[api.Verb]bus.Handler{}
	for _, verb := range slices.Concat(api.ReadVerbs, api.ApplyVerbs, api.AdminVerbs) {
		handlers[verb] = func(_ context.Context, request bus.Request) ([]byte, error) { return s.answer(verb, request.Body) }
	}
	if _, err := bus.Serve(t.Context(), s.conn, handlers); err != nil {
		t.Fatal(err)
	}
	if err := s.conn.Flush(); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *stage) answer(verb api.Verb, body []byte) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[verb] = append(s.requests[verb], string(body))
	if verb == api.VerbGet {
		s.gets <- struct{}{}
	}
	reply, set := s.replies[verb]
	if err, ok := reply.(error); ok {
		return nil, err
	}
	if set || verb != api.VerbGet {
		return json.Marshal(reply)
	}
	var request api.GetRequest
	if err := json.Unmarshal(body, &request); err != nil {
		return nil, err
	}
	found := slices.DeleteFunc(slices.Clone(s.resources), func(r api.Resource) bool { return !target{request.Kind, request.Name}.covers(r.Ref) })
	if request.Name != "" && len(found) == 0 {
		return nil, api.Errorf(api.CodeNotFound, "there is no %s %s", request.Kind, request.Name)
	}
	return json.Marshal(api.GetReply{Resources: found})
}

func (s *stage) reply(verb api.Verb, reply any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replies[verb] = reply
}

func (s *stage) received(verb api.Verb) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.requests[verb], "\n")
}

// become replaces the resources, and tells nobody.
func (s *stage) become(resources ...api.Resource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resources = resources
}

func (s *stage) announce(r api.Resource) {
	s.t.Helper()
	body, _ := json.Marshal(r)
	if err := s.conn.Publish(api.StatusSubject(r.Ref), body); err != nil {
		s.t.Fatal(err)
	}
}

type result struct {
	code           int
	stdout, stderr string
}

// start runs pvectl in the background. An empty url leaves it offline.
func start(t *testing.T, url string, prepare func(*App), args ...string) <-chan result {
	var stdout, stderr bytes.Buffer
	a := New(strings.NewReader(""), &stdout, &stderr)
	a.now, a.refresh, a.announceTime = func() time.Time { return testNow }, 10*time.Millisecond, 0
	if prepare != nil {
		prepare(a)
	}
	if url != "" {
		args = append(slices.Clone(args[:1]), append([]string{"--nats-url", url}, args[1:]...)...)
	}
	done := make(chan result, 1)
	go func() {
		code := a.Run(t.Context(), args)
		done <- result{code, stdout.String(), stderr.String()}
	}()
	return done
}

func (s *stage) start(prepare func(*App), line string) <-chan result {
	return start(s.t, s.server.URL(), prepare, strings.Fields(line)...)
}

func (s *stage) run(line string) result { return <-s.start(nil, line) }

// expect checks the exit code, and that the output holds each of the texts.
func (r result) expect(t *testing.T, code int, texts ...string) {
	t.Helper()
	output := r.stdout + r.stderr
	if r.code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) }) {
		t.Errorf("exit code %d, want %d and %q in:\n%s", r.code, code, texts, output)
	}
}

func (r result) expectStdout(t *testing.T, code int, want string) {
	t.Helper()
	if diff := cmp.Diff(strings.TrimPrefix(want, "\n"), r.stdout); diff != "" || r.code != code {
		t.Errorf("exit code %d, want %d; stdout:\n%s\n(-want +got):\n%s\nstderr: %s", r.code, code, r.stdout, diff, r.stderr)
	}
}

func resource(kind spec.Kind, name string, reason status.Reason, s api.Status) api.Resource {
	s.Phase, s.Reason = reason.Phase(), reason
	return api.Resource{Ref: spec.Ref{Kind: kind, Name: name}, Status: s}
}

func vm(name string, reason status.Reason) api.Resource {
	return resource(spec.KindVM, name, reason, api.Status{})
}

// folder writes files, given as name and text in turn, and returns their folder.
func folder(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for file := range slices.Chunk(files, 2) {
		path := filepath.Join(dir, file[0])
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(file[1]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func vmDocument(name string) string { return "kind: VM\nname: " + name + "\nnode: pve1\n" }
