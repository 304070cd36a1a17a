package cli

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"pve-operator/api"
)

func TestASecretIsReadAsPeopleSaveIt(t *testing.T) {
	for saved, want := range map[string]string{
		"pä ss": "pä ss", "pä ss\n": "pä ss", "\ufeffpä ss\r\n": "pä ss", " two\r\nlines \r\n": " two\nlines ",
		"\xff\xfep\x00\xe4\x00\r\x00\n\x00": "pä",
	} {
		s := newStage(t)
		(<-s.start(func(a *App) { a.in = strings.NewReader(saved) }, "secret set a")).expect(t, 0)
		s.run("secret set a -f "+filepath.Join(folder(t, "value", saved), "value")).expect(t, 0)
		request, _ := json.Marshal(api.SecretRequest{Set: "a", Value: want})
		if got := s.received(api.VerbSecret); got != string(request)+"\n"+string(request) {
			t.Errorf("%q was sent as %s", saved, got)
		}
	}
}

func TestABadSecretIsNeitherSentNorRepeated(t *testing.T) {
	s := newStage(t)
	for _, c := range []struct{ line, input, want string }{
		{"secret set a hunter2", "", "never its value"},
		{"secret set a=hunter2", "", "a secret's name"},
		{"secret set a -hunter2", "", ""},
		{"secret set a --value=hunter2", "", "only from --file"},
		{"secret set a", "\r\n", "empty"},
		{"secret set a", "hunter2\xff", "UTF-8"},
		{"secret set a", strings.Repeat("hunter2\r\n", api.MaxSecretBytes), "64 KiB"},
	} {
		got := <-s.start(func(a *App) { a.in = strings.NewReader(c.input) }, c.line)
		if got.expect(t, 1, c.want); strings.Contains(got.stdout+got.stderr, "unter2") {
			t.Errorf("%s printed %+v", c.line, got)
		}
	}
	if got := s.received(api.VerbSecret); got != "" {
		t.Errorf("the orchestrator got %s", got)
	}
}
