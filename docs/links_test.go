// Package docs_test checks that whatever points into the manual arrives.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("..")

	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	heading   = regexp.MustCompile(`(?m)^#+ (.+)$`)
	link      = regexp.MustCompile(`\]\(([^)\s:]+)\)`)
	// mention is a page that a message, a comment or an alert names, perhaps with a section's anchor or title.
	mention = regexp.MustCompile(`(?:"([^"]+)" in )?\b(docs/[\w-]+\.md)(#[\w-]+)?`)
	// notInAnchor is what GitHub drops from a heading.
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestEveryLinkResolves(t *testing.T) {
	links := 0
	for _, page := range files(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			target, section, _ := strings.Cut(match[1], "#")
			if target == "" {
				target = path.Base(page)
			}
			check(t, page, path.Join(path.Dir(page), target), section)
			links++
		}
	}
	if links == 0 {
		t.Error("found no link")
	}
}

func TestEveryPageThatTheCodeNamesExists(t *testing.T) {
	mentions := 0
	for _, file := range files(t, ".go", ".yml", ".yaml", ".json", ".env", ".service", ".sh", "") {
		for line := range strings.Lines(read(t, file)) {
			if !strings.Contains(line, "docs/") { // The pattern is too slow for all the source.
				continue
			}
			for _, match := range mention.FindAllStringSubmatch(line, -1) {
				check(t, file, match[2], anchor(match[1]+match[3]))
				mentions++
			}
		}
	}
	if mentions == 0 {
		t.Error("found no mention of a page")
	}
}

func check(t *testing.T, from, target, section string) {
	t.Helper()
	if _, err := fs.Stat(repository, target); err != nil {
		t.Errorf("%s points to %s, which does not exist", from, target)
		return
	}
	isSection := func(match []string) bool { return anchor(match[1]) == section }
	if section != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(prose(t, target), -1), isSection) {
		t.Errorf("%s points to %s#%s, and that page has no such heading", from, target, section)
	}
}

func anchor(title string) string {
	return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title), ""), " ", "-")
}

// files lists the sources with one of some extensions, and nothing that a build wrote.
func files(t *testing.T, extensions ...string) (found []string) {
	t.Helper()
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (slices.Contains([]string{"bin", "dist", "testdata"}, entry.Name()) || name != "." && name[0] == '.'):
			return fs.SkipDir
		case entry.Type().IsRegular() && slices.Contains(extensions, path.Ext(name)):
			found = append(found, name)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func prose(t *testing.T, page string) string {
	t.Helper()
	return codeBlock.ReplaceAllString(read(t, page), "")
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
