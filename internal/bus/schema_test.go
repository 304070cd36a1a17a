package bus_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"

	"github.com/google/jsonschema-go/jsonschema"
)

// messages are all that docs/nats.md names.
var messages = []any{
	api.ApplyRequest{}, api.ApplyReply{}, api.PlanReply{}, api.GetRequest{}, api.GetReply{}, api.ActionRequest{}, api.ActionReply{},
	api.NodeRequest{}, api.NodeReply{}, api.ExportRequest{}, api.DumpRequest{}, api.DocumentsReply{}, api.EventsRequest{}, api.EventsReply{},
	api.SecretRequest{}, api.SecretReply{}, api.InventoryReply{}, api.PushRequest{}, api.PushReply{}, api.DoctorReply{},
	api.CredentialsRequest{}, api.CredentialsReply{}, api.Error{}, api.Resource{}, api.Audit{}, bus.AgentEvent{},
}

// TestEachMessageHasItsSchema writes them with -update.
func TestEachMessageHasItsSchema(t *testing.T) {
	comments := readComments(t, "../../api/*.go", "../../api/status/*.go", "agent_*.go")
	options := &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[json.RawMessage](): {Type: "object"},
		reflect.TypeFor[netip.Addr]():      {Type: "string"},
		reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
		reflect.TypeFor[status.Phase]():    {Type: "string", Enum: []any{status.Ready, status.Working, status.Waiting, status.Failed, status.Gone}},
	}}
	manual, err := os.ReadFile("../../docs/nats.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, message := range messages {
		typ := reflect.TypeOf(message)
		s, err := jsonschema.ForType(typ, options)
		if err != nil {
			t.Fatal(err)
		}
		s.Schema, s.Title, s.Description = "https://json-schema.org/draft/2020-12/schema", typ.Name(), comments[typ.Name()]
		annotate(s, typ, comments, strings.HasSuffix(typ.Name(), "Request"))
		want, err := json.MarshalIndent(s, "", "  ")
		path := "../../schema/messages/" + typ.Name() + ".json"
		if want = append(want, '\n'); err == nil && flag.Lookup("update").Value.String() == "true" {
			err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, want, 0o644))
		}
		if got, _ := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is out of date (%v); run: go test ./internal/bus -update", path, err)
		}
		if !bytes.Contains(manual, []byte("schema/messages/"+typ.Name()+".json")) {
			t.Errorf("docs/nats.md does not link the schema of %s", typ.Name())
		}
	}
	for _, verb := range slices.Concat(api.ReadVerbs, api.ApplyVerbs, api.AdminVerbs) {
		if !bytes.Contains(manual, []byte("`"+verb+"`")) {
			t.Errorf("docs/nats.md lacks the verb %s", verb)
		}
	}
}

// annotate adds the types' comments. A request may leave fields out and has no others; a later release may add to any other message.
func annotate(s *jsonschema.Schema, typ reflect.Type, comments map[string]string, isRequest bool) {
	switch {
	case typ.Kind() == reflect.Pointer:
		annotate(s, typ.Elem(), comments, isRequest)
	case s.Items != nil:
		annotate(s.Items, typ.Elem(), comments, isRequest)
	case typ.Kind() == reflect.Struct && s.Properties != nil:
		if isRequest {
			s.Required = nil
		} else {
			s.AdditionalProperties = nil
		}
		for field := range typ.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if property := s.Properties[name]; property != nil {
				property.Description = comments[typ.Name()+"."+field.Name]
				annotate(property, field.Type, comments, isRequest)
			} else if field.Anonymous {
				annotate(s, field.Type, comments, isRequest)
			}
		}
	}
}

// readComments returns them by TYPE and TYPE.FIELD.
func readComments(t *testing.T, patterns ...string) map[string]string {
	comments := map[string]string{}
	oneLine := func(groups ...*ast.CommentGroup) string {
		return strings.Join(strings.Fields(cmp.Or(groups...).Text()), " ")
	}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
			if err != nil {
				t.Fatal(err)
			}
			var doc *ast.CommentGroup
			var owner string
			for n := range ast.Preorder(file) {
				switch n := n.(type) {
				case *ast.GenDecl:
					doc = n.Doc
				case *ast.TypeSpec:
					owner, comments[n.Name.Name] = n.Name.Name, oneLine(n.Doc, doc)
				case *ast.Field:
					if n.Tag != nil && len(n.Names) > 0 {
						comments[owner+"."+n.Names[0].Name] = oneLine(n.Doc, n.Comment)
					}
				}
			}
		}
	}
	return comments
}
