package pvesim_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
)

// transcript is a scenario recorded from Proxmox.
type transcript struct {
	Setup map[string]recordedFile
	Steps []step
}

type step struct {
	Auth       string
	Varies     string
	WaitBefore float64 `json:"wait_before_s"`
	Request    struct {
		Method, Path, Encoding string
		Params                 map[string]any
		File                   *recordedFile
	}
	Response struct {
		Status  int
		Reason  string
		Body    any
		Trimmed bool
	}
	Task *struct {
		Exit       string `json:"exitstatus"`
		NotAwaited bool   `json:"not_awaited"`
	}
}

// recordedFile describes a file that a scenario used.
type recordedFile struct {
	Format, Guest, SHA256 string
	Field, Filename       string
	First                 bool
	Backing               string `json:"backing_file"`
	VirtualSize           int64  `json:"virtual_size"`
	FileSize              int    `json:"file_size"`
	Size                  int
}

func readTranscript(t *testing.T, path string) transcript {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	var recorded transcript
	check(t, decode(text, &recorded))
	return recorded
}

func decode(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// bytes makes a file that fits the description. No recorded guest had an agent.
func (f recordedFile) bytes() []byte {
	words := pvesim.WordNoAgent
	if strings.Contains(f.Guest, "ignores") {
		words += pvesim.WordNoShutdown + pvesim.WordNoUnplug
	}
	head := make([]byte, 512)
	switch format, _, _ := strings.Cut(f.Format, " "); format {
	case "qcow2":
		copy(head, "QFI\xfb")
		binary.BigEndian.PutUint64(head[24:], uint64(f.VirtualSize))
		if f.Backing != "" || strings.Contains(f.Format, "backing") {
			head[15] = 1
		}
	case "vmdk":
		copy(head, "KDMV")
		binary.LittleEndian.PutUint64(head[12:], uint64(f.VirtualSize/512))
	case "tgz":
		return pvesim.Archive("tiny.tar.gz", map[string]string{"bin/busybox": words})
	case "gzip":
		return imagetest.Gzip(make([]byte, unpackedSize))
	}
	head = append(head, words...)
	return head[:min(len(head), f.length())]
}

// unpackedSize is the size of the ISO that the recordings also have as a .gz.
const unpackedSize = 356352

func (f recordedFile) length() int { return f.FileSize + f.Size }

// padded is the whole file.
func (f recordedFile) padded() []byte { return imagetest.Raw(f.bytes(), f.length()) }

func (f recordedFile) writeTo(t *testing.T, c *pvesim.Cluster, volid string) {
	t.Helper()
	storage, name, _ := strings.Cut(volid, ":")
	name = strings.NewReplacer("iso/", "template/iso/", "vztmpl/", "template/cache/").Replace(name)
	path := filepath.Join(c.StorageDir("pve1", storage), name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, f.bytes(), 0o644))
	check(t, os.Truncate(path, int64(f.length())))
	if f.Format == "snippet" {
		check(t, os.Chmod(path, 0o755)) // the recorded ones are hook scripts
	}
}

// web serves a scenario's downloads by URL.
type web map[string]recordedFile

func (w web) RoundTrip(r *http.Request) (*http.Response, error) {
	file, ok := w[r.URL.String()]
	switch {
	case !ok:
		return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
	case strings.HasPrefix(file.Format, "gzip"):
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(file.bytes()))}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(file.padded()))}, nil
}

// httpRequest builds a step's request. Each text passes through translate.
func (s step) httpRequest(t *testing.T, c *pvesim.Cluster, translate func(string) string) *http.Request {
	t.Helper()
	form := url.Values{}
	for name, value := range s.Request.Params {
		items, isList := value.([]any)
		if !isList {
			items = []any{value}
		}
		for _, item := range items {
			form.Add(name, translate(fmt.Sprint(item)))
		}
	}
	address := c.URL() + translate(s.Request.Path)
	if strings.HasPrefix(s.Request.Path, "/api2/") {
		address = strings.TrimSuffix(c.URL(), "/api2/json") + s.Request.Path
	}
	body, contentType := []byte(form.Encode()), "application/x-www-form-urlencoded"
	switch method := s.Request.Method; {
	case strings.HasSuffix(s.Request.Encoding, "json"):
		var err error
		body, err = json.Marshal(s.Request.Params)
		check(t, err)
		contentType = "application/json"
	case s.Request.File != nil:
		body, contentType = s.Request.File.multipart(t, form)
	case s.Request.Encoding == "" && (method == http.MethodGet || method == http.MethodDelete):
		address, body = address+"?"+form.Encode(), nil
	}
	request, err := http.NewRequestWithContext(t.Context(), s.Request.Method, address, bytes.NewReader(body))
	check(t, err)
	request.Header = credentials(c, s.Auth)
	request.Header.Set("Content-Type", contentType)
	if s.Request.Encoding == "chunked-json" {
		request.ContentLength = -1
	}
	return request
}

func (f recordedFile) multipart(t *testing.T, form url.Values) (body []byte, contentType string) {
	t.Helper()
	var buffer bytes.Buffer
	parts := multipart.NewWriter(&buffer)
	writeFields := func() {
		for name := range form {
			check(t, parts.WriteField(name, form.Get(name)))
		}
	}
	if !f.First {
		writeFields()
	}
	file, err := parts.CreateFormFile(f.Field, f.Filename)
	check(t, err)
	_, err = file.Write(f.padded())
	check(t, err)
	if f.First {
		writeFields()
	}
	check(t, parts.Close())
	return buffer.Bytes(), parts.FormDataContentType()
}

func credentials(c *pvesim.Cluster, identity string) http.Header {
	token := func(text string) http.Header { return http.Header{"Authorization": {"PVEAPIToken=" + text}} }
	switch identity {
	case "anonymous":
		return http.Header{}
	case "root":
		return c.RootLogin()
	case "root-no-csrf":
		return http.Header{"Cookie": c.RootLogin()["Cookie"]}
	case "wrong-secret-token":
		return token(pvesim.AdminToken + "=wrong")
	case "unknown-token":
		return token("orch@pve!unknown=wrong")
	}
	return token(c.Token(map[string]string{
		"token": pvesim.AdminToken, "auditor-token": pvesim.AuditorToken, "no-rights-token": pvesim.PowerlessToken, "root-token": pvesim.RootToken,
	}[identity]))
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
