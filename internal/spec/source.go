package spec

import (
	"fmt"
	"strings"
)

// NewSource makes a Source that can travel as JSON from a file's bytes, whatever
// their encoding. It calls readFile, unless that is nil, for each {file: PATH}.
// Mistakes in the documents themselves are left for Parse to report.
func NewSource(name string, data []byte, readFile func(path string) ([]byte, error)) (Source, Problems) {
	if len(data) > MaxInputBytes {
		return Source{Name: name}, Problems{inputTooLarge(name)}
	}
	text, err := plainText(string(data))
	if err != nil {
		return Source{Name: name}, Problems{err.in(name)}
	}
	r := reader{source: Source{Name: name, Text: text}}
	if readFile == nil || !strings.Contains(strings.ToLower(text), "file") {
		return r.source, nil
	}
	size := len(text)
	for root, err := range roots(text, &budget{}) {
		if err != nil && err.fatal {
			break
		}
		for _, path := range snippetPaths(root) {
			if size += r.attach(path, readSnippet, readFile); size > MaxInputBytes {
				return Source{Name: name}, Problems{inputTooLarge(name)}
			}
		}
		for _, path := range keyPaths(root) {
			if size += r.attach(path, readKey, readFile); size > MaxInputBytes {
				return Source{Name: name}, Problems{inputTooLarge(name)}
			}
		}
	}
	return r.source, tidy(r.problems, nil)
}

func snippetPaths(n *node) (paths []*node) {
	if n != nil && n.parent == nil && n.child("each") != nil {
		for _, replica := range n.child("each").children {
			paths = append(paths, snippetPaths(replica)...)
		}
	}
	for _, key := range []string{"config", "cicustom"} {
		if n != nil {
			n = n.child(key)
		}
	}
	if n == nil {
		return paths
	}
	for _, part := range n.children {
		if path := part.child("file"); path != nil && path.shape == scalar && strings.TrimSpace(path.text) != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

// fileReader returns the bytes of a file that a document names.
type fileReader = func(path string) ([]byte, error)

// attach adds the file that n names to the source, and returns the bytes added.
func (r *reader) attach(n *node, asText func(string, fileReader) (string, error), readFile fileReader) int {
	path := strings.TrimSpace(n.text)
	if _, known := r.source.Files[path]; known {
		return 0
	}
	text, err := asText(path, readFile)
	if err != nil {
		r.fail(n, "%v", err)
		return 0
	}
	put(&r.source.Files, path, text)
	return len(text)
}

func readSnippet(path string, readFile fileReader) (string, error) {
	data, err := readFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the snippet: %w", err)
	}
	if len(data) > MaxSnippetBytes {
		return "", errSnippetTooLarge
	}
	text, bad := plainText(string(data))
	if bad != nil {
		return "", fmt.Errorf("%s, line %d: %s", quote(path), bad.at.line, bad.message)
	}
	return text, nil
}

func sizeOf(s Source) int {
	size := len(s.Text)
	for _, text := range s.Files {
		size += len(text)
	}
	return size
}
