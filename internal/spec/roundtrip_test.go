package spec_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/spec/spectest"
)

// survivesPrinting checks that a document comes back the same from both forms.
func survivesPrinting(t spectest.TB, d *spec.Document) {
	t.Helper()
	fromJSON, err := spec.ParseStored(d.JSON())
	if err != nil {
		t.Fatalf("%v\n%s", err, d.JSON())
	}
	for _, again := range []*spec.Document{fromJSON, spectest.Parse(t, spec.YAML(d))[0]} {
		if diff := cmp.Diff([]any{d.Image, d.Disk, d.Guest}, []any{again.Image, again.Disk, again.Guest}); diff != "" || !d.Equal(again) {
			t.Fatalf("%s\n%s\n%s", diff, d.JSON(), spec.YAML(d))
		}
	}
}

func TestRandomDocumentsSurvivePrinting(t *testing.T) {
	options := spectest.Options{Image: "debian", Disks: []string{"a", "b"}, RootOnly: true}
	documents := rapid.OneOf(spectest.VM("a", options), spectest.Container("a", options), spectest.Disk("a", options))
	rapid.Check(t, func(t *rapid.T) { survivesPrinting(t, documents.Draw(t, "document")) })
}

// awkwardText is made of what YAML, JSON and property strings give a meaning.
var awkwardText = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{
	"a", "1", " ", "\n", "\t", "\r", ",", "=", ";", ": ", "#", "---", "...", "'", `"`, `\`, "*", "&", "!", "{", "]", "|", "%", "?", "-",
	"null", "~", "true", "<<", "é", "🐘", "\u2028", "\u0085", "\uFEFF", "\x00", ",backup=0",
}), 1, 6), func(parts []string) string { return strings.Join(parts, "") })

func TestAUsersTextStaysText(t *testing.T) {
	places := []string{
		`"config":{"description":TEXT}`, `"config":{"cipassword":TEXT}`, `"config":{"ciuser":TEXT}`, `"config":{"cicustom":{"user":{"text":TEXT}}}`,
		`"config":{"cpu":{"reported-model":TEXT}}`, `"config":{"hostpci0":{"mapping":"gpu","romfile":TEXT}}`, `"health":{"exec":["sh",TEXT]}`, `"extra":{"future":TEXT}`,
	}
	rapid.Check(t, func(t *rapid.T) {
		quoted, _ := json.Marshal(awkwardText.Draw(t, "text"))
		for _, place := range places {
			documents, _ := spec.Parse(spec.Source{Text: `{"kind":"VM","name":"a","node":"n",` + strings.Replace(place, "TEXT", string(quoted), 1) + "}"})
			for _, d := range documents {
				survivesPrinting(t, d)
				for key, value := range d.Guest.Settings {
					if o, _ := option.For(option.VM).Lookup(key); o.HasSubKeys() && len(o.Read(o.Format(value))) != len(value) {
						t.Fatalf("%v gains a sub-key as %q", value, o.Format(value))
					}
				}
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		database, withSecrets, aliasExplosion(),
		container + "health: {http: 'https://:8443/up'}\nconfig:\n  rootfs: data:4\n  mp0: /srv,mp=/mnt\n  env: {A: b}\n  net0: name=eth0,ip=dhcp",
		image + "pin: a-1.qcow2\nsource: {url: 'https://a.test/a-1.qcow2', every: 1d}\nrollout: {window: 'Sat 02:00-06:00 Europe/Berlin'}",
		"kind: Profile\nname: p\nconfig: {scsi0: &a {size: 1G}, scsi1: {<<: *a}, memory: 1G}",
		`[{"kind":"Disk","name":"a","node":"n","storage":"data","size":"1.5G"}]`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		documents, problems := spec.Parse(spec.Source{Name: "a", Text: text})
		for _, p := range problems {
			if p.Message == "" || strings.Contains(p.String(), "\n") {
				t.Fatalf("a problem is not one line: %q", p)
			}
		}
		for _, d := range documents {
			survivesPrinting(t, d)
		}
	})
}

func FuzzParseStored(f *testing.F) {
	f.Add(parse(f, database)[0].JSON())
	f.Fuzz(func(t *testing.T, data []byte) {
		d, err := spec.ParseStored(data)
		if err != nil {
			return
		}
		if again, err := spec.ParseStored(d.JSON()); err != nil || !again.Equal(d) {
			t.Fatalf("%s: %v", d.JSON(), err)
		}
	})
}

func TestWhatIsStoredWithMoreValuesThanItsLimitIsRead(t *testing.T) {
	var text strings.Builder
	text.WriteString("kind: VM\nname: a\nnode: any\nreplicas: 1200\neach:\n")
	for i := 1; i <= 1200; i++ {
		fmt.Fprintf(&text, "  %d: {config: {net0: 'virtio=02:00:00:00:%02x:%02x,bridge=vmbr0', ipconfig0: 'ip=10.0.%[2]d.%[3]d/16,gw=10.0.0.1'}}\n", i, 1+i/200, 1+i%200)
	}
	d := spectest.Parse(t, text.String())[0]
	if again, err := spec.ParseStored(d.JSON()); err != nil || !again.Equal(d) {
		t.Errorf("it is not read back: %v", err)
	}
}

func TestAVolumeThatSaysNothingIsRefusedAndOneThatWasStoredIsRead(t *testing.T) {
	for _, slot := range []string{"efidisk0: {size: 4M}", "scsi1: {media: disk}"} {
		_, problems := spec.Parse(spec.Source{Text: "{kind: Profile, name: p, config: {" + slot + "}}"})
		if len(problems) != 1 || !strings.Contains(problems[0].Message, "leave the slot out") {
			t.Errorf("%s: %v", slot, problems)
		}
	}
	if _, err := spec.ParseStored([]byte(`{"kind":"Profile","name":"p","config":{"efidisk0":{}}}`)); err != nil {
		t.Error(err)
	}
}

func TestSpaceAroundASubKeyMeansNothing(t *testing.T) {
	const fleet = "{kind: VM, name: a, node: any, replicas: 2, config: {ipconfig0: {%q: 192.0.2.21-192.0.2.40/24}}}"
	if got, want := spectest.Parse(t, fmt.Sprintf(fleet, " ip"))[0], spectest.Parse(t, fmt.Sprintf(fleet, "ip"))[0]; !got.Equal(want) {
		t.Errorf("got %s, want %s", got.JSON(), want.JSON())
	}
}
