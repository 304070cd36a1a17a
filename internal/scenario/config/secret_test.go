package config

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

func (s site) secret(request api.SecretRequest) api.SecretReply {
	s.T.Helper()
	reply, err := rig.Call[api.SecretReply](s.Rig, api.VerbSecret, request)
	s.Must(err)
	return reply
}

func (s site) refusesSecret(request api.SecretRequest, words string) {
	s.T.Helper()
	if _, err := rig.Call[api.SecretReply](s.Rig, api.VerbSecret, request); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") {
		s.T.Errorf("got %v, want a refusal with %q", err, words)
	}
}

// storeHolds reports whether any of NATS' files has a text.
func (s site) storeHolds(text string) (found bool) {
	s.Must(filepath.WalkDir(s.StoreDir(), func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // A folder has none.
		found = found || strings.Contains(string(content), text)
		return err
	}))
	return found
}

func TestAStoredSecretReachesItsGuestsAtOnceAndIsShownNowhere(t *testing.T) {
	run(t, func(s site) {
		s.Apply(vm(cloudInit, " cipassword: {secret: root}") + container("create: {password: {secret: root}}"))
		s.expect(web, status.SecretMissing, "pvectl secret set root")
		s.expect(dns, status.SecretMissing, "pvectl secret set root")

		for _, value := range []string{"hunter2-old", "hunter2-new"} {
			s.secret(api.SecretRequest{Set: "root", Value: value})
			time.Sleep(time.Second)
			if sent := s.passwordsSent(); !strings.Contains(fmt.Sprint(sent), "hunter2-old") || (value == "hunter2-new" && !isHashOf(sent[len(sent)-1], value)) {
				s.T.Errorf("a second after %s was set, the passwords sent are %q", value, sent)
			}
			s.expect(web, status.Converged)
			s.expect(dns, status.Converged)
		}
		if s.storeHolds("hunter2-old") || !s.storeHolds("hunter2-new") {
			s.T.Errorf("on disk is the old value: %t, and the new: %t", s.storeHolds("hunter2-old"), s.storeHolds("hunter2-new"))
		}
		s.writesNothing(func() { s.Restart(); s.expect(web, status.Converged) })

		list := s.secret(api.SecretRequest{})
		shown, _ := json.Marshal(list)
		if fmt.Sprint(list.Secrets[0].UsedBy) != "[vm web container dns]" || strings.Contains(string(shown)+s.Said()+s.dump(), "hunter2") {
			s.T.Errorf("the list is %s, and the orchestrator said\n%s", shown, s.Said())
		}

		s.refusesSecret(api.SecretRequest{Delete: "root"}, "vm web names secret root")
		s.reach(vm(cloudInit) + container() + "---\n{kind: Profile, name: base, config: {cicustom: {user: {vars: {a: {secret: root}}}}}}")
		s.refusesSecret(api.SecretRequest{Delete: "root"}, "profile base names secret root")
		s.Do(api.VerbDelete, rig.On("profile base"))
		s.secret(api.SecretRequest{Delete: "root"})
		if s.storeHolds("hunter2") {
			s.T.Error("a deleted value is on disk")
		}
		s.Restart()
		s.refusesSecret(api.SecretRequest{Delete: "root"}, "there is no secret root")
	})
}

func TestASecretsFileWinsOverAStoredValue(t *testing.T) {
	run(t, func(s site) {
		s.AddSecret("root", "from the file")
		s.refusesSecret(api.SecretRequest{Delete: "root"}, "remove it there")
		if notes := s.secret(api.SecretRequest{Set: "root", Value: "stored"}).Notes; !strings.Contains(fmt.Sprint(notes), "is removed") {
			s.T.Errorf("the notes are %q", notes)
		}
		if listed := s.secret(api.SecretRequest{}).Secrets[0]; listed.File == "" || listed.Stored.IsZero() {
			s.T.Errorf("it is listed as %+v", listed)
		}
		s.reach(vm(cloudInit, " cipassword: {secret: root}"))
		s.Must(os.Remove(filepath.Join(s.SecretsDir(), "root")))
		time.Sleep(20 * time.Second)
		if sent := s.passwordsSent(); len(sent) != 2 || !isHashOf(sent[0], "from the file") || !isHashOf(sent[1], "stored") {
			s.T.Errorf("the passwords sent are %q", sent)
		}
	})
}

func TestABadSecretIsRefusedAndNotRepeated(t *testing.T) {
	run(t, func(s site) {
		s.refusesSecret(api.SecretRequest{Set: "../hunter2", Value: "x"}, "a secret's name")
		s.refusesSecret(api.SecretRequest{Value: "hunter2"}, "a secret's name")
		s.refusesSecret(api.SecretRequest{Set: "a"}, "empty")
		s.refusesSecret(api.SecretRequest{Set: "a", Value: "hunter2\x00"}, "UTF-8")
		s.refusesSecret(api.SecretRequest{Set: "a", Value: strings.Repeat("hunter2", api.MaxSecretBytes)}, "64 KiB")
		s.refusesSecret(api.SecretRequest{Set: "a", Value: "hunter2", Delete: "b"}, "not both")
		if listed := s.secret(api.SecretRequest{}).Secrets; len(listed) > 0 {
			s.T.Errorf("the store has %+v", listed)
		}
	})
}
