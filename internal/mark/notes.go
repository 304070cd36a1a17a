package mark

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"pve-operator/internal/rawjson"
)

// MaxNotes is the most that Proxmox stores as a guest's notes, in characters.
const MaxNotes = 8192

// The block is fenced as Markdown code, which is how the web UI shows notes.
// Each line inside is a field's name, a colon, and its value as JSON.
const (
	opening = "```pve-operator"
	closing = "```"
	// margin may surround the opening. Join and Split must agree on it.
	margin = " \t\r"
)

// A line of the user's that looks like our opening gets one more backslash on
// the way in, and loses it on the way out. So no text can forge a block.
var (
	lookalike = regexp.MustCompile(`(?m)^([` + margin + `]*)(\\*` + opening + `)`)
	escaped   = regexp.MustCompile(`(?m)^([` + margin + `]*)\\(\\*` + opening + `)`)
)

// The preface tells whoever opens the guest in Proxmox what to expect. It names the
// vmid, so that it stays true in the notes of a clone.
const preface = "pve-operator manages guest %d as `%s`, and undoes edits to the options that its document names."

// prefaces finds it at the start of any line, since people write above it, with the blank line that follows.
var prefaces = regexp.MustCompile(`(?m)^(?:` + strings.NewReplacer("%d", `\d+`, "%s", `\w+ [\w.-]+`).Replace(regexp.QuoteMeta(preface)) + `[ \t]*)+(?:\r?\n){0,2}`)

// Join returns the notes that hold the user's text and the mark, if there is one.
// A guest's begin with the preface, unless an operation could come to need its room.
func Join(text string, m *Mark) string {
	notes := lookalike.ReplaceAllString(strings.TrimRight(text, " \t\r\n"), `$1\$2`)
	if m == nil {
		return notes
	}
	if notes != "" {
		notes += "\n\n"
	}
	if notes += m.String(); m.Role == RoleGuest && utf8.RuneCountInString(notes) <= MaxNotes/2 {
		return fmt.Sprintf(preface, m.VMID, m.Ref()) + "\n\n" + notes
	}
	return notes
}

// String returns the fenced block.
func (m *Mark) String() string {
	object, _ := json.Marshal(m) // A Mark can always be encoded.
	block := []byte(opening + "\n")
	for name, value := range rawjson.Value(object).Members() {
		block = fmt.Appendf(block, "%s: %s\n", name, []byte(value))
	}
	return string(block) + closing
}

// Equal reports whether a mark says nothing that the written one does not. Version 1
// has no serials, and an upgrade must not write to every guest for them.
func (m *Mark) Equal(written *Mark) bool {
	if reflect.DeepEqual(m, written) {
		return true
	}
	if written.Version == 1 {
		m = m.Clone()
		for i := range m.Volumes {
			m.Volumes[i].Serial = ""
		}
	}
	return m.String() == written.String()
}

// Revised returns the mark as it is to be written over another, which may be nil.
func (m *Mark) Revised(written *Mark) *Mark {
	revised := *m
	revised.Version, revised.Revision = Version, max(m.Revision, cmp.Or(written, m).Revision)+1
	return &revised
}

// Split takes notes apart into the user's text and the mark, which is nil if
// there is none. The preface is neither. The text is returned even when the block cannot be read.
func Split(notes string) (text string, m *Mark, err error) {
	var kept []string
	var blocks [][]string
	lines := strings.Split(notes, "\n")
	for len(lines) > 0 {
		line := lines[0]
		lines = lines[1:]
		if strings.Trim(line, margin) != opening {
			kept = append(kept, line)
			continue
		}
		end := slices.IndexFunc(lines, func(line string) bool { return strings.TrimSpace(line) == closing })
		if end < 0 {
			err = errors.New("the pve-operator block in its notes is not closed")
			continue
		}
		blocks, lines = append(blocks, lines[:end]), lines[end+1:]
	}
	text = prefaces.ReplaceAllString(strings.Join(kept, "\n"), "")
	text = escaped.ReplaceAllString(strings.TrimRight(text, " \t\r\n"), `$1$2`)

	switch {
	case err != nil || len(blocks) == 0:
		return text, nil, err
	case len(blocks) > 1:
		return text, nil, fmt.Errorf("its notes hold %d pve-operator blocks", len(blocks))
	}
	m, err = decode(blocks[0])
	return text, m, err
}

// ErrNewer means that a later release wrote the block.
var ErrNewer = errors.New("a newer release of pve-orchestrator wrote its notes")

func decode(lines []string) (*Mark, error) {
	fields := map[string]json.RawMessage{}
	for _, line := range lines {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, value, _ := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		if fields[name] != nil || !json.Valid([]byte(value)) {
			return nil, fmt.Errorf("the line %.40q of the pve-operator block in its notes is damaged", line)
		}
		fields[name] = json.RawMessage(value)
	}
	var version int
	if json.Unmarshal(fields["version"], &version) == nil && version > Version {
		return nil, ErrNewer
	}

	object, _ := json.Marshal(fields) // Each value was found valid above.
	var m Mark
	if err := json.Unmarshal(object, &m); err != nil {
		return nil, fmt.Errorf("the pve-operator block in its notes is damaged: %w", err)
	}
	if lack := m.lack(); lack != "" {
		return nil, fmt.Errorf("the pve-operator block in its notes has no %s", lack)
	}
	return &m, nil
}
