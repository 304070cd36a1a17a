package spec_test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"pve-operator/internal/image/signature/gpgtest"
	"pve-operator/internal/spec"
)

func TestAnImagesKey(t *testing.T) {
	key := gpgtest.New(t, "publisher")
	secret := key.GPG(nil, "--export-secret-keys", "--armor")
	files := map[string][]byte{"key.gpg": key.GPG(nil, "--export"), "secret.asc": secret}
	read := func(fields string) (*spec.Document, string) {
		source, problems := spec.NewSource("a.yaml", []byte("{kind: Image, name: a, match: a.img, "+fields+"}"), func(path string) ([]byte, error) {
			if files[path] == nil {
				return nil, fs.ErrNotExist
			}
			return files[path], nil
		})
		if len(problems) > 0 {
			if len(source.Files) > 0 {
				t.Errorf("%s would send %v", fields, source.Files)
			}
			return nil, problems.Error()
		}
		documents, problems := spec.Parse(source)
		if len(problems) > 0 {
			return nil, problems.Error()
		}
		return documents[0], ""
	}
	const source = "url: 'https://example.org/a.img', checksumURL: 'https://example.org/SUMS', signatureURL: 'https://example.org/SUMS.gpg'"
	for _, same := range [][]string{
		{"verify: signed, key: {file: key.gpg}", fmt.Sprintf("key: {text: %q}", key.Public())},
		{"verify: signed, source: {" + source + ", key: {file: key.gpg}}", "key: {file: key.gpg}, source: {" + source + "}"},
	} {
		a, problem := read(same[0])
		b, _ := read(same[1])
		if problem != "" || !a.Equal(b) || b.Image.Verify != spec.VerifySigned {
			t.Fatalf("%q differ: %s", same, problem)
		}
		if again, problems := spec.Parse(spec.Source{Text: spec.YAML(a)}); len(problems) > 0 || !again[0].Equal(a) || again[0].Image.Key == "" {
			t.Errorf("%s does not survive printing: %v", same[0], problems)
		}
		plain, _ := read("keep: 1")
		if shown := fmt.Sprint(a.Differences(plain)); !strings.Contains(shown, key.Fingerprint) || strings.Contains(shown, "BEGIN") {
			t.Errorf("a plan shows %s", shown)
		}
	}
	for fields, want := range map[string]string{
		"verify: signed":                                                       "key: missing",
		"source: {" + source + "}":                                             "source.key: missing",
		"verify: required, key: {file: key.gpg}":                               "leave the key unused",
		"key: {file: key.gpg}, source: 'https://example.org/a.img'":            "needs checksumURL",
		"key: {file: key.gpg}, source: {" + source + ", key: {file: key.gpg}}": "given twice",
		"key: key.gpg":                         "either {file: PATH}",
		"key: {file: lost.asc}":                "cannot read the key",
		"key: {file: secret.asc}":              "private key",
		fmt.Sprintf("key: {text: %q}", secret): "private key",
	} {
		if _, problem := read(fields); !strings.Contains(problem, want) || strings.Contains(problem, "BEGIN") {
			t.Errorf("%.60s gives %q, want %q", fields, problem, want)
		}
	}
}
