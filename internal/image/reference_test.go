package image_test

import (
	"strings"
	"testing"

	"pve-operator/internal/image"
)

func TestAReferenceIsReadAsDockerReadsIt(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("ab", 32)
	for text, want := range map[string]string{
		"postgres":                           "docker.io/library/postgres:latest",
		"nginx:1.27":                         "docker.io/library/nginx:1.27",
		"grafana/grafana":                    "docker.io/grafana/grafana:latest",
		"index.docker.io/nginx":              "docker.io/library/nginx:latest",
		"docker://Quay.io/a/b-c/d_e:V1":      "quay.io/a/b-c/d_e:V1",
		"localhost/app":                      "localhost/app:latest",
		"registry:5000/app:1":                "registry:5000/app:1",
		"[::1]:5000/app":                     "[::1]:5000/app:latest",
		"nginx" + digest:                     "docker.io/library/nginx" + digest,
		"ghcr.io/team/app:1.4-slim" + digest: "ghcr.io/team/app:1.4-slim" + digest,
	} {
		got, err := image.ParseReference(text)
		if again, _ := image.ParseReference(got.String()); err != nil || got.String() != want || again != got {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestABadReferenceIsRefusedWithoutItsLogin(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "repository's name",
		"Team/App":                     "lower-case",
		"ghcr.io/":                     "repository's name",
		"ghcr.io/../app":               "repository's name",
		"nginx:":                       "no tag",
		"nginx:1.*":                    "no pattern",
		"nginx@sha256:abcdef012345":    "all 64",
		"host:99999/app":               "no host",
		"https://ci:hunter2@host/app":  "a URL",
		"ci:hunter2@ghcr.io/team/app":  "holds a login",
		"ci:hunter2@ghcr.io":           "after the @",
		"ci:hunter2/x@ghcr.io/app:1.4": "holds a login",
	} {
		if got, err := image.ParseReference(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %s, %v; want %q", text, got, err, want)
		}
	}
}
