package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pve-operator/api/status"
	"pve-operator/internal/plan/stored"
)

// snippet returns the vendor data that a VM's config names.
func (s site) snippet(ref string) string {
	g := s.Guest(ref)
	path, err := s.Sim.VolumePath(g.Node, strings.TrimPrefix(g.Config["cicustom"], "vendor="))
	s.Must(err)
	text, err := os.ReadFile(path)
	s.Must(err)
	return string(text)
}

func TestASecretReachesTheSnippetAndNothingElse(t *testing.T) {
	run(t, func(s site) {
		document := vm.db(2, ` cicustom: {vendor: {text: "#cloud-config\nfqdn: ${{ name }}.${{ zone }}\nwho: ${{ index }} ${{ address }}\ntoken: ${{ token }}\n", vars: {zone: example.org, token: {secret: join}}}}`)
		s.Apply(document)
		s.want("the wait", s.Await(vm.replica(1), status.SecretMissing).Message, "secret join")
		if s.Guest(vm.replica(1)).Running {
			s.T.Error("it has started without its secret")
		}
		s.AddSecret("join", `hunter2: "#"`)
		s.Await(vm.fleet(), status.Converged)
		s.want("the snippet", s.snippet(vm.replica(2)), "fqdn: \"db-2.example.org\"\nwho: \"2 192.0.2.22\"\n"+`token: "hunter2: \"#\""`)

		name := s.Guest(vm.replica(1)).Config["cicustom"]
		if strings.Contains(name, stored.Fingerprint(s.snippet(vm.replica(1)))[:12]) {
			s.T.Errorf("guesses at the secret can be tested against %s", name)
		}
		s.RestartEmpty()
		if s.Converge(images + document); s.Guest(vm.replica(1)).Config["cicustom"] != name {
			s.T.Error("a lost store has renamed the snippet")
		}

		s.AddSecret("join", "hunter3")
		s.Until("the new secret is there", func() bool { return strings.Contains(s.snippet(vm.replica(1)), "hunter3") })
		s.Settle()
		s.Must(os.Remove(filepath.Join(s.SecretsDir(), "join")))
		s.Await(vm.replica(1), status.SecretMissing)
		s.want("the snippet", s.snippet(vm.replica(1)), "hunter3")
		shown := fmt.Sprint(s.Said(), s.dump(), s.Plan(document), string(s.Get(vm.replica(1)).Resources[0].Document), s.Sim.Guests())
		if strings.Contains(shown, "hunter") {
			s.T.Errorf("the secret shows in:\n%s", shown)
		}
	})
}

func TestAMisspeltVarDoesNotLeaveTheProfilesInForce(t *testing.T) {
	run(t, func(s site) {
		profile := "{kind: Profile, name: base, config: {cicustom: {vendor: {text: \"#cloud-config\\nfqdn: ${{ zone }}\\n\", vars: {zone: a}}}}}\n"
		s.refuses(profile+vm.document("web", "profile: base", " cicustom: {vendor: {vars: {zoen: b}}}"), "correct that var to zone")
	})
}
