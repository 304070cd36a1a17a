package pvesim

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"hash"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

var checksums = map[string]func() hash.Hash{
	"md5": md5.New, "sha1": sha1.New, "sha224": sha256.New224, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New,
}

func init() {
	arrival := schema{
		"content": oneOf("iso vztmpl import").required(), "filename": text().required().upTo(255),
		"checksum":           text().requires("checksum-algorithm"),
		"checksum-algorithm": oneOf("md5 sha1 sha224 sha256 sha384 sha512").requires("checksum"),
	}
	link := schema{"url": matching(`https?://.*`).required(), "verify-certificates": boolean()}
	store, network := needs("/storage/{storage}", "Datastore.AllocateTemplate"), needs("/nodes/{node}", "Sys.AccessNetwork")
	handle("POST "+storagePath+"/upload", arrival, store, (*Cluster).uploadFile)
	handle("POST "+storagePath+"/download-url", arrival.with(link, schema{"compression": oneOf("gz")}),
		func(c *Cluster, r *request) error { return cmp.Or(store(c, r), network(c, r)) }, (*Cluster).downloadFile)
	handle("GET /nodes/{node}/query-url-metadata", link, network, (*Cluster).queryURL)
}

var unsafeInName = regexp.MustCompile(`[^a-zA-Z0-9_.-]`)

// arrivingFile names the target of an upload or download. The complaint is for a storage without the content type.
func (c *Cluster) arrivingFile(r *request, complaint string) (*volume, error) {
	s, err := c.storage(r.node, r.params["storage"])
	if err != nil {
		return nil, err
	}
	content, name := r.params["content"], unsafeInName.ReplaceAllString(path.Base(r.params["filename"]), "_")
	if !s.holds(content) {
		return nil, fail(complaint, s.ID, content)
	}
	v, err := c.volume(r.node, s.ID+":"+content+"/"+name)
	if err != nil {
		return nil, badParam("filename", "invalid filename or wrong extension")
	}
	return v, os.MkdirAll(filepath.Dir(v.file()), 0o755)
}

func checkChecksum(p params, file string) error {
	if !p.has("checksum") {
		return nil
	}
	data, err := os.Open(file)
	if err != nil {
		return err
	}
	defer data.Close()
	sum := checksums[p["checksum-algorithm"]]()
	if _, err := io.Copy(sum, data); err != nil {
		return err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); !strings.EqualFold(got, p["checksum"]) {
		return fail("checksum mismatch: got '%s' != expect '%s'", got, p["checksum"])
	}
	return nil
}

// checkArrival inspects a disk image under the path that errors name.
func checkArrival(v *volume, file, path string) (err error) {
	if v.content == "import" {
		_, err = inspectUntrusted(file, path, v.format)
	}
	return err
}

// uploadFile copies straight to the final name, over any file that is there.
func (c *Cluster) uploadFile(r *request) (any, error) {
	v, err := c.arrivingFile(r, "storage '%s' does not support '%s' content")
	if err != nil {
		return nil, err
	}
	if r.upload == nil {
		return nil, fail("missing temporary file name")
	}
	name := "pveupload-" + strings.ReplaceAll(c.newUUID(), "-", "")
	return r.fork("imgcopy", "", func(w *worker) error {
		spool := filepath.Join(c.options.Dir, name)
		defer os.Remove(spool)
		if err := os.WriteFile(spool, r.upload.data, 0o644); err != nil {
			return err
		}
		if err := cmp.Or(checkChecksum(r.params, spool), checkArrival(v, spool, "/var/tmp/"+name)); err != nil {
			return err
		}
		w.logf("target file: %s", v.path())
		return writeFrom(v.file(), bytes.NewReader(r.upload.data))
	}), nil
}

// downloadFile writes beside the target and renames. It never overwrites.
func (c *Cluster) downloadFile(r *request) (any, error) {
	v, err := c.arrivingFile(r, "storage '%s' is not configured for content-type '%s'")
	if err != nil {
		return nil, err
	}
	return r.fork("download", v.fileName, func(w *worker) error {
		if r.params.has("compression") && v.content != "iso" {
			return fail("decompression not supported for %s", v.content)
		}
		w.logf("downloading %s to %s", r.params["url"], v.path())
		if !v.exists() {
			return w.download(v, r.params)
		}
		if !r.params.has("checksum") {
			return fail("refusing to override existing file '%s'", v.path())
		}
		if err := checkChecksum(r.params, v.file()); err != nil {
			return fail("%w, aborting", err)
		}
		return nil
	}), nil
}

func (w *worker) download(v *volume, p params) error {
	status, data, err := w.fetch(p["url"])
	switch {
	case err != nil:
		return fail("download failed: exit code 4")
	case status != http.StatusOK:
		return fail("download failed: exit code 8")
	}
	suffix := ".tmp_dwnl." + strconv.Itoa(w.task.pid)
	partial := v.file() + suffix
	defer os.Remove(partial)
	if err := os.WriteFile(partial, data, 0o644); err != nil {
		return err
	}
	if err := cmp.Or(w.work(), checkChecksum(p, partial)); err != nil {
		return err
	}
	if p.has("compression") {
		plain, err := gzip.NewReader(bytes.NewReader(data))
		if err == nil {
			err = writeFrom(partial, plain)
		}
		if err != nil {
			return fail("decompression failed: %w", err)
		}
	}
	if err := checkArrival(v, partial, v.path()+suffix); err != nil {
		return fail("failed to verify file: %w", err)
	}
	return os.Rename(partial, v.file())
}

// fetch asks Options.Web, and never the network.
func (w *worker) fetch(url string) (status int, data []byte, err error) {
	web := w.cluster.options.Web
	if web == nil {
		return 0, nil, fail("Network is unreachable")
	}
	w.unlocked(func() {
		var response *http.Response
		if response, err = (&http.Client{Transport: web}).Get(url); err == nil {
			defer response.Body.Close()
			status = response.StatusCode
			data, err = io.ReadAll(response.Body)
		}
	})
	return status, data, err
}

func (c *Cluster) queryURL(r *request) (any, error) {
	status, data, err := r.fetch(r.params["url"])
	switch {
	case err != nil:
		return nil, fail("invalid server response: '500 %w'", err)
	case status != http.StatusOK:
		return nil, fail("invalid server response: '%d %s'", status, http.StatusText(status))
	}
	return object{"filename": path.Base(r.params["url"]), "size": len(data)}, nil
}
