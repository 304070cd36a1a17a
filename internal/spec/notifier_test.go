package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/internal/spec"
)

func parseNotifier(t *testing.T, fields string) *spec.Document {
	t.Helper()
	documents, problems := spec.Parse(spec.Source{Text: "kind: Notifier\nname: ops\n" + fields})
	if problems != nil {
		t.Fatal(problems)
	}
	survivesPrinting(t, documents[0])
	return documents[0]
}

func TestANotifiersURLIsHiddenLikeAPassword(t *testing.T) {
	stored := parseNotifier(t, "url: https://example.com/s3cr3t-1\nformat: Slack")
	changed := parseNotifier(t, "url: https://example.com/s3cr3t-2\nformat: slack")
	dump := spec.YAML(stored.Redacted())
	differences := changed.Differences(stored)
	if shown := fmt.Sprintf("%s %s %#v %v", dump, stored.Brief().JSON(), *stored.Notifier, differences); strings.Contains(shown, "s3cr3t") || len(differences) != 1 {
		t.Errorf("the address shows, or its change does not: %s", shown)
	}
	dumped, _ := spec.Parse(spec.Source{Text: dump})
	if !dumped[0].WithSecretsOf(stored).Equal(stored) {
		t.Errorf("the dump changes the stored document:\n%s", dump)
	}
	if _, problems := spec.NewSet([]*spec.Document{dumped[0].WithSecretsOf(nil)}); !strings.Contains(problems.Error(), "hidden, and none is stored") {
		t.Errorf("an empty store takes a hidden address: %v", problems)
	}
}

func TestAWrongNotifierIsRefusedWithoutItsURL(t *testing.T) {
	for fields, want := range map[string]string{
		"format: ntfy":                                      "give the webhook's address",
		"url: ftp://example.com/s3cr3t":                     "starts with https://",
		"url: 'https://example.com/%s3cr3t'":                "starts with https://",
		"url: [https://example.com/s3cr3t]":                 "the address in quotes",
		"url: {secret: 'https://example.com/s3cr3t'}":       "secret",
		"url: https://example.com/a,s3cr3t":                 "in quotes",
		"url: 'https://example.com/s3cr3t', format: disord": `did you mean "discord"`,
	} {
		_, problems := spec.Parse(spec.Source{Text: "{kind: Notifier, name: ops, " + fields + "}"})
		if got := problems.Error(); !strings.Contains(got, want) || strings.Contains(got, "s3cr3t") {
			t.Errorf("%s: got %q, want %q", fields, got, want)
		}
	}
}
