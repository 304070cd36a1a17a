package jobs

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

const downloadCacheVersion = 1

// downloadCache is what the agent stores about one URL or one digest in a registry, so that it can ask whether the
// file has changed, and resume a partial one. Losing it costs a download.
type downloadCache struct {
	Version int          `json:"version"`
	Whole   validator    `json:"whole"` // of the version with these hashes
	Digest  image.Digest `json:"digest,omitempty"`
	SHA512  string       `json:"sha512,omitempty"`
	Partial string       `json:"partial,omitempty"` // If-Range for the temp file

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

func (r *Runner) loadDownloadCache(key string) *downloadCache {
	var c downloadCache
	path := filepath.Join(r.StateDir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(key))))
	if text, err := os.ReadFile(path); err != nil || json.Unmarshal(text, &c) != nil || c.Version != downloadCacheVersion {
		c = downloadCache{Version: downloadCacheVersion}
	}
	c.path, c.log = path, r.Log
	return &c
}

func (c *downloadCache) save() {
	text, err := json.Marshal(c)
	if err == nil {
		err = renameio.WriteFile(c.path, text, 0o600, renameio.WithTempDir(filepath.Dir(c.path)))
	}
	if err != nil {
		// An outdated cache could pair the temp file with another version's tag.
		_ = os.Remove(c.path)
		c.log.Warn("cannot remember a download, so it may be repeated; make room in the state folder", "error", err)
	}
}
