package credential

import (
	"strings"
	"testing"

	"pve-operator/api"
)

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	seed, public, err := NewKey()
	if err != nil {
		t.Fatal(err)
	}
	text := string(File{Name: "SUPPORT", Role: api.RoleApply, URL: "tls://[2001:db8::1]:4222", Seed: seed}.Marshal())
	for _, saved := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), strings.TrimSpace(text)} {
		file, err := Parse([]byte(saved))
		if key, _ := file.PublicKey(); err != nil || key != public || file.Name != "SUPPORT" || file.Role != api.RoleApply || file.URL != "tls://[2001:db8::1]:4222" {
			t.Errorf("%q reads as %+v, %v", saved, file, err)
		}
	}
	for want, damaged := range map[string]string{
		"key is missing or damaged": strings.Replace(text, seed, seed[:40], 1),
		"certificate is damaged":    text + pemStart + "\nMIIB",
		"a later release":           strings.Replace(text, "version: 1", "version: 2", 1),
		"--nats-nkey":               seed,
	} {
		if _, err := Parse([]byte(damaged)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), seed[:40]) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
