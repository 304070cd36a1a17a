// Package guests tests the built programs with real guests: Debian cloud images
// that it builds from Debian's packages, and boots in a sandbox. "make guests" runs it.
//
// The images resemble Debian's genericcloud, and boot by BIOS only. To boot sooner they
// run without CPU mitigations and some timers and generators, and all but Server make no RSA host key.
// They are built again when base.sh or image.sh changes.
package guests

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// A Kind says what an image has on top of a stock cloud image.
type Kind string

// The kinds of image.sh.
const (
	Stock    Kind = "stock"     // nothing, not even a guest agent
	Postgres Kind = "postgres"  // PostgreSQL 17 and the guest agent
	OtherIDs Kind = "other-ids" // the same, and other accounts have the ids that postgres has there
	Panic    Kind = "panic"     // an init that exits, at which the kernel panics
	Worker   Kind = "worker"    // the guest agent, and something that listens on the kubelet's port

	NoDatabase Kind = "no-database" // as Postgres, with a setting at which the server does not start
	Server     Kind = "server"      // as Postgres, listening on the network, and with cloud-init's default modules and host keys
	DropsTable Kind = "drops-table" // as Postgres, with a migration that drops the table t at boot
)

var (
	//go:embed base.sh
	baseScript string
	//go:embed image.sh
	imageScript string
)

// Image returns the path of a qcow2 file whose /etc/image-version holds the kind and the version.
// It is built once for each state of the two scripts, and kept in the user's cache.
func Image(ctx context.Context, kind Kind, version string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "pve-operator", "guests")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	base := filepath.Join(dir, fmt.Sprintf("base-%.6x.tar", sha256.Sum256([]byte(baseScript))))
	if err := build(ctx, base, baseScript); err != nil {
		return "", err
	}
	image := filepath.Join(dir, fmt.Sprintf("%s-%s-%.6x.qcow2", kind, version, sha256.Sum256([]byte(baseScript+imageScript))))
	return image, build(ctx, image, imageScript, base, string(kind), version)
}

// building keeps parallel tests from writing the same file.
var building sync.Mutex

// build runs a script as root, with the file to write as its last argument, unless path exists.
func build(ctx context.Context, path, script string, args ...string) error {
	building.Lock()
	defer building.Unlock()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	partial := fmt.Sprintf("%s.%d.partial", path, os.Getpid())
	defer os.Remove(partial)
	// The namespaces take with them whatever the script leaves mounted or running.
	words := append([]string{"unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script, "sh"}, args...)
	if os.Geteuid() != 0 {
		words = append([]string{"sudo"}, words...)
	}
	if out, err := exec.CommandContext(ctx, words[0], append(words[1:], partial)...).CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", filepath.Base(path), err, strings.TrimSpace(string(out)))
	}
	return os.Rename(partial, path)
}
