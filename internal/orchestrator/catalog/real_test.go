package catalog_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/agent"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/cli"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/spec"
	"pve-operator/internal/testkit/shared"
)

// cluster is a rig with real agents on real folders: NODE/local, and nfs for all.
type cluster struct {
	*rig
	dir, url string
	stops    map[string]func()
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	server := bustest.Start(t)
	c := &cluster{dir: t.TempDir(), url: server.URL(), stops: map[string]func(){}}
	c.rig = newRig(t, func() *nats.Conn { return server.Connect() })
	c.restart()
	for _, node := range []string{"pve1", "pve2"} {
		c.write(node+"/pve/storage.cfg", fmt.Appendf(nil,
			"dir: local\n\tpath %[1]s/%[2]s/local\n\tcontent import,iso,vztmpl,snippets\n\ndir: nfs\n\tpath %[1]s/nfs\n\tcontent import\n\tshared 1\n", c.dir, node))
		c.write(node+"/pve/.vmlist", []byte(`{"version": 1, "ids": {}}`))
		c.write(node+"/pve/.version", []byte(`{"starttime": 1, "vmlist": 1}`))
		c.write(node+"/pve/nodes/"+node+"/qemu-server/100.conf", nil)
		c.write(node+"/local/import/README", nil)
		c.write("nfs/import/README", nil)
		c.start(node)
	}
	c.await("the agents", func() bool { return c.isAlive("pve1") && c.isAlive("pve2") })
	return c
}

func (c *cluster) start(node string) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(c.t.Context()))
	done := make(chan error)
	go func() {
		done <- agent.Run(ctx, agent.Config{
			Node: node, PVEDir: filepath.Join(c.dir, node, "pve"), StateDir: filepath.Join(c.dir, node, "state"),
			NATS: bus.Settings{URL: c.url}, TransferListen: "127.0.0.1:0", Settle: 300 * time.Millisecond,
		})
	}()
	c.stops[node] = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			c.t.Error(err)
		}
	})
	c.t.Cleanup(c.stops[node])
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) write(path string, data []byte) {
	c.t.Helper()
	path = filepath.Join(c.dir, path)
	c.check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)))
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			choice := c.Choose("app")
			c.t.Fatalf("waited in vain for %s\nchoice %+v, wait %+v\nfiles %+v", what, choice, choice.Wait, c.Files())
		}
	}
}

func (c *cluster) awaitChosen(data []byte) {
	c.t.Helper()
	c.await("the choice", func() bool { return c.Choose("app").Digest == imagetest.Digest(data) })
}

// deliver checks that node gets a volume that holds want, for the image dropped.
func (c *cluster) deliver(node string, use image.Use, dropped, want []byte) supply.Location {
	c.t.Helper()
	var got supply.Delivery
	var last status.Condition
	c.await("the delivery", func() bool {
		if got = c.Provide(supply.Need{Digest: imagetest.Digest(dropped), Node: node, Use: use}); got.Wait != nil && *got.Wait != last {
			last = *got.Wait
			c.t.Log(last.Message)
		}
		return got.Wait == nil
	})
	path := strings.NewReplacer("local:", node+"/local/", "nfs:", "nfs/", "iso/", "template/iso/", "vztmpl/", "template/cache/").Replace(got.Volume)
	if data, err := os.ReadFile(filepath.Join(c.dir, path)); err != nil || !bytes.Equal(data, want) {
		c.t.Fatalf("%s on %s does not hold the image: %v", got.Volume, node, err)
	}
	return got.Location
}

func disk(text string) []byte { return imagetest.QCOW2([]byte(text), 1<<30) }

