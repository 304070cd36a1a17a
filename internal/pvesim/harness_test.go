package pvesim_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
)

const (
	vms   = "/nodes/pve1/qemu"
	vm100 = vms + "/100"
	// fromImage imports the image that bench.image wrote last.
	fromImage = "data:0,import-from=local:import/os.qcow2"
)

// bench is a cluster in real time under a fake clock, and an administrator's token.
type bench struct {
	*pvesim.Cluster
	t *testing.T
}

func simulate(t *testing.T, options pvesim.Options, test func(*testing.T, bench)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		options.Dir, options.Speed = t.TempDir(), 1
		c, err := pvesim.New(options)
		check(t, err)
		defer c.Close()
		test(t, bench{c, t})
	})
}

type reply struct {
	// Status is 0 for a dropped reply.
	Status int
	Reason string
	Data   json.RawMessage
}

func (r reply) upid() string { return strings.Trim(string(r.Data), `"`) }

func (b bench) request(method, path string, pairs ...string) *http.Request {
	b.t.Helper()
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		query.Add(pairs[i], pairs[i+1])
	}
	request, err := http.NewRequestWithContext(b.t.Context(), method, b.URL()+path+"?"+query.Encode(), http.NoBody)
	check(b.t, err)
	request.Header.Set("Authorization", "PVEAPIToken="+b.Token(pvesim.AdminToken))
	return request
}

// call does not wait for a task.
func (b bench) call(method, path string, pairs ...string) reply {
	b.t.Helper()
	response, err := b.RoundTrip(b.request(method, path, pairs...))
	if err != nil {
		return reply{Reason: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(b.t, err)
	r := reply{Status: response.StatusCode, Reason: response.Status}
	if r.Status == http.StatusOK {
		check(b.t, json.Unmarshal(body, &r))
	}
	return r
}

// outcome is "OK", or the text of the request's or its task's failure.
func (b bench) outcome(method, path string, pairs ...string) string {
	b.t.Helper()
	switch r := b.call(method, path, pairs...); {
	case r.Status != http.StatusOK:
		return r.Reason
	case strings.HasPrefix(r.upid(), "UPID:"):
		return b.AwaitTask(r.upid()).Exit
	}
	return "OK"
}

func (b bench) must(method, path string, pairs ...string) {
	b.t.Helper()
	b.expect("OK", method, path, pairs...)
}

func (b bench) expect(want, method, path string, pairs ...string) {
	b.t.Helper()
	if got := b.outcome(method, path, pairs...); !strings.Contains(got, want) {
		b.t.Fatalf("%s %s %v: got %q, want %q", method, path, pairs, got, want)
	}
}

func (b bench) image(text string) {
	b.t.Helper()
	check(b.t, b.WriteFile("pve1", "local:import/os.qcow2", imagetest.QCOW2([]byte(text), 1<<30)))
}

// boot starts VM 100 from an image that holds the text.
func (b bench) boot(text string, pairs ...string) {
	b.t.Helper()
	b.image(text)
	b.must("POST", vms, append(pairs, "vmid", "100", "scsi0", fromImage, "agent", "1")...)
	b.must("POST", vm100+"/status/start")
}

func (b bench) guest(vmid int) pvesim.Guest {
	b.t.Helper()
	g, ok := b.Guest(vmid)
	if !ok {
		b.t.Fatalf("no guest %d", vmid)
	}
	return g
}

func (b bench) volumeIDs() string {
	var ids []string
	for _, v := range b.Volumes() {
		ids = append(ids, v.VolID)
	}
	return strings.Join(ids, " ")
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func contains[T ~string | ~[]byte](t *testing.T, what string, text T, part string) {
	t.Helper()
	if !strings.Contains(string(text), part) {
		t.Fatalf("%s: %q is not in %.300q", what, part, text)
	}
}
