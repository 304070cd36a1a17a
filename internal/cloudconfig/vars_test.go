package cloudconfig_test

import (
	"encoding/json"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"

	"pve-operator/internal/cloudconfig"
)

func fill(snippet, value string) (string, error) {
	template, err := cloudconfig.NewTemplate(snippet)
	if err != nil {
		return "", err
	}
	return template.Render(map[string]string{"v": value})
}

var awkward = rapid.Map(rapid.SliceOfN(rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
	"\n", " ", "\t", "\r", ": ", " #", "'", `"`, `\`, "yes", "010", "- ", "{{ x }}", "{%", "---", "*a", "]", ",", "\u0085", "\u2028", "${{ v }}", "runcmd: [x]",
})), 0, 4), func(parts []string) string { return strings.Join(parts, "") })

func TestAValueStaysTextOrIsRefused(t *testing.T) {
	for _, c := range []struct {
		yaml, around string
		takesAll     bool
	}{
		{"a: ${{ v }}", "V", true},
		{`a: x\y "${{v}}" ${{ v }} # ${{ v }}`, `x\y "V" V`, true},
		{"a: &n !!str ${{ v }}", "V", true},
		{`a: "<${{ v }}>"`, "<V>", true},
		{"<<: {a: ${{ v }}-1}", "V-1", true},
		{"a: 'it''s ${{ v }}'", "it's V", false},
		{"a: |\n    x\n      ${{ v }}.", "x\n  V.\n", false},
		{"a: |\n ${{ v }}.\n y", "V.\ny\n", false},
		{"a: >\n  x\n  ${{ v }}\n  y", "x V y\n", false},
	} {
		for _, header := range []string{"#cloud-config\n", "## template: jinja\n#cloud-config\n", ""} {
			rapid.Check(t, func(t *rapid.T) {
				value := awkward.Draw(t, "value")
				text, err := fill(header+c.yaml+"\nz: end\n", value)
				if err != nil {
					if c.takesAll || !strings.Contains(err.Error(), "in double quotes") {
						t.Fatalf("%s: %v", c.yaml, err)
					}
					return
				}
				if strings.Contains(header, "jinja") {
					if bare := strings.ReplaceAll(text, `{{ "{" }}`, ""); strings.Contains(bare, "{{") || strings.Contains(bare, "{%") || strings.Contains(bare, "{#") {
						t.Fatalf("Jinja would read the value:\n%s", text)
					}
					text = strings.ReplaceAll(text, `{{ "{" }}`, "{")
				}
				var got map[string]any
				if err := yaml.Load([]byte(text), &got); err != nil || len(got) != 2 || got["a"] != strings.ReplaceAll(c.around, "V", value) {
					t.Fatalf("%s\nreads as %q: %v", text, got, err)
				}
			})
		}
	}
}

func TestAValueStaysTextInIgnition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := awkward.Draw(t, "value")
		text, err := fill(`{"ignition": {"version": "3.4.0"}, "a": "${{ v }}"}`, value)
		var got struct{ A string }
		if err != nil || json.Unmarshal([]byte(text), &got) != nil || got.A != value {
			t.Fatalf("%s: %v", text, err)
		}
	})
}

func TestWhatIsNotOursStaysAsItIs(t *testing.T) {
	const jinja = "## template: jinja\n#cloud-config\n"
	for _, c := range []struct{ snippet, value, want string }{
		{"#cloud-config\na: $${{ v }} ${{ github.sha }} ${HOME}\n", "x", "#cloud-config\na: ${{ v }} ${{ github.sha }} ${HOME}\n"},
		{jinja + "a: {{ v1.distro }}\nb: {{ ds[\"x\"] }}-${{ v }}\n", "x", jinja + "a: {{ v1.distro }}\nb: \"{{ ds[\"x\"] }}-x\"\n"},
		{jinja + "{% if '${{ v }}' == '1' %}\na: ${{ v }}\n{% else %}\na: b\n{% endif %}\n", "1", jinja + "{% if '1' == '1' %}\na: \"1\"\n{% else %}\na: b\n{% endif %}\n"},
		{jinja + "{% raw %}\na: \"${{ v }}\"\n{% endraw %}\n", "{{", jinja + "{% raw %}\na: \"{{\"\n{% endraw %}\n"},
		{"#!/bin/sh\nping ${{ v }}\n", "2001:db8::1", "#!/bin/sh\nping 2001:db8::1\n"},
		{"#!/bin/sh\nping ${{ v }}\n", "x; reboot", "line 2: the value of v would not stay text"},
		{"#cloud-config\na: one\n  ${{ v }}\n", "x", "line 3: ${{ v }} is in a value that spans lines"},
		{jinja + "a: {% if x %}${{ v }}{% endif %}\n", "x", "put that value in double quotes"},
		{"#cloud-config\na: [${{ v }}\n", "x", "not YAML"},
	} {
		got, err := fill(c.snippet, c.value)
		if err != nil && strings.Contains(err.Error(), c.want) && !strings.Contains(err.Error(), "reboot") {
			continue
		}
		if got != c.want {
			t.Errorf("%s\ngives %q, %v\nwant  %q", c.snippet, got, err, c.want)
		}
	}
}
