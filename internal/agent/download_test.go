package agent_test

import (
	"bytes"
	"crypto/sha512"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
)

// publisher is a web server with files, which notes how each request was made.
type publisher struct {
	*httptest.Server
	mu       sync.Mutex
	files    map[string][]byte
	requests []string
	// afterHalf, if set, is called in place of sending the second half of one answer.
	afterHalf func()
}

func newPublisher(tb testing.TB) *publisher {
	p := &publisher{files: map[string][]byte{}}
	p.Server = httptest.NewServer(p)
	tb.Cleanup(p.Close)
	return p
}

func (p *publisher) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	how := r.URL.Path + " " + r.Header.Get("Range")
	if r.Header.Get("If-None-Match") != "" {
		how += "if changed"
	}
	p.requests = append(p.requests, strings.TrimSpace(how))
	data, found := p.files[r.URL.Path]
	if !found {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("ETag", strconv.Quote(imagetest.Digest(data).Short()))
	if p.afterHalf == nil {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
		return
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	_, _ = w.Write(data[:len(data)/2])
	p.afterHalf()
	p.afterHalf = nil
}

func (p *publisher) put(path string, data []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.files[path] = data
}

func (p *publisher) asked() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	requests := p.requests
	p.requests = nil
	return requests
}

func (p *publisher) job(path string) bus.AgentJob {
	return bus.AgentJob{Download: &bus.DownloadJob{URL: p.URL + path, To: target("")}}
}

func TestAURLIsDownloadedAgainOnlyWhenItChanged(t *testing.T) {
	n, p := startNode(t), newPublisher(t)
	p.put("/latest.qcow2", disk("one"))
	first := n.done(p.job("/latest.qcow2"))
	want(t, "volume", first.Volume, "local:import/latest.qcow2")
	want(t, "verdict", first.Checksum.State, image.Unverified)
	n.restart()
	want(t, "unchanged", n.done(p.job("/latest.qcow2")), first)
	want(t, "bytes received", n.metric("transfer_bytes_total"), 0)

	p.put("/latest.qcow2", disk("two"))
	second := n.done(p.job("/latest.qcow2"))
	want(t, "name", second.Name, "latest.qcow2")
	n.wantBytes(first, disk("one"))
	n.wantBytes(second, disk("two"))

	n.check(os.Remove(n.pathOf(second)))
	n.wantBytes(n.done(p.job("/latest.qcow2")), disk("two"))
	want(t, "requests", p.asked(), []string{"/latest.qcow2", "/latest.qcow2 if changed", "/latest.qcow2 if changed", "/latest.qcow2"})
}

func TestADownloadIsCheckedAgainstItsChecksum(t *testing.T) {
	n, p := startNode(t), newPublisher(t)
	p.put("/a.qcow2", disk("a"))
	job := p.job("/a.qcow2")
	job.Download.To.Name = "renamed.qcow2"
	job.Download.Checksum = string(imagetest.Digest(disk("b")))
	n.fails(job, bus.AgentBadImage, "but should be")
	job.Download.Checksum = "sha512:" + imagetest.Digest(disk("a")).Hex()
	n.fails(job, bus.AgentInvalid, "128 hex digits")
	job.Download.Checksum, job.Download.ChecksumURL = "", p.URL+"/SHA512SUMS"
	n.fails(job, bus.AgentNotFound, "SHA512SUMS: the server answered 404")
	p.put("/SHA512SUMS", fmt.Appendf(nil, "%x  b.qcow2\n", sha512.Sum512(disk("b"))))
	n.fails(job, bus.AgentBadImage, "no SHA-256 or SHA-512 for a.qcow2")
	want(t, "files", n.names("local/import"), nil)

	p.put("/SHA512SUMS", fmt.Appendf(nil, "%x  a.qcow2\r\n", sha512.Sum512(disk("a"))))
	file := n.done(job)
	want(t, "verdict", file.Checksum.State, image.Verified)
	p.asked()
	want(t, "asked again", n.done(job), file)
	job.Download.Checksum, job.Download.ChecksumURL = string(file.Digest), ""
	want(t, "asked by digest", n.done(job), file)
	want(t, "requests", p.asked(), []string{"/SHA512SUMS"})
}

func TestABrokenDownloadIsResumedUnlessItsFileChanged(t *testing.T) {
	n, p := startNode(t), newPublisher(t)
	one, two := noise(1, 1<<20), noise(2, 1<<20)
	p.files["/a.raw"], p.files["/b.raw"], p.afterHalf = one, one, func() {}
	n.wantBytes(n.done(p.job("/a.raw")), one)
	want(t, "requests", p.asked(), []string{"/a.raw", "/a.raw bytes=524288-"})
	want(t, "bytes received", n.metric("transfer_bytes_total"), float64(len(one)))

	p.afterHalf = func() { p.files["/b.raw"] = two }
	n.wantBytes(n.done(p.job("/b.raw")), two)
	want(t, "files", n.names("local/import"), []string{"a.raw", "b.raw"})
}

func TestABadDownloadSaysWhyAndShowsNoSecret(t *testing.T) {
	n, p := newCluster(t).node("pve1"), newPublisher(t)
	n.config.UnpackLimit = 1 << 20
	n.start()
	p.put("/page.qcow2", []byte("<html>Sign in</html>"))
	p.put("/large.raw", make([]byte, 2<<20))
	n.fails(p.job("/page.qcow2"), bus.AgentBadImage, "a web page")
	n.fails(p.job("/large.raw"), bus.AgentBadImage, "--unpack-limit")
	n.fails(p.job("/"), bus.AgentInvalid, "plain file name")
	job := p.job("")
	job.Download.URL = "file://" + n.path("pve/storage.cfg")
	n.fails(job, bus.AgentInvalid, "http or https")

	job.Download.URL = strings.Replace(p.URL, "//", "//ci:SECRET@", 1) + "/gone.qcow2?signature=SECRET"
	n.fails(job, bus.AgentNotFound, p.URL+"/gone.qcow2: the server answered 404")
	untrusted := httptest.NewUnstartedServer(p)
	untrusted.Config.ErrorLog = log.New(t.Output(), "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	job.Download.URL = untrusted.URL + "/a.qcow2?signature=SECRET"
	n.fails(job, bus.AgentUnavailable, untrusted.URL+"/a.qcow2: tls: failed to verify certificate")
	want(t, "files", n.names("local/import"), nil)
}

func TestADownloadUsesTheDatacentersProxy(t *testing.T) {
	for _, variable := range []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"} {
		if os.Getenv(variable) != "" {
			t.Skipf("%s takes precedence", variable)
		}
	}
	n, origin, proxy := startNode(t), newPublisher(t), newPublisher(t)
	proxy.put("/a.qcow2", disk("a"))
	n.replace("pve/datacenter.cfg", "keyboard: de\nhttp_proxy: "+proxy.URL+"/\n")
	n.wantBytes(n.done(origin.job("/a.qcow2")), disk("a"))
	want(t, "direct requests", origin.asked(), nil)
}
