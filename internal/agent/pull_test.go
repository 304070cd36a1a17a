package agent_test

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"pve-operator/internal/agent/oci/ocitest"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
)

const templates = "local/template/cache"

func pull(reference string) bus.AgentJob {
	return bus.AgentJob{Pull: &bus.PullJob{Reference: reference, To: bus.FileTarget{Content: image.UseTemplate, Name: "app.tar"}}}
}

func pullAs(login bus.Login, reference string) bus.AgentJob {
	job := pull(reference)
	job.Pull.Login = login
	return job
}

func app(text string) imagetest.OCI { return imagetest.OCI{Text: text, Architecture: runtime.GOARCH} }

func member(name string, data []byte) imagetest.Member {
	return imagetest.Member{Name: name, Data: data}
}

func blob(mediaType string, data []byte) imagetest.Blob {
	return imagetest.Blob{MediaType: mediaType, Data: data}
}

// layersOf reads an archive by Proxmox's rules, and returns its layers as they are stored.
func (n *node) layersOf(file bus.ImageFile) (layers []imagetest.Blob) {
	n.Helper()
	data, err := os.ReadFile(n.pathOf(file))
	n.check(err)
	members := map[string][]byte{}
	for archive := tar.NewReader(bytes.NewReader(data)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		n.check(err)
		want(n, "an earlier "+header.Name, members[header.Name], nil)
		members[header.Name], err = io.ReadAll(archive)
		n.check(err)
	}
	open := func(d ocispec.Descriptor) []byte {
		data := members["blobs/sha256/"+d.Digest.Encoded()]
		want(n, "descriptor", ocitest.Describe(blob(d.MediaType, data)), d)
		return data
	}
	var index ocispec.Index
	var manifest ocispec.Manifest
	n.check(json.Unmarshal(members["index.json"], &index))
	n.check(json.Unmarshal(open(index.Manifests[0]), &manifest))
	open(manifest.Config)
	want(n, "media types", []string{index.Manifests[0].MediaType, manifest.Config.MediaType}, []string{imagetest.OCIManifestType, imagetest.OCIConfigType})
	want(n, "layout", string(members["oci-layout"]), `{"imageLayoutVersion":"1.0.0"}`)
	for _, layer := range manifest.Layers {
		layers = append(layers, blob(layer.MediaType, open(layer)))
	}
	return layers
}

// refusesPull wants the cause, the next move, and no file.
func (n *node) refusesPull(job bus.AgentJob, code bus.AgentErrorCode, cause, next string) (retryAfterSeconds int64) {
	n.Helper()
	refusal := n.outcome(n.begin(job)).Error
	if refusal == nil || refusal.Code != code || !strings.Contains(refusal.Message, cause) || !strings.Contains(refusal.Next, next) {
		n.Fatalf("got %#v, want %s with %q and %q", refusal, code, cause, next)
	}
	want(n, "files", slices.Concat(n.names(templates), n.names("local/import")), nil)
	return refusal.RetryAfterSeconds
}

func isFor(r *http.Request, blob imagetest.Blob) bool {
	return strings.HasSuffix(r.URL.Path, blob.Digest())
}

func TestATagIsPolledByHeadAndPulledOnlyWhenItsImageIsNew(t *testing.T) {
	n, registry := startNode(t), ocitest.NewRegistry(t)
	one, two := app("one"), app("two")
	job := pull(registry.Push("app:1", one.Blobs()...))
	status := n.outcome(n.begin(job))
	first := *status.File
	want(t, "file", []string{first.Volume, string(first.ReadyFor), string(first.Pulled)}, []string{"local:vztmpl/app.tar", "vztmpl", one.Manifest().Digest()})
	want(t, "verdict", first.Checksum.State, image.Verified)
	want(t, "progress", []int64{status.Bytes, status.Total}, []int64{first.Size, first.Size})
	want(t, "layers", n.layersOf(first), one.LayerBlobs())

	poll := []string{"HEAD /v2/app/manifests/1"}
	n.restart()
	registry.Requests()
	want(t, "unchanged", n.done(job), first)
	want(t, "requests", registry.Requests(), poll)

	registry.Push("app:1", two.Blobs()...)
	second := n.done(job)
	want(t, "name", second.Name, "app.tar")
	want(t, "layers", n.layersOf(second), two.LayerBlobs())

	registry.Push("app:1", one.Blobs()...)
	registry.Requests()
	want(t, "moved back", n.done(job), first)
	want(t, "requests", registry.Requests(), poll)

	other := imagetest.OCI{Architecture: "s390x"}
	registry.Push("app:1", append(other.Blobs(), imagetest.OCIIndex(other, two))...)
	want(t, "in an index", n.done(job).Volume, second.Volume)
	if requests := registry.Requests(); slices.ContainsFunc(requests, func(r string) bool { return strings.HasSuffix(r, two.LayerBlobs()[0].Digest()) }) {
		t.Errorf("a layer was fetched again: %q", requests)
	}
	want(t, "by digest", n.done(pull(job.Pull.Reference+"@"+one.Manifest().Digest())), first)

	n.check(os.Remove(n.pathOf(second)))
	want(t, "pulled again", n.done(job).Digest, second.Digest)
}

