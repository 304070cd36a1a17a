package rootonly

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"pve-operator/internal/pve/option"
)

// ListFile is where a node's root lists what is allowed.
const ListFile = "/etc/pve-operator/root.allow"

// MaxListSize bounds that file.
const MaxListSize = 64 << 10

// Entry is one thing that a list allows.
type Entry struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

// String returns the entry as a line of the list.
func (e Entry) String() string { return string(e.Kind) + " " + e.Name }

// List is what a node's root allows. An empty one allows nothing.
type List []Entry

// Covers reports whether an entry allows another. A folder covers what is in it.
func (l List) Covers(wanted Entry) bool {
	return slices.ContainsFunc(l, func(e Entry) bool {
		return e == wanted || (e.Kind == wanted.Kind && (e.Kind == Path || e.Kind == Device) && IsWithin(wanted.Name, e.Name))
	})
}

// IsWithin reports whether a clean path is a folder, or lies in it.
func IsWithin(name, folder string) bool {
	return name == folder || strings.HasPrefix(name, strings.TrimSuffix(folder, "/")+"/")
}

var (
	comment   = regexp.MustCompile(`(^|\s)#.*`)
	entryLine = regexp.MustCompile(`^([A-Za-z]+)[\s:=]+(\S.*)$`)
	fileType  = regexp.MustCompile(`^mount=\w+$`)
)

// ParseList reads the text of a list. One bad line makes it fail as a whole.
func ParseList(text string) (List, error) {
	if len(text) > MaxListSize {
		return nil, fmt.Errorf("it is larger than %d KiB", MaxListSize>>10)
	}
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, errors.New("it is not UTF-8 text")
	}
	text = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(text)
	var list List
	for i, line := range strings.Split(text, "\n") {
		if line = unquote(strings.TrimSpace(comment.ReplaceAllString(line, ""))); line == "" {
			continue
		}
		entries, err := parseLine(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		list = append(list, entries...)
	}
	return list, nil
}

func unquote(text string) string {
	if len(text) > 2 && (text[0] == '"' || text[0] == '\'') && text[len(text)-1] == text[0] {
		return text[1 : len(text)-1]
	}
	return text
}

func parseLine(line string) (List, error) {
	if words := entryLine.FindStringSubmatch(line); words != nil {
		switch kind, name := Kind(strings.ToLower(words[1])), unquote(words[2]); kind {
		case Path, Device:
			return List{{kind, path.Clean(name)}}, checkPath(kind, name)
		case Feature:
			return parseFeatures(name)
		case Hookscript:
			_, err := Change{Guest: option.VM, Key: "hookscript", To: option.Value{option.Scalar: name}}.Text()
			return List{{kind, name}}, err
		}
	}
	return nil, fmt.Errorf("%.80q is not path, device, feature or hookscript, followed by a name", line)
}

func checkPath(kind Kind, name string) error {
	switch inDev := IsWithin(path.Clean(name), "/dev"); {
	case !path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), ".."):
		return fmt.Errorf("%.80q is not a full path, or has .. in it", name)
	case strings.ContainsAny(name, "*?"):
		return fmt.Errorf("%.80q has a wildcard, but a folder covers all that is in it already", name)
	case strings.ContainsRune(name, ',') || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("%.80q has a comma or a tab, but a line takes one path", name)
	case kind == Device && !inDev:
		return fmt.Errorf("the device %.80q is not under /dev", name)
	case kind == Path && inDev:
		return fmt.Errorf("%.80q is under /dev, so its line begins with device", name)
	}
	return nil
}

// idMap is listed as a feature, although it is a sub-key of a mount point.
const idMap = "idmap"

func parseFeatures(text string) (list List, _ error) {
	features, _ := option.For(option.Container).Lookup("features")
	switches := append(slices.DeleteFunc(features.SubKeyNames(), func(name string) bool { return name == "mount" }), idMap)
	for _, word := range strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		names := []string{strings.TrimSuffix(word, "=1")}
		if types, mounts := strings.CutPrefix(word, "mount="); mounts {
			names = mountFeatures(types)
		}
		for _, name := range names {
			if !slices.Contains(switches, name) && !fileType.MatchString(name) {
				return nil, fmt.Errorf("%.80q is not one of the features %s and mount=TYPE", word, strings.Join(switches, ", "))
			}
			list = append(list, Entry{Feature, name})
		}
	}
	return list, nil
}

func mountFeatures(types string) (names []string) {
	for name := range strings.SplitSeq(types, ";") {
		names = append(names, "mount="+strings.ToLower(name))
	}
	return names
}