func TestRealAgentsMakeEveryKindOfFileUsableOnAnotherNode(t *testing.T) {
	xz := exec.CommandContext(t.Context(), shared.Program(t, "xz"), "-0")
	xz.Stdin = bytes.NewReader(disk("xz"))
	packed, err := xz.Output()
	c := newCluster(t)
	c.check(err)
	iso, template := imagetest.ISO([]byte("iso")), imagetest.TarZst([]byte("template"))
	for _, file := range []struct {
		path          string
		use           image.Use
		dropped, want []byte
	}{
		{"pve1/local/import/app-1.qcow2.xz", image.UseDisk, packed, disk("xz")},
		{"pve1/local/template/iso/app-2.img", image.UseDisk, disk("img"), disk("img")},
		{"pve1/local/template/cache/app-3.qcow2", image.UseDisk, disk("astray"), disk("astray")},
		{"pve1/local/import/app-4.raw", image.UseDisk, disk("misnamed"), disk("misnamed")},
		{"pve1/local/import/app-5 (größer, neu).qcow2", image.UseDisk, disk("odd"), disk("odd")},
		{"nfs/import/app-6.qcow2.gz", image.UseDisk, imagetest.Gzip(disk("gz")), disk("gz")},
		{"nfs/import/app-7.iso", image.UseISO, iso, iso},
		{"pve1/local/template/cache/app-9.tar.gz", image.UseDisk, imagetest.Gzip(imagetest.Archive(imagetest.Member{Name: "disk.qcow2", Data: disk("tar")})), disk("tar")},
		{"pve1/local/template/cache/app-8.tar.zst", image.UseTemplate, template, template},
	} {
		c.write(file.path, file.dropped)
		c.apply() // or it would stay with the last file's storage
		c.follow(filepath.Base(file.path))
		c.awaitChosen(file.dropped)
		for _, node := range []string{"pve2", "pve1"} {
			c.deliver(node, file.use, file.dropped, file.want)
		}
		if choice := c.Choose("app"); len(choice.Candidates) != 1 || choice.Use != file.use {
			t.Errorf("%s: got %+v", file.path, choice)
		} else if misnamed := strings.HasSuffix(file.path, ".img") || strings.HasSuffix(file.path, ".raw"); misnamed != (choice.Note != "") {
			t.Errorf("%s has the note %q", file.path, choice.Note)
		}
	}
}

func TestAnUnpackedFileIsPassedOnOnceItsArchiveIsGone(t *testing.T) {
	c := newCluster(t)
	packed := imagetest.Zstd(disk("v1"))
	c.follow("app-*")
	c.write("pve1/local/import/app-1.qcow2.zst", packed)
	c.deliver("pve1", image.UseDisk, packed, disk("v1"))
	c.check(os.Remove(filepath.Join(c.dir, "pve1/local/import/app-1.qcow2.zst")))
	c.await("the removal", func() bool { return len(c.Files()) == 1 })
	c.deliver("pve2", image.UseDisk, packed, disk("v1"))
	if choice := c.Choose("app"); choice.Digest != imagetest.Digest(packed) || len(choice.Candidates) != 1 {
		t.Errorf("got %+v", choice)
	}
}

func TestAFileThatIsBeingOverwrittenIsNeitherConfirmedNorChosen(t *testing.T) {
	c := newCluster(t)
	c.follow("app*")
	c.write("pve1/local/import/app.qcow2", disk("v1"))
	at := c.deliver("pve1", image.UseDisk, disk("v1"), disk("v1"))
	c.deliver("pve2", image.UseDisk, disk("v1"), disk("v1"))
	c.check(c.Confirm(t.Context(), at))

	c.write("pve1/local/import/app-9.qcow2.tmp_dwnl.123", disk("download"))
	c.write("pve1/local/import/app-9.tar.tmp.123", disk("pveam"))
	upload, err := os.Create(filepath.Join(c.dir, "pve1/local/import/app.qcow2"))
	c.check(err)
	defer upload.Close()
	_, err = upload.Write(disk("v2")[:100_000])
	c.check(err)
	if err := c.Confirm(t.Context(), at); !errors.Is(err, catalog.ErrChanged) {
		t.Errorf("got %v", err)
	}
	wantWait(t, c.Locate(supply.Need{Digest: imagetest.Digest(disk("v1")), Node: "pve1", Use: image.UseDisk}).Wait, status.ImagePreparing)
	c.write("pve1/local/import/later.qcow2", disk("later"))
	c.deliver("pve1", image.UseDisk, disk("later"), disk("later"))
	if candidates := c.Choose("app").Candidates; len(candidates) != 1 {
		t.Errorf("got %+v", candidates)
	}

	_, err = upload.Write(disk("v2")[100_000:])
	c.check(errors.Join(err, upload.Close()))
	c.awaitChosen(disk("v2"))
	c.deliver("pve2", image.UseDisk, disk("v2"), disk("v2"))
}

func TestAChecksumThatComesLateIsHeeded(t *testing.T) {
	c := newCluster(t)
	c.follow("app.qcow2", verified)
	c.write("pve1/local/import/SHA256SUMS", []byte(digest("stale").Hex()+" *app.qcow2\r\n"))
	c.write("pve1/local/import/app.qcow2", disk("v1"))
	c.await("the mismatch", func() bool { return c.Choose("app").Wait.Reason == status.ImageUnverified })
	c.write("pve1/local/import/SHA256SUMS", []byte(imagetest.Digest(disk("v1")).Hex()+" *app.qcow2\r\n"))
	c.awaitChosen(disk("v1"))
}