func TestARegistryThatNamesNoDigestIsAskedForTheManifest(t *testing.T) {
	n, registry := startNode(t), ocitest.NewRegistry(t)
	registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodHead {
			next.ServeHTTP(w, r)
		}
	})
	want(t, "layers", n.layersOf(n.done(pull(registry.Push("app:1", app("one").Blobs()...)))), app("one").LayerBlobs())
}

func TestDockersFormOfAnImageGivesTheSameBytes(t *testing.T) {
	n, registry, one := startNode(t), ocitest.NewRegistry(t), app("one")
	docker := ocitest.WithManifest("application/vnd.docker.distribution.manifest.v2+json",
		blob("application/vnd.docker.container.image.v1+json", one.Config().Data),
		blob("application/vnd.docker.image.rootfs.diff.tar.gzip", one.LayerBlobs()[0].Data))
	fromDocker := n.done(pull(registry.Push("old/app:2", docker...)))
	want(t, "layers", n.layersOf(fromDocker), one.LayerBlobs())
	want(t, "digest", n.cluster.node("pve2").start().done(pull(registry.Push("app:1", one.Blobs()...))).Digest, fromDocker.Digest)
}

func TestEachLayerIsStoredAsProxmoxCanReadIt(t *testing.T) {
	n, registry := startNode(t), ocitest.NewRegistry(t)
	const plain, gzip, zstd = ocispec.MediaTypeImageLayer, ocispec.MediaTypeImageLayerGzip, ocispec.MediaTypeImageLayerZstd
	files := imagetest.Archive(member("bin/app", noise(1, 3000)))
	inParts := append(imagetest.Gzip(files[:1000]), imagetest.Gzip(files[1000:])...)
	for name, c := range map[string]struct{ pushed, stored imagetest.Blob }{
		"plain":       {blob(plain, files), blob(plain, files)},
		"zstd":        {blob(zstd, imagetest.Zstd(files)), blob(zstd, imagetest.Zstd(files))},
		"mislabelled": {blob(gzip, imagetest.Zstd(files)), blob(zstd, imagetest.Zstd(files))},
		"estargz":     {blob(gzip, inParts), blob(plain, files)},
	} {
		base, layer := ocitest.Gzipped(member("etc/os-release", nil)), ocitest.Layer{Blob: c.pushed, Tar: files}
		file := n.done(pull(registry.Push("app:"+name, ocitest.Image(layer, base, layer)...)))
		want(t, name, n.layersOf(file), []imagetest.Blob{c.stored, base.Blob, c.stored})
	}
	want(t, "files", len(n.names(templates)), 2)
}

func TestAContainerdiskGivesItsDisk(t *testing.T) {
	n, registry := startNode(t), ocitest.NewRegistry(t)
	old, raw := ocitest.Gzipped(member("disk/old.img", disk("old"))), imagetest.Raw([]byte("raw"), 1<<20)
	for name, c := range map[string]struct {
		layers []ocitest.Layer
		volume string
		data   []byte
	}{
		"plain":    {[]ocitest.Layer{old}, "local:import/app.qcow2", disk("old")},
		"replaced": {[]ocitest.Layer{old, ocitest.Gzipped(member("./disk/new.raw", raw), member("./disk/.wh.old.img", nil))}, "local:import/app.raw", raw},
	} {
		job := pull(registry.Push("os:"+name, ocitest.Image(c.layers...)...))
		file := n.done(job)
		n.wantBytes(file, c.data)
		want(t, name, []string{file.Volume, string(file.ReadyFor)}, []string{c.volume, "import"})
		registry.Requests()
		want(t, "unchanged", n.done(job), file)
		want(t, "requests", len(registry.Requests()), 1)
	}
	want(t, "templates", n.names(templates), nil)
	withRoot := ocitest.Image(old, ocitest.Gzipped(member("bin/qemu", nil)))
	want(t, "with other files", n.done(pull(registry.Push("os:root", withRoot...))).Volume, "local:vztmpl/app.tar")
}

