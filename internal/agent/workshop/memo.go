package workshop

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"pve-operator/internal/image"
)

const memoVersion = 1

// memo is what the agent remembers of one URL, so that it can ask whether the
// file has changed, and go on with half of one. Losing it costs a download.
type memo struct {
	Version int          `json:"version"`
	Whole   validator    `json:"whole"` // of the version with these hashes
	Digest  image.Digest `json:"digest,omitempty"`
	SHA512  string       `json:"sha512,omitempty"`
	Partial string       `json:"partial,omitempty"` // If-Range for the draft

	path string
	log  *slog.Logger
}

// validator is how a server identifies one version of a file.
type validator struct {
	ETag         string `json:"etag,omitempty"`
	LastModified string `json:"lastModified,omitempty"`
}

func validatorOf(response *http.Response) validator {
	return validator{ETag: response.Header.Get("ETag"), LastModified: response.Header.Get("Last-Modified")}
}

// forRange passes over a weak tag, which does not promise the same bytes.
func (v validator) forRange() string {
	if v.ETag != "" && !strings.HasPrefix(v.ETag, "W/") {
		return v.ETag
	}
	return v.LastModified
}

func (w *Workshop) recall(key string) *memo {
	var m memo
	path := filepath.Join(w.StateDir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(key))))
	if text, err := os.ReadFile(path); err != nil || json.Unmarshal(text, &m) != nil || m.Version != memoVersion {
		m = memo{Version: memoVersion}
	}
	m.path, m.log = path, w.Log
	return &m
}

func (m *memo) save() {
	text, err := json.Marshal(m)
	if err == nil {
		err = renameio.WriteFile(m.path, text, 0o600, renameio.WithTempDir(filepath.Dir(m.path)))
	}
	if err != nil {
		// An outdated one could pair the draft with another version's tag.
		_ = os.Remove(m.path)
		m.log.Warn("cannot remember a download, so it may be repeated; make room in the state folder", "error", err)
	}
}