func TestARealAgentTakesOverASharedStorage(t *testing.T) {
	c := newCluster(t)
	c.follow("app-*")
	c.write("nfs/import/app-1.qcow2", disk("v1"))
	first := c.deliver("pve2", image.UseDisk, disk("v1"), disk("v1")).Witness
	c.stops[first]()
	c.write("nfs/import/app-2.qcow2", disk("v2"))
	c.awaitChosen(disk("v2"))
	if at := c.deliver(first, image.UseDisk, disk("v2"), disk("v2")); at.Witness == first {
		t.Errorf("got %+v", at)
	}
}

func TestARealDownloadIsFollowedVerifiedAndPruned(t *testing.T) {
	c := newCluster(t)
	var version atomic.Int64
	publisher := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data := disk(fmt.Sprint(version.Load()))
		sum := imagetest.Digest(data).Hex()
		if r.URL.Path == "/SHA256SUMS" {
			fmt.Fprintf(w, "%s *app.img\n", sum)
			return
		}
		w.Header().Set("ETag", `"`+sum+`"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}))
	defer publisher.Close()
	c.follow("app.img", verified, keep(1), func(doc *spec.Image) {
		doc.Source = &spec.ImageSource{URL: publisher.URL + "/app.img", ChecksumURL: publisher.URL + "/SHA256SUMS", Every: time.Second}
	})
	c.awaitChosen(disk("0"))
	c.deliver("pve2", image.UseDisk, disk("0"), disk("0"))
	version.Add(1)
	c.awaitChosen(disk("1"))
	c.await("the pruning", func() bool { return len(c.Files()) == 1 })
	if got := c.Files()[0].Digest; got != imagetest.Digest(disk("1")) {
		t.Errorf("%s is left", got)
	}
}

func TestARealSnippetReachesEachNode(t *testing.T) {
	c := newCluster(t)
	<-c.Settled()
	c.check(c.WriteSnippet(t.Context(), []string{"pve1", "pve2"}, bus.SnippetRequest{Name: "user.yaml", Content: []byte("#cloud-config\n")}))
	for _, node := range []string{"pve1", "pve2"} {
		if data, err := os.ReadFile(filepath.Join(c.dir, node, "local/snippets/user.yaml")); string(data) != "#cloud-config\n" {
			t.Errorf("%s has %q: %v", node, data, err)
		}
	}
}

func TestPvectlPush(t *testing.T) {
	c := newCluster(t)
	conn := c.connect()
	_, err := bus.Serve(t.Context(), conn, map[api.Verb]bus.Handler{
		api.VerbPush: bus.JSON(func(ctx context.Context, request api.PushRequest, _ nats.Header) (api.PushReply, error) {
			return c.Push(ctx, request)
		}),
	})
	c.check(errors.Join(err, conn.Flush()))
	c.follow("app.qcow2")
	for _, push := range []struct {
		data       []byte
		flag, says string
		fails      bool
	}{
		{disk("v1"), "--node=pve2", "sent", false},
		{disk("v1"), "--node=pve2", "already", false},
		{disk("v2"), "--storage=nfs", "nfs:import/app.pveop-", false},
		{disk("v5"), "--storage=local", "no Image matches app.qcow2", false},
		{disk("v3"), "--name=db.qcow2", "no Image matches db.qcow2", false},
		{disk("v4")[:100_000], "--node=pve1", "cut short", true},
		{disk("v4"), "--name=../app.qcow2", "name", true},
		{disk("v4"), "--storage=tank", "no storage named tank", true},
		{nil, "--node=pve1", "is empty", true},
	} {
		c.write("ci/app.qcow2", push.data)
		var stdout, stderr strings.Builder
		code := cli.New(nil, &stdout, &stderr).Run(t.Context(), []string{"push", "--nats-url", c.url, push.flag, filepath.Join(c.dir, "ci/app.qcow2")})
		want := string(imagetest.Digest(push.data)) + "\n"
		if push.fails {
			want = ""
		}
		if (code != 0) != push.fails || stdout.String() != want || !strings.Contains(stderr.String(), push.says) {
			t.Fatalf("push %s: exit code %d, output %q, and %q", push.flag, code, &stdout, &stderr)
		}
		if !push.fails {
			c.deliver("pve1", image.UseDisk, push.data, push.data)
		}
	}
	c.awaitChosen(disk("v2"))
}
