package stages

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/image/signature/gpgtest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/spec"
)

const example = "../../../examples/stages.yaml"

// publisher serves one release at a time, under the names that Ubuntu gives its files.
type publisher struct {
	key   *gpgtest.Key
	files sync.Map
}

func (p *publisher) release(text string) api.Digest {
	const name = "ubuntu-24.04-server-cloudimg-amd64.img"
	disk := imagetest.QCOW2([]byte(text), 1<<20)
	sum := sha256.Sum256(disk)
	list := fmt.Appendf(nil, "%x *%s\n", sum, name)
	p.files.Store(name, disk)
	p.files.Store("SHA256SUMS", list)
	p.files.Store("SHA256SUMS.gpg", p.key.Sign(list, "--armor"))
	return api.Digest(fmt.Sprintf("sha256:%x", sum))
}

func (p *publisher) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Connection", "close")
	if content, exists := p.files.Load(path.Base(r.URL.Path)); exists {
		_, _ = w.Write(content.([]byte))
	} else {
		http.NotFound(w, r)
	}
}

func TestTheStagesExampleTakesASignedReleaseToProduction(t *testing.T) {
	t.Parallel()
	ubuntu := &publisher{key: gpgtest.New(t, "publisher")}
	first := ubuntu.release("system 1")
	server := httptest.NewServer(ubuntu)
	defer server.Close()
	data, err := os.ReadFile(example)
	if err != nil {
		t.Fatal(err)
	}
	// The clock of the rig stands still during a connection, so the guest agent stands in for the port.
	text := strings.NewReplacer("http: /,", "agent: true,", "every: 24h", "every: 10m", "after: 3d", "after: 30m").Replace(string(data))
	text = regexp.MustCompile(`https://[^/]+`).ReplaceAllString(text, server.URL)
	source, problems := spec.NewSource(example, []byte(text), func(name string) ([]byte, error) {
		if name == "ubuntu-cloud.asc" {
			return ubuntu.key.Public(), nil
		}
		return os.ReadFile(filepath.Join(filepath.Dir(example), name))
	})
	rig.Run(t, rig.Options{Cluster: pvesim.Options{Nodes: 2, Storages: pvesim.BlockStorages()}}, func(r *rig.Rig) {
		s := site{r, vm}
		s.Patience = 2 * time.Hour
		s.Must(problems.Err())
		_, err := rig.Call[api.ApplyReply](r, api.VerbApply, api.ApplyRequest{Sources: []spec.Source{source}})
		s.Must(err)
		s.Await("vm shop-staging", status.Converged)
		s.Await("vm shop-1", status.AwaitingPromotion)
		if file := s.Status("image ubuntu-staging").Detail.Candidates[0]; file.Digest != first || file.Trust.Fingerprint != ubuntu.key.Fingerprint || file.Test != "passed" {
			t.Fatalf("staging has %+v", file)
		}
		s.Do(api.VerbPromote, rig.On("image ubuntu-production"))
		s.Await("vm shop-1", status.Converged)
		s.Await("vm shop-2", status.Converged)

		second := ubuntu.release("system 2")
		s.Until("production has it", func() bool { return s.Status("vm shop-1").Digest == second })
		s.Await("vm shop-1", status.Converged)
		var order []string
		for _, name := range []string{"shop-staging", "shop-2", "shop-1"} {
			order = append(order, fmt.Sprint(s.Status(s.ref(name)).VMID))
		}
		stops := slices.DeleteFunc(s.stops(), func(vmid string) bool { return !slices.Contains(order, vmid) })
		if len(stops) < len(order) || !slices.Equal(stops[len(stops)-len(order):], order) || s.Status("vm shop-1").Snapshot == nil {
			t.Errorf("want the shutdowns %v and a snapshot, got %v\n%s", order, stops, s.Statuses())
		}
	})
}
