package schema_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"

	"pve-operator/internal/spec"
	"pve-operator/internal/spec/schema"
	"pve-operator/internal/spec/spectest"
)

const committed = "../../../schema/document.schema.json"

var update = flag.Bool("update", false, "write the committed schema again")

func TestTheCommittedSchemaIsCurrent(t *testing.T) {
	want, err := schema.JSON()
	if err == nil && *update {
		err = os.WriteFile(committed, want, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(committed); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the schema is stale (%v); run go test ./internal/spec/schema -update", err)
	}
}

var resolved = sync.OnceValues(func() (*jsonschema.Resolved, error) { return schema.Documents().Resolve(nil) })

// validate reads YAML as an editor does, and returns the first complaint.
func validate(t spectest.TB, text string) error {
	t.Helper()
	s, err := resolved()
	if err != nil {
		t.Fatalf("%v", err)
	}
	var loaded, documents []any
	text = regexp.MustCompile(`(?m)^( +)(\d+):`).ReplaceAllString(text, `$1"$2":`) // An editor takes every key for text.
	if err := yaml.Load([]byte(text), &loaded, yaml.WithAllDocuments()); err != nil {
		t.Fatalf("%v", err)
	}
	if data, err := json.Marshal(loaded); err != nil || json.Unmarshal(data, &documents) != nil {
		t.Fatalf("%v", err)
	}
	for _, document := range documents {
		if err := s.Validate(document); err != nil {
			return err
		}
	}
	return nil
}

func TestWhatIsPrintedFitsTheSchema(t *testing.T) {
	options := spectest.Options{Image: "debian", Disks: []string{"a"}, RootOnly: true}
	documents := rapid.OneOf(spectest.VM("a", options), spectest.Container("a", options), spectest.Disk("a", options))
	rapid.Check(t, func(t *rapid.T) {
		d := documents.Draw(t, "document")
		if err := validate(t, spec.YAML(d)+"---\n"+string(d.Redacted().JSON())); err != nil {
			t.Fatalf("%v\n%s", err, spec.YAML(d))
		}
	})
}

func TestTheExamplesFitTheSchema(t *testing.T) {
	files, _ := filepath.Glob("../../../examples/*.yaml")
	if len(files) == 0 {
		t.Fatal("there are no examples")
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err == nil {
			err = validate(t, string(text))
		}
		if err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func TestAnEditorMarksMistakes(t *testing.T) {
	for _, fields := range []string{
		"kind: Vessel", "kind: Image", "kind: Disk, node: a, size: 20", "kind: Profile, vmid: 100", "kind: VM, onNewImage: always",
		"kind: VM, config: {memroy: 1}", "kind: VM, config: {cores: 0}", "kind: VM, config: {scsi31: a}", "kind: VM, config: {lock: backup}",
		"kind: VM, config: {scsi0: {discrad: on}}", "kind: Container, config: {bios: ovmf}", "kind: Container, config: {mp256: a}",
	} {
		if validate(t, "{name: a, "+fields+"}") == nil {
			t.Errorf("%s passes", fields)
		}
	}
	if err := validate(t, "{name: a, kind: Container, config: {mp255: a, mp9: a, mp10: a}}"); err != nil {
		t.Error(err)
	}
}

// The parser lists a map's fields when it meets a key that is like none of them.
func TestTheSchemaAndTheParserKnowTheSameFields(t *testing.T) {
	defined := schema.Documents().Definitions
	asMap := func(s *jsonschema.Schema) *jsonschema.Schema { return s.AnyOf[len(s.AnyOf)-1] }
	health := asMap(defined["health"])
	for fields, s := range map[string]*jsonschema.Schema{
		"kind: VM, KEY": defined["VM"], "kind: Container, KEY": defined["Container"],
		"kind: Disk, KEY": defined["Disk"], "kind: Image, KEY": defined["Image"], "kind: Notifier, KEY": defined["Notifier"],
		"kind: Image, source: {KEY}": asMap(defined["Image"].Properties["source"]), "kind: Image, rollout: {KEY}": defined["Image"].Properties["rollout"],
		"kind: VM, shutdown: {KEY}": defined["shutdown"], "kind: VM, hooks: {KEY}": defined["hooks"],
		"kind: VM, ha: {KEY}": defined["ha"], "kind: Container, create: {KEY}": defined["create"], "kind: VM, health: {KEY}": health,
		"kind: VM, health: {tcp: {KEY}}": asMap(health.Properties["tcp"]), "kind: VM, health: {http: {KEY}}": asMap(health.Properties["http"]),
	} {
		_, problems := spec.Parse(spec.Source{Text: "{name: a, " + strings.Replace(fields, "KEY", "zzzzzz: 1", 1) + "}"})
		_, listed, _ := strings.Cut(problems.Error(), `"zzzzzz"; use `)
		listed, _, _ = strings.Cut(strings.Replace(listed, " or ", ", ", 1), "\n")
		if diff := cmp.Diff(slices.Sorted(strings.SplitSeq(listed, ", ")), slices.Sorted(slices.Values(s.PropertyOrder))); diff != "" {
			t.Errorf("%s (-parser +schema):\n%s", fields, diff)
		}
	}
}
