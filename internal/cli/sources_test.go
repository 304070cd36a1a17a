package cli

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/spec"
)

func TestValidate(t *testing.T) {
	withSnippet := vmDocument("db") + "config:\n  cicustom: {user: {file: init/db.yaml}}\n"
	dir := folder(t,
		"good/a.yaml", vmDocument("a")+"---\n"+vmDocument("b"),
		"good/c.JSON", `{"kind": "VM", "name": "c", "node": "pve1"}`,
		"good/README.md", "not a document",
		"good/.hidden.yaml", "not a document",
		"good/.git/config.yaml", "not a document",
		"good/old/d.yml", vmDocument("d"),
		"snippet/db.yaml", withSnippet,
		"snippet/init/db.yaml", "#cloud-config\npackages: [postgresql]\n",
		"bad/a.yaml", vmDocument("a")+"config:\n  memroy: 1\n",
		"bad/db.yaml", withSnippet,
		"empty/notes.txt", "",
		"huge.yaml", strings.Repeat("#", spec.MaxInputBytes+1),
	)
	t.Chdir(dir)
	for line, c := range map[string]struct {
		code int
		says []string
	}{
		"-f good":                    {0, []string{"3 documents in 2 files", "good/old was not read; add -R"}},
		"-f good -R":                 {0, []string{"4 documents in 3 files"}},
		"-f good/a.yaml good/c.JSON": {0, []string{"3 documents"}},
		"-f good -f ./good/a.yaml":   {0, []string{"3 documents"}},
		"-f snippet -R":              {0, []string{"1 document in 1 file"}},
		"-f -":                       {0, []string{"1 document"}},
		"-f bad":                     {1, []string{"bad/a.yaml:5:3", `"memory"`, "bad/db.yaml:5:", "bad/init/db.yaml: no such file", "2 problems"}},
		"-f bad -o json":             {1, []string{`"valid": false`, `"line": 5`}},
		"-f empty":                   {1, []string{"holds no .yaml"}},
		"-f empty/notes.txt":         {1, []string{"no document"}},
		"-f absent.yaml":             {1, []string{"absent.yaml: no such file"}},
		"-f huge.yaml":               {1, []string{"larger than"}},
		"":                           {1, []string{"-f FILE"}},
	} {
		t.Run(line, func(t *testing.T) {
			piped := func(a *App) { a.in = strings.NewReader(vmDocument("piped")) }
			(<-start(t, "", piped, strings.Fields("validate "+line)...)).expect(t, c.code, c.says...)
		})
	}
}

func TestApplySendsSnippetsFromBesideTheDocument(t *testing.T) {
	const snippet = "#cloud-config\nhostname: db\n"
	dir := folder(t, "vm.yaml", vmDocument("db")+"config: {cicustom: {user: {file: user.yaml}}}", "user.yaml", snippet)
	s := newStage(t)
	s.reply(api.VerbApply, api.ApplyReply{Results: []api.Applied{{Ref: spec.Ref{Kind: spec.KindVM, Name: "db"}, Result: api.Created}}})
	s.run("apply --adopt -f "+dir).expectStdout(t, 0, "vm db created\n")

	var request api.ApplyRequest
	if err := json.Unmarshal([]byte(s.received(api.VerbApply)), &request); err != nil {
		t.Fatal(err)
	}
	documents, problems := spec.Parse(request.Sources...)
	if problems != nil || !request.Adopt || documents[0].Guest.Snippets["user"] != snippet {
		t.Errorf("problems %v in %s", problems, s.received(api.VerbApply))
	}
}

func TestApplyListsTheOrchestratorsProblems(t *testing.T) {
	s := newStage(t)
	s.reply(api.VerbApply, &api.Error{Code: api.CodeInvalid, Message: "refused", Problems: spec.Problems{
		{File: "web.yaml", Line: 3, Column: 1, Message: "one"}, {Message: "two"},
	}})
	file := filepath.Join(folder(t, "web.yaml", vmDocument("web")), "web.yaml")
	s.run("apply -f "+file).expect(t, 1, "web.yaml:3:1: one\ntwo\npvectl: 2 problems; nothing was changed\n")
}