func TestAPullResumesInTheMiddleOfALayer(t *testing.T) {
	for _, ranges := range []bool{true, false} {
		t.Run(fmt.Sprint("ranges ", ranges), func(t *testing.T) {
			n, registry := startNode(t), ocitest.NewRegistry(t)
			first, large := ocitest.Gzipped(member("etc/os-release", nil)), ocitest.Gzipped(member("bin/app", noise(1, 28<<20)))
			// Without ranges, skipping so much takes more than a hundred reads.
			job, most := pull(registry.Push("app:1", ocitest.Image(first, large)...)), 27<<20
			var cut atomic.Bool
			registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				switch {
				case !isFor(r, large.Blob):
					next.ServeHTTP(w, r)
				case !cut.Swap(true):
					w.Header().Set("Content-Length", strconv.Itoa(len(large.Data)))
					_, _ = w.Write(large.Data[:most])
				default:
					w.WriteHeader(http.StatusBadGateway)
				}
			})
			n.fails(job, bus.AgentUnavailable, "502 Bad Gateway")

			n.restart()
			registry.Requests()
			registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if ranges && isFor(r, large.Blob) {
					http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(large.Data))
				} else {
					next.ServeHTTP(w, r)
				}
			})
			var digests []string // A diff of so many bytes would take minutes.
			for _, layer := range n.layersOf(n.done(job)) {
				digests = append(digests, layer.Digest())
			}
			want(t, "layers", digests, []string{first.Digest(), large.Digest()})
			requests := strings.Join(registry.Requests(), "\n")
			if strings.Contains(requests, first.Digest()) || strings.Contains(requests, fmt.Sprintf("bytes=%d-", most)) != ranges {
				t.Errorf("the requests were\n%s", requests)
			}
			want(t, "files", n.names(templates), []string{"app.tar"})
		})
	}
}

func TestALoginOpensARegistryAndIsNeverRepeated(t *testing.T) {
	for _, scheme := range []string{"Basic", "Bearer"} {
		t.Run(scheme, func(t *testing.T) {
			n, registry := newCluster(t).node("pve1"), ocitest.NewRegistry(t)
			var log bytes.Buffer
			n.config.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
			n.start()
			registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				user, password, _ := r.BasicAuth()
				switch known := user == "ci" && password == "hunter:2"; {
				case known && r.URL.Path == "/token":
					fmt.Fprint(w, `{"token": "granted"}`)
				case known && scheme == "Basic", r.Header.Get("Authorization") == "Bearer granted":
					next.ServeHTTP(w, r)
				default:
					w.Header().Set("WWW-Authenticate", fmt.Sprintf(`%s realm="http://%s/token"`, scheme, r.Host))
					w.WriteHeader(http.StatusUnauthorized)
					fmt.Fprintf(w, `{"errors": [{"code": "DENIED", "message": "%s is wrong"}]}`, password)
				}
			})
			reference := registry.Push("app:1", app("private").Blobs()...)
			n.refusesPull(pull(reference), bus.AgentDenied, "wants a login", "auth: {secret: NAME}")
			n.refusesPull(pullAs("ci:hunter3", reference), bus.AgentDenied, "refuses the login", "")
			job := pullAs("ci:hunter:2", reference)
			n.done(job)
			// The file is there now, and still serves nobody without the login.
			n.fails(pull(reference+"@"+app("private").Manifest().Digest()), bus.AgentDenied, "wants a login")

			n.shutDown()
			said, err := json.Marshal(n.heard())
			n.check(err)
			if all := fmt.Sprintf("%s %s %+v %#v", &log, said, job.Pull, job.Pull); strings.Contains(all, "hunter") {
				t.Errorf("the login is in %s", all)
			}
		})
	}
}

func TestARateLimitIsWaitedOutOrPassedOn(t *testing.T) {
	n, registry := startNode(t), ocitest.NewRegistry(t)
	one := app("one")
	job := pull(registry.Push("app:1", one.Blobs()...))
	limit := func(times int32, header http.Header) {
		var refused atomic.Int32
		registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if !isFor(r, one.LayerBlobs()[0]) || refused.Add(1) > times {
				next.ServeHTTP(w, r)
				return
			}
			maps.Copy(w.Header(), header)
			w.WriteHeader(http.StatusTooManyRequests)
		})
	}
	for seconds, header := range map[int64]http.Header{
		3600: {"Retry-After": {"3600"}},
		7200: {"Date": {"Mon, 01 Jan 2001 10:00:00 GMT"}, "Retry-After": {"Mon, 01 Jan 2001 12:00:00 GMT"}},
		300:  {"Retry-After": {"0"}},
	} {
		limit(100, header)
		want(t, "pause", n.refusesPull(job, bus.AgentLimited, "rate limit", "a login with a higher limit"), seconds)
	}
	limit(2, http.Header{"Retry-After": {"0"}})
	n.done(job)
	manifests := slices.DeleteFunc(registry.Requests(), func(r string) bool { return !strings.HasPrefix(r, "GET /v2/app/manifests/") })
	want(t, "manifests fetched in four attempts", len(manifests), 1)
}

