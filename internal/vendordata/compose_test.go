package vendordata_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/testkit/shared"
	"pve-operator/internal/vendordata"
)

func TestScriptPassesShellcheck(t *testing.T) {
	command := exec.CommandContext(t.Context(), shared.Program(t, "shellcheck"), "-")
	command.Stdin = strings.NewReader(boothookOf(t, layout(own("db", "/srv/$db `a` 'b"))))
	if out, err := command.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestSettingsAreLinesOfText(t *testing.T) {
	l := vendordata.Layout{Mounts: []vendordata.Mount{own("a", "/srv/é"), {Serial: "b", Path: "/@OWNERS@", FS: "xfs", Disk: true}}, Persist: []string{"/opt/x y"}}
	const want = "'END_OF_SETTINGS'\nmount\ta\text4\tformat\town\t/srv/é\nmount\tb\txfs\tkeep\tdisk\t/@OWNERS@\npersist\t/opt/x y\nEND_OF_SETTINGS\n"
	if !strings.Contains(boothookOf(t, l), want) {
		t.Errorf("the script lacks %q", want)
	}
	if first, second := vendordata.Compose(l, "#!/bin/sh"), vendordata.Compose(l, "#!/bin/sh"); first != second {
		t.Error("the same arguments gave two texts")
	}
}

// A part is what cloud-init hands to a handler.
type part struct{ Type, Payload string }

// partsByCloudInit returns the parts that cloud-init finds in each of the texts.
func partsByCloudInit(t *testing.T, texts ...string) [][]part {
	t.Helper()
	command := exec.CommandContext(t.Context(), shared.Program(t, "/usr/bin/python3"), "-B", "testdata/parts.py")
	// .ci/run unpacks it there, since installing it would change how this machine boots.
	command.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(shared.ModuleRoot(t), ".tools/cloud-init/usr/lib/python3/dist-packages"))
	raw := make([][]byte, len(texts))
	for i, text := range texts {
		raw[i] = []byte(text)
	}
	in, err := json.Marshal(raw)
	check(t, err)
	var stderr strings.Builder
	command.Stdin, command.Stderr = bytes.NewReader(in), &stderr
	out, err := command.Output()
	if strings.Contains(stderr.String(), "ModuleNotFoundError") {
		shared.Missing(t, "cloud-init's Python package")
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	var parts [][]part
	check(t, json.Unmarshal(out, &parts))
	return parts
}

func TestUsersVendorDataHasTheEffectItHasAlone(t *testing.T) {
	included := filepath.Join(t.TempDir(), "included")
	check(t, os.WriteFile(included, []byte("#cloud-config\npackages: [nginx]\n"), 0o600))
	const message = "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\nContent-Type: text/cloud-config\n\nruncmd: [a]\n" +
		"--b\nContent-Type: text/x-shellscript-per-boot\nContent-Transfer-Encoding: base64\n\nIyEvYmluL3NoCg==\n--b--\n"
	var packed strings.Builder
	packer := gzip.NewWriter(&packed)
	_, err := packer.Write([]byte(message))
	check(t, err)
	check(t, packer.Close())
	l := layout(own("db", "/srv/é日本"))

	for name, c := range map[string]struct{ data, firstType string }{
		"cloud-config":        {"#cloud-config\nruncmd: [a=b]\n", "text/cloud-config"},
		"not ASCII":           {"#cloud-config\nmotd: é日本 =3D \t\n" + strings.Repeat("# long ", 300), "text/cloud-config"},
		"CRLF":                {"#cloud-config\r\na: b\r\n\r", "text/cloud-config"},
		"blank lines first":   {"\n\n  #Cloud-Config\na: b", "text/cloud-config"},
		"script":              {"#!/bin/sh\necho '\n--pve-operator\nFrom me\n'", "text/x-shellscript"},
		"boothook":            {"#cloud-boothook\n#!/bin/sh\ntrue\n", "text/cloud-boothook"},
		"jinja":               {"## template: jinja\n#cloud-config\na: {{ v1.distro }}\n", "text/jinja2"},
		"include":             {"#include\nfile://" + included + "\n", "text/cloud-config"},
		"archive":             {"#cloud-config-archive\n- {type: text/x-shellscript, content: '#!/bin/sh'}\n", "text/x-shellscript"},
		"multipart":           {message, "text/cloud-config"},
		"multipart with CRLF": {strings.ReplaceAll(message, "\n", "\r\n"), "text/cloud-config"},
		"multipart of mbox":   {"From nobody Thu Jan  1 00:00:00 2026\n" + message, "text/cloud-config"},
		"gzipped multipart":   {packed.String(), "text/cloud-config"},
		"our own":             {vendordata.Compose(l, "#!/bin/sh\n"), "text/cloud-boothook"},
		"no known form":       {"packages: [nginx]\n", "text/x-not-multipart"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := partsByCloudInit(t, c.data, vendordata.Compose(l, c.data))
			if got[0][0].Type != c.firstType {
				t.Errorf("alone it is %s, not %s", got[0][0].Type, c.firstType)
			}
			want := append([]part{{"text/cloud-boothook", "#cloud-boothook\n" + boothookOf(t, l)}}, got[0]...)
			if diff := cmp.Diff(want, got[1]); diff != "" {
				t.Errorf("parts (-want +got):\n%s", diff)
			}
		})
	}
}
