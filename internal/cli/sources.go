package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"pve-operator/internal/spec"
)

const standardInput = "-"

var documentExtensions = []string{"yaml", "yml", "json"}

// fileFlags say where the documents are.
type fileFlags struct {
	paths     []string
	recursive bool
}

func addFileFlags(cmd *cobra.Command) *fileFlags {
	f := &fileFlags{}
	cmd.Flags().StringArrayVarP(&f.paths, "file", "f", nil, "a file or folder of documents, or - for standard input; give the `path` of each")
	cmd.Flags().BoolVarP(&f.recursive, "recursive", "R", false, "read the folders inside a folder too")
	_ = cmd.MarkFlagFilename("file", documentExtensions...)
	return f
}

// readSources reads the files that a command line names. Arguments count as
// further files, since that is what a shell makes of -f *.yaml.
func (a *App) readSources(cmd *cobra.Command, f *fileFlags, args []string) ([]spec.Source, error) {
	given := slices.Concat(f.paths, args)
	if len(given) == 0 {
		return nil, usageError(cmd, "name the documents with -f FILE, -f DIR, or -f - for standard input")
	}
	var paths []string
	for _, path := range given {
		found, err := a.expand(path, f.recursive)
		if err != nil {
			return nil, err
		}
		paths = append(paths, found...)
	}

	r := sourceReader{stdin: a.in, seen: map[string]bool{}, snippets: map[string]bool{}}
	for _, path := range paths {
		if err := r.read(path); err != nil {
			return nil, err
		}
	}
	var sources []spec.Source
	var problems spec.Problems
	for _, file := range r.files {
		// A cloud-init snippet is YAML too, and often lies beside its document.
		if !r.snippets[file.identity] || len(file.source.Files) > 0 {
			sources, problems = append(sources, file.source), append(problems, file.problems...)
		}
	}
	return sources, withOtherProblems(problems, sources)
}

// withOtherProblems adds the mistakes in the documents to those of reading
// them, so that a missing snippet does not hide a typo until the next try.
func withOtherProblems(problems spec.Problems, sources []spec.Source) error {
	if len(problems) == 0 {
		return nil
	}
	_, others := spec.Parse(sources...)
	return append(problems, slices.DeleteFunc(others, func(other spec.Problem) bool {
		return slices.ContainsFunc(problems, func(p spec.Problem) bool { return p.File == other.File && p.Line == other.Line })
	})...)
}

// expand returns the files of documents that a path stands for, by name.
func (a *App) expand(path string, recursive bool) ([]string, error) {
	if info, err := os.Stat(path); path == standardInput || err != nil || !info.IsDir() {
		return []string{path}, nil //nolint:nilerr // Reading the file reports it.
	}
	var files []string
	skipped := map[string]bool{}
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		folder, _, nested := strings.Cut(name, "/")
		hidden := name != "." && strings.HasPrefix(filepath.Base(name), ".")
		switch {
		case hidden && entry.IsDir():
			return fs.SkipDir
		case err != nil && (recursive || name == "."):
			return fmt.Errorf("read the folder %s: %w", path, err)
		case hidden || entry.IsDir() || !slices.Contains(documentExtensions, strings.ToLower(strings.TrimPrefix(filepath.Ext(name), "."))):
		case recursive || !nested:
			files = append(files, filepath.Join(path, name))
		case !skipped[folder]:
			skipped[folder] = true
			a.notes([]string{fmt.Sprintf("the folder %s was not read; add -R to read it too", filepath.Join(path, folder))})
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("the folder %s holds no .yaml, .yml or .json file", path)
	}
	return files, err
}

type sourceFile struct {
	identity string
	source   spec.Source
	problems spec.Problems
}

type sourceReader struct {
	stdin io.Reader
	files []sourceFile
	size  int
	// seen and snippets hold identities.
	seen, snippets map[string]bool
}

func (r *sourceReader) read(path string) error {
	file := sourceFile{identity: identity(path)}
	if r.seen[file.identity] {
		return nil
	}
	r.seen[file.identity] = true

	name, data, err := r.contents(path)
	if err != nil {
		return err
	}
	if r.size += len(data); r.size > spec.MaxInputBytes {
		return fmt.Errorf("%s: the input is larger than %d MiB; apply it in parts", name, spec.MaxInputBytes>>20)
	}
	file.source, file.problems = spec.NewSource(name, data, func(snippet string) ([]byte, error) {
		if !filepath.IsAbs(snippet) {
			snippet = filepath.Join(filepath.Dir(path), snippet)
		}
		r.snippets[identity(snippet)] = true
		return readUpTo(snippet, spec.MaxSnippetBytes)
	})
	r.files = append(r.files, file)
	return nil
}

func (r *sourceReader) contents(path string) (name string, data []byte, err error) {
	if path != standardInput {
		data, err = readUpTo(path, spec.MaxInputBytes)
		return path, data, err
	}
	if data, err = io.ReadAll(io.LimitReader(r.stdin, spec.MaxInputBytes+1)); err != nil {
		err = fmt.Errorf("read standard input: %w", err)
	}
	return "stdin", data, err
}

// readUpTo reads one byte past the limit, so that the caller can tell it was passed.
func readUpTo(path string, limit int64) (data []byte, err error) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, limit+1))
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("%s: %w", path, cause.Err)
	}
	return data, err
}

// identity is the same for every path that leads to one file.
func identity(path string) string {
	if path == standardInput {
		return path
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