func TestARegistryThatStallsLeavesNoFile(t *testing.T) {
	one := app("one")
	layer := one.LayerBlobs()[0]
	for name, c := range map[string]struct {
		at   imagetest.Blob
		sent int
	}{"before a layer": {layer, 0}, "in a layer": {layer, 100}, "in the manifest": {one.Manifest(), 100}} {
		t.Run(name, func(t *testing.T) {
			n, registry := newCluster(t).node("pve1"), ocitest.NewRegistry(t)
			n.config.StallLimit = 300 * time.Millisecond
			registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if !isFor(r, c.at) {
					next.ServeHTTP(w, r)
					return
				}
				if w.Header().Set("Content-Type", c.at.MediaType); c.sent > 0 {
					_, _ = w.Write(c.at.Data[:c.sent])
					_ = http.NewResponseController(w).Flush()
				}
				<-r.Context().Done()
			})
			n.start().refusesPull(pull(registry.Push("app:1", one.Blobs()...)), bus.AgentStalled, "sent nothing for 300ms", "--stall-limit")
		})
	}
}

func TestABadImageGivesItsCauseAndLeavesNoFile(t *testing.T) {
	n, registry := newCluster(t).node("pve1"), ocitest.NewRegistry(t)
	n.config.UnpackLimit = 1 << 20
	n.start()
	s390, windows := imagetest.OCI{Architecture: "s390x"}, imagetest.OCI{OS: "windows", Architecture: runtime.GOARCH}
	good, zeros := ocitest.Gzipped(member("etc/os-release", nil)), make([]byte, 600<<10)
	inZstd := func(files []byte) ocitest.Layer {
		return ocitest.Layer{Blob: blob(ocispec.MediaTypeImageLayerZstd, zstd.EncodeTo(nil, files)), Tar: files}
	}
	damaged := ocitest.Gzipped(member("bin/app", noise(1, 1000)))
	registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if isFor(r, damaged.Blob) {
			_, _ = w.Write(noise(2, len(damaged.Data)))
		} else {
			next.ServeHTTP(w, r)
		}
	})
	for name, c := range map[string]struct {
		blobs       []imagetest.Blob
		cause, next string
	}{
		"platforms": {
			slices.Concat(s390.Blobs(), windows.Blobs(), []imagetest.Blob{imagetest.OCIIndex(s390, windows)}),
			"is for linux/s390x, windows/" + runtime.GOARCH + ", and this node is linux/" + runtime.GOARCH, "name a tag that is built for",
		},
		"platform":  {s390.Blobs(), "is for linux/s390x", "name a tag that is built for"},
		"digest":    {ocitest.Image(good, damaged), "the layer " + imagetest.Digest(damaged.Data).Short() + " fails its digest", "push the image again"},
		"diff-id":   {ocitest.Image(ocitest.Layer{Blob: good.Blob}), "does not unpack to the digest", "push the image again"},
		"cut":       {ocitest.Image(ocitest.Layer{Blob: blob(good.MediaType, good.Data[:len(good.Data)-4]), Tar: good.Tar}), "is unusable", "push the image again"},
		"together":  {ocitest.Image(inZstd(imagetest.Archive(member("a", zeros))), inZstd(imagetest.Archive(member("b", zeros)))), "unpack to more", "--unpack-limit"},
		"padded":    {ocitest.Image(inZstd(make([]byte, 2<<20))), "unpack to more", "--unpack-limit"},
		"large":     {ocitest.Image(ocitest.Gzipped(member("a", noise(1, 2<<20)))), "raise its --unpack-limit", ""},
		"chart":     {ocitest.WithManifest(imagetest.OCIManifestType, blob("application/vnd.cncf.helm.config.v1+json", []byte("{}")), good.Blob), "helm", "name a container image"},
		"encrypted": {ocitest.Image(ocitest.Layer{Blob: blob(good.MediaType+"+encrypted", good.Data)}), "+encrypted", "name a container image"},
		"empty":     {ocitest.Image(ocitest.Gzipped()), "holds no file", "name another"},
		"two-disks": {ocitest.Image(ocitest.Gzipped(member("disk/a", disk("a")), member("disk/b", disk("b")))), "2 files in /disk", "the boot disk alone"},
		"no-disk":   {ocitest.Image(ocitest.Gzipped(member("disk/a.qcow2", []byte("<html>")))), "/disk/a.qcow2: the file is a web page", ""},
		"packed":    {ocitest.Image(ocitest.Gzipped(member("disk/a.gz", imagetest.Gzip(disk("a"))))), "another format", "not compressed"},
	} {
		t.Log(name)
		n.refusesPull(pull(registry.Push("app:"+name, c.blobs...)), bus.AgentBadImage, c.cause, c.next)
	}
	n.refusesPull(pull(registry.Host+"/app:mistyped"), bus.AgentNotFound, "no such image", "correct the source's oci")
}
