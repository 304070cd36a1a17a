package spec_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"pve-operator/internal/image/signature/gpgtest"
	"pve-operator/internal/spec"
)

const root = "../.."

func glob(t *testing.T, patterns ...string) []string {
	t.Helper()
	var files []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(root, pattern))
		files = append(files, matches...)
	}
	if len(files) == 0 {
		t.Fatalf("no file matches %v", patterns)
	}
	return files
}

func read(t *testing.T, file string) []byte {
	t.Helper()
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEachExampleIsCompleteAndAllGoTogether(t *testing.T) {
	var all []*spec.Document
	key := gpgtest.New(t, "publisher").Public()
	for _, file := range glob(t, "examples/*.yaml") {
		source, problems := spec.NewSource(file, read(t, file), func(path string) ([]byte, error) {
			if path == "ubuntu-cloud.asc" { // The example has its user fetch this.
				return key, nil
			}
			return os.ReadFile(filepath.Join(filepath.Dir(file), path))
		})
		documents, mistakes := spec.Parse(source)
		set, conflicts := spec.NewSet(documents)
		if problems = append(append(problems, mistakes...), conflicts...); problems != nil {
			t.Fatal(problems)
		}
		for _, g := range set.Guests {
			for _, v := range g.Volumes {
				if v.Image != "" && set.Images[v.Image] == nil {
					t.Errorf("%s lacks the Image %s", file, v.Image)
				}
			}
		}
		for _, d := range documents {
			survivesPrinting(t, d)
		}
		all = append(all, documents...)
	}
	if _, problems := spec.NewSet(all); problems != nil {
		t.Error(problems)
	}
}

var (
	codeBlock = regexp.MustCompile("(?ms)^```ya?ml\n(.*?)^```")
	hasKind   = regexp.MustCompile(`(?m)^kind: `)
)

// standInFile returns a snippet, or a key for a name that ends in .asc.
func standInFile(path string) ([]byte, error) {
	if !strings.HasSuffix(path, ".asc") {
		return []byte("#cloud-config"), nil
	}
	var public bytes.Buffer
	key, err := openpgp.NewEntity("publisher", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	if err == nil {
		err = key.Serialize(&public)
	}
	return public.Bytes(), err
}

// A block of YAML without a kind is a fragment, or another program's.
func TestTheDocumentsInTheManualAreValid(t *testing.T) {
	checked := 0
	for _, page := range glob(t, "README.md", "docs/*.md", "examples/*.md") {
		text := string(read(t, page))
		for _, at := range codeBlock.FindAllStringSubmatchIndex(text, -1) {
			block := text[at[2]:at[3]]
			if !hasKind.MatchString(block) {
				continue
			}
			checked++
			inPlace := strings.Repeat("\n", strings.Count(text[:at[2]], "\n")) + block
			source, _ := spec.NewSource(page, []byte(inPlace), standInFile)
			if _, problems := spec.Parse(source); problems != nil {
				t.Error(problems)
			}
		}
	}
	if checked == 0 {
		t.Error("the manual shows no document")
	}
}

func TestTheExampleScriptsRunTheRightCommands(t *testing.T) {
	// The stand-in logs its arguments, prints $PRINTS, and fails for the verb in $FAILS.
	const standIn = "#!/bin/sh\necho \"$1 $2 $3 $4 $5\" >>\"$LOG\"\necho \"$PRINTS\"\n[ \"$1\" != \"$FAILS\" ]\n"
	programs := t.TempDir()
	for _, name := range []string{"kubectl", "pvectl"} {
		if err := os.WriteFile(filepath.Join(programs, name), []byte(standIn), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct{ script, prints, fails, last string }{
		{"hooks/drain-node", "node/worker-1", "", "drain worker-1"},
		{"hooks/drain-node", "node/worker-1", "drain", "uncordon worker-1"},
		{"hooks/drain-node", "", "", "get node worker-1"},
		{"hooks/drain-node", "", "get", "get node worker-1"},
		{"hooks/uncordon-node", "", "", "uncordon worker-1"},
		{"hooks/uncordon-node", "", "wait", "wait node/worker-1"},
		{"ci/publish-image", "sha256:ab", "", "wait image worker --digest sha256:ab"},
		{"ci/publish-image", "", "push", "push worker-2.qcow2"},
	} {
		log := filepath.Join(t.TempDir(), "log")
		script := exec.Command(filepath.Join(root, "examples", c.script), "worker", "worker-2.qcow2")
		script.Env = []string{
			"PATH=" + programs, "LOG=" + log, "PRINTS=" + c.prints, "FAILS=" + c.fails,
			"PVE_KIND=vm", "PVE_NAME=worker-1", "PVE_VMID=100", "PVE_NODE=pve1",
		}
		err := script.Run()
		calls := strings.Split(strings.TrimSpace(string(read(t, log))), "\n")
		if (err != nil) != (c.fails != "") || !strings.HasPrefix(calls[len(calls)-1], c.last) {
			t.Errorf("%+v: got %v after %q", c, err, calls)
		}
	}
}
