package images_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/sandbox/sandboxtest"
)

func TestAGuestFollowsItsSourceAndOutlastsItsFailure(t *testing.T) {
	box := start(t)
	archive := imagetest.Gzip(imagetest.Archive(imagetest.Member{Name: "disk.raw", Data: sandboxtest.Disk("published")}))
	var gone atomic.Bool
	publisher := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if gone.Load() {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write(archive)
	}))
	defer publisher.Close()
	image := fmt.Sprintf("kind: Image\nname: os\nmatch: os-*\nsource: {url: %s/os-cloud.tar.gz, every: 1s}\n", publisher.URL)
	box.Apply(image)
	wantRunning(t, box, string(imagetest.Digest(archive)), "published")

	gone.Store(true)
	sandboxtest.Eventually(t, "the Image waits", func() bool { return box.Get("image", "os").Status.Reason == status.SourceFailing })
	if s := box.Get("image", "os").Status; s.Phase != status.Waiting || !strings.Contains(s.Message, "404") {
		t.Errorf("the Image has %+v", s)
	}
	if s := box.Get("vm", "web-1").Status; s.Phase != status.Ready {
		t.Errorf("web-1 has %+v", s)
	}

	gone.Store(false)
	first := imagetest.Digest(imagetest.QCOW2([]byte("version 0"), 0))
	box.Apply(image + "pin: " + first.Short() + "\n")
	wantRunning(t, box, string(first), "version 0")
}
