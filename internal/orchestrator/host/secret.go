package host

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"pve-operator/api"
)

var errNoFile = errors.New("the orchestrator has no such file")

// Secret returns the text of the file of that name in the first of dirs that has
// one, less a BOM and one last line break. No error holds any of the text.
func Secret(dirs []string, name string) (string, error) {
	if !isFileName(name) {
		return "", fmt.Errorf("secret %q: give the name of a file in the secrets folder, not a path", name)
	}
	dirs = slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return dir == "" })
	if len(dirs) == 0 {
		return "", fmt.Errorf("%w as %s, having no --secrets-dir", errNoFile, name)
	}
	for _, dir := range dirs {
		text, err := readSecret(filepath.Join(dir, name))
		if err == nil {
			return text, nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("secret %q: %w", name, err)
		}
	}
	return "", fmt.Errorf("%w as %s in %s", errNoFile, name, strings.Join(dirs, " or "))
}

func readSecret(path string) (string, error) {
	// Opening a pipe would wait for its writer.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, api.MaxSecretBytes+1))
	if err != nil {
		return "", err
	}
	text := strings.TrimPrefix(string(data), "\ufeff")
	text = strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")
	switch {
	case len(data) > api.MaxSecretBytes:
		return "", fmt.Errorf("%s is larger than %d KiB", path, api.MaxSecretBytes>>10)
	case !utf8.ValidString(text), strings.ContainsRune(text, 0):
		return "", fmt.Errorf("%s is not UTF-8 text; if it is UTF-16, save it again as UTF-8", path)
	case text == "":
		return "", fmt.Errorf("%s is empty; write the secret into it", path)
	}
	return text, nil
}
