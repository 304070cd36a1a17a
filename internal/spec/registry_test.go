package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/internal/spec"
	"pve-operator/internal/spec/spectest"
)

func pulled(t *testing.T, fields string) *spec.Document {
	t.Helper()
	return spectest.Parse(t, "{kind: Image, name: pg, "+fields+"}")[0]
}

func TestARegistrySourceIsKeptInFull(t *testing.T) {
	short := pulled(t, "source: {oci: postgres:17, every: 6h, auth: {secret: hub}}")
	if !short.Equal(pulled(t, "source: {oci: docker.io/library/postgres:17, every: 6h, auth: {secret: hub}}")) {
		t.Error("the short name and the full one differ")
	}
	if again, problems := spec.Parse(spec.Source{Text: spec.YAML(short)}); len(problems) > 0 || !again[0].Equal(short) || again[0].Image.SecretName() != "hub" {
		t.Errorf("it does not survive printing: %v", problems)
	}
	const want = "[{source.auth.secret  hub} {source.oci docker.io/library/postgres:16 docker.io/library/postgres:17}]"
	if shown := fmt.Sprint(short.Differences(pulled(t, "source: {oci: postgres:16, every: 6h}"))); shown != want {
		t.Errorf("a plan shows %s", shown)
	}
}

func TestAPulledImageMatchesOnlyItsOwnFiles(t *testing.T) {
	for fields, files := range map[string]map[string]bool{
		"source: {oci: postgres:17}": {
			"pg_17.oci.tar": true, "pg_16.4.oci.tar": true, "pg_17.oci.qcow2": true, "pg_17.tar": false, "pg-next_17.oci.tar": false,
		},
		"source: {oci: postgres:17, filename: shop.pg}":    {"shop.pg.tar": true, "shop.pg.raw": true, "shop.pg.old.tar": false, "pg_17.oci.tar": false},
		"match: old-*.tar, source: {oci: postgres:latest}": {"old-1.tar": true, "pg_latest.oci.tar": true},
	} {
		for name, want := range files {
			if pulled(t, fields).Image.Matches(name) != want {
				t.Errorf("%s: matches %s is not %v", fields, name, want)
			}
		}
	}
}

func TestAMistakeInARegistrySourceIsNamed(t *testing.T) {
	for fields, want := range map[string]string{
		"source: nginx:1.27":                                        "write source: {oci: NAME:TAG}",
		"source: {oci: Nginx}":                                      "source.oci: \"Nginx\" is not a repository's name",
		"source: {oci: }":                                           "source.oci",
		"source: {oci: [a]}":                                        "source.oci",
		"source: {oci: a, url: 'https://example.org/a'}":            "keep one of the two",
		"source: {oci: a, checksumURL: 'https://example.org/a'}":    "checked by its digests",
		"source: {oci: a}, verify: signed":                          "signatures in a registry are not checked",
		"source: {oci: a}, pin: '1.27'":                             "give another tag in oci",
		"source: {oci: 'ci:hunter2@ghcr.io/a'}":                     "holds a login",
		"source: {oci: a, auth: 'ci:hunter2'}":                      "store USER:PASSWORD under that name",
		"source: {oci: a, auth: {user: ci, password: hunter2}}":     "store USER:PASSWORD under that name",
		"source: {oci: a, auth: {secret: 'ci:hunter2'}}":            "name a secret",
		"source: {url: 'https://example.org/a', auth: {secret: a}}": "a login goes with oci",
	} {
		_, problems := spec.Parse(spec.Source{Text: "{kind: Image, name: pg, " + fields + "}"})
		if got := fmt.Sprint(problems); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s gives %s, want %q", fields, got, want)
		}
	}
}
