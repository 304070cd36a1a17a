package spec_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"testing"
	"testing/fstest"

	"pve-operator/internal/spec"
)

const (
	password    = "hunter2"
	withSecrets = vm + "config: {cipassword: " + password + ", cicustom: {user: {text: token}}}\n---\n" +
		container + "create: {password: " + password + "}"
)

func TestAPasswordNeverPrintsByAccident(t *testing.T) {
	var out strings.Builder
	for _, d := range parse(t, withSecrets) {
		for _, value := range []any{d, *d, d.Guest, *d.Guest, d.Guest.Create, d.Guest.Password, d.Guest.Create.Password, spec.Secret{Text: password}} {
			for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
				fmt.Fprintf(&out, verb, value)
			}
			if err := json.NewEncoder(&out).Encode(value); err != nil {
				t.Fatal(err)
			}
			slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
			slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
		}
		fmt.Fprintf(&out, "%s %s %s", d.Redacted().JSON(), d.Brief().JSON(), spec.YAML(d.Redacted()))
	}
	if strings.Contains(out.String(), password) {
		t.Error(out.String())
	}
}

func TestAMistypedPasswordIsNotRepeatedInItsProblem(t *testing.T) {
	for _, config := range []string{
		"cipassword: *PW", "cipassword: !PW x", "cipassword: {PW}", "cipassword: [PW]", `cipassword: "PW\tx"`, "cipassword: 'PW",
		"cipassword: {secret: /PW}", "cipassword: {hidden: PW}", "cipassword: PW: x", "cipassword: @PW", "cipasword: PW",
		"{cipassword:PW}", "{cipassword=PW}", "{cipassword PW}", "{cipassword: a,PW}", "{cipassword: a,PW=}", "cipassword:PW", "extra: {cipassword: PW}",
		"cicustom: {user: 'password: PW'}", "sshkeys: '-----BEGIN PRIVATE KEY----- PW'",
	} {
		if problems := refusal(t, vm+"config:\n  "+strings.ReplaceAll(config, "PW", password)); strings.Contains(problems.Error(), password) {
			t.Errorf("%s: %v", config, problems)
		}
	}
}

func TestAHiddenDocumentAppliesBackWithoutLoss(t *testing.T) {
	for _, d := range parse(t, withSecrets) {
		original := string(d.JSON())
		if brief := string(d.Brief().JSON()); strings.Contains(brief, "token") {
			t.Errorf("a snippet shows in %s", brief)
		}
		for _, hidden := range []*spec.Document{d.Redacted(), d.Brief()} {
			if got := parse(t, spec.YAML(hidden))[0].WithSecretsOf(d); string(got.JSON()) != original {
				t.Errorf("got %s, want %s", got.JSON(), original)
			}
		}
		changed := parse(t, strings.ReplaceAll(original, password, "another"))[0]
		if got := changed.WithSecretsOf(d); !got.Equal(changed) {
			t.Errorf("the stored password replaced a new one: %s", got.JSON())
		}
	}
}

func TestSnippetFilesTravelWithTheirSource(t *testing.T) {
	files := fstest.MapFS{"user.yaml": {Data: []byte("\uFEFF#cloud-config\r\n")}, "logo.png": {Data: []byte("\x89PNG")}}
	read := func(path string) ([]byte, error) { return fs.ReadFile(files, path) }
	source, problems := spec.NewSource("a.yaml", []byte(vm+"Config:\n  CICustom: {User: {File: user.yaml}}"), read)
	if problems != nil {
		t.Fatal(problems)
	}
	documents, problems := spec.Parse(source)
	if problems != nil {
		t.Fatal(problems)
	}
	if got := documents[0].Guest.Snippets["user"]; got != "#cloud-config\n" {
		t.Errorf("got %q", got)
	}

	_, problems = spec.NewSource("a.yaml", []byte(vm+"config:\n  cicustom:\n    user: {file: gone.yaml}\n    meta: {file: logo.png}"), read)
	want := "a.yaml:6:18: config.cicustom.user.file: cannot read the snippet: open gone.yaml: file does not exist\n" +
		`a.yaml:7:18: config.cicustom.meta.file: "logo.png", line 1: this is not UTF-8 text; save the file as UTF-8`
	if problems.Error() != want {
		t.Error(problems)
	}
}
