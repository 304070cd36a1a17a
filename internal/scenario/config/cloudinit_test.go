package config

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/GehirnInc/crypt/sha256_crypt"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const (
	cloudInit = " ide0: {cloudinit: data}"
	firstKey  = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g a+b=c@example.org"
	secondKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIP7+/v7+/v7+/v7+/v7+/v7+/v7+/v7+/v7+/v7+/v7+ 100% größe"
)

func TestCloudInitChangesNeitherRestartNorRebuild(t *testing.T) {
	run(t, func(s site) {
		guest := func(lines ...string) string {
			return vm(append(lines, "restart: auto", "onNewImage: recreate", cloudInit, nic)...)
		}
		s.reach(guest(" ciuser: admin", " sshkeys: "+firstKey, " ipconfig0: ip=192.0.2.10/24,gw=192.0.2.1"))
		writes := s.Writes()
		s.reach(guest(" ciuser: ops", fmt.Sprintf(" sshkeys: [%q, %q]", firstKey, secondKey), " ipconfig0: ip=dhcp",
			" nameserver: [192.0.2.53, 192.0.2.54]", " searchdomain: example.org"))
		s.has(web, "ciuser", "ops", "ipconfig0", "ip=dhcp", "nameserver", "192.0.2.53 192.0.2.54")
		if keys, _ := url.PathUnescape(s.Guest(web).Config["sshkeys"]); strings.TrimSpace(keys) != firstKey+"\n"+secondKey {
			s.T.Errorf("the keys are %q", keys)
		}
		if last := writes()[len(writes())-1]; !slices.ContainsFunc(writes(), func(write string) bool { return strings.Contains(write, "/cloudinit") }) {
			s.T.Errorf("the drive was not written anew; the last write was %s", last)
		}
		s.ran(web, 1)
		if notes := strings.Join(s.Status(web).Notes, "\n"); !strings.Contains(notes, "ciuser") || !strings.Contains(notes, "next start") {
			s.T.Errorf("status says %q", notes)
		}

		s.Do(api.VerbRestart, rig.On(web))
		s.expect(web, status.Converged)
		if notes := s.Status(web).Notes; len(notes) > 0 || len(s.Sim.Imports()) != 1 {
			s.T.Errorf("status says %q, after the imports %v", notes, s.Sim.Imports())
		}
	})
}

// snippet returns the text of a part of cicustom, as a node has it.
func (s site) snippet(node, part string) string {
	s.T.Helper()
	for pair := range strings.SplitSeq(s.Guest(web).Config["cicustom"], ",") {
		if volid, found := strings.CutPrefix(pair, part+"="); found {
			path, err := s.Sim.VolumePath(node, volid)
			s.Must(err)
			text, _ := os.ReadFile(path)
			return string(text)
		}
	}
	return ""
}

func TestASnippetIsOnEveryNodeBeforeTheVMNeedsIt(t *testing.T) {
	runOn(t, pvesim.Options{Nodes: 3}, func(s site) {
		const ignition, cloudConfig = `{"ignition": {"version": "3.4.0"}}`, "#cloud-config\npackages: [nginx]\n"
		guest := func(text string) string { return vm(cloudInit, " cicustom: {user: {text: "+strconv.Quote(text)+"}}") }
		everywhere := func(text string, nodes ...string) {
			s.T.Helper()
			for _, node := range nodes {
				s.Until(node+" has the snippet", func() bool { return s.snippet(node, "user") == text })
			}
		}
		s.reach(guest(ignition))
		everywhere(ignition, "pve1", "pve2", "pve3")

		s.StopAgent("pve3")
		s.Apply(guest(cloudConfig))
		s.Patience = 3 * time.Minute
		everywhere(cloudConfig, "pve1", "pve2")
		s.StartAgent("pve3")
		everywhere(cloudConfig, "pve3")
		s.reach(guest(cloudConfig))
		s.ran(web, 1)
		if notes := strings.Join(s.Status(web).Notes, "\n"); !strings.Contains(notes, "cicustom") || !strings.Contains(notes, "next start") {
			s.T.Errorf("status says %q", notes)
		}

		s.RemoveFile("pve2", strings.TrimPrefix(s.Guest(web).Config["cicustom"], "user="))
		s.Do(api.VerbRetry, rig.On(web))
		everywhere(cloudConfig, "pve2")

		s.reach(vm(cloudInit))
		s.has(web, "cicustom", "")
	})
}

func TestSnippetsGivenAsTextAndByVolumeGoTogether(t *testing.T) {
	run(t, func(s site) {
		s.AddFile("pve1", "local:snippets/network.yaml", []byte("version: 2\n"))
		const network = "network: local:snippets/network.yaml"
		s.reach(vm(cloudInit, " cicustom: {user: {text: '#cloud-config'}, "+network+"}"))
		if s.snippet("pve1", "user") != "#cloud-config" || s.snippet("pve1", "network") != "version: 2\n" {
			s.T.Errorf("cicustom is %s", s.Guest(web).Config["cicustom"])
		}
		exported := s.export(s.Guest(web).VMID) // It names both by their volumes.
		s.writesNothing(func() { s.reach(exported) })
		s.steady(exported)
		s.reach(vm(cloudInit, " cicustom: {"+network+"}"))
		s.has(web, "cicustom", "network=local:snippets/network.yaml")
	})
}

func (s site) passwordsSent() []string {
	var sent []string
	for _, request := range s.Sim.Writes() {
		sent = slices.Concat(sent, request.Params["cipassword"], request.Params["password"])
	}
	return sent
}

func isHashOf(hash, password string) bool {
	return sha256_crypt.New().Verify(hash, []byte(password)) == nil
}

func TestAPasswordIsSentOnlyWhenItHasChanged(t *testing.T) {
	run(t, func(s site) {
		sent := func(want ...string) {
			s.T.Helper()
			if got := s.passwordsSent(); !slices.EqualFunc(got, want, isHashOf) {
				s.T.Fatalf("sent %q, want %q", got, want)
			}
		}
		named := vm(cloudInit, " cipassword: {secret: admin}")
		s.Apply(named)
		s.expect(web, status.SecretMissing, "admin")
		if s.starts(web) > 0 {
			s.T.Error("it was started without its password")
		}
		s.AddSecret("admin", "first")
		s.Await(web, status.Converged)
		s.Restart()
		s.Do(api.VerbRebuild, rig.On(web))
		s.reach(vm(cloudInit, " cipassword: first", " ciuser: admin"))
		s.steady(s.dump())
		s.reach(named)
		sent("first")

		s.AddSecret("admin", "a,b=c %20")
		s.Until("the new secret is sent", func() bool { return len(s.passwordsSent()) > 1 })
		s.change(web, "delete", "cipassword")
		s.expect(web, status.Converged)
		sent("first", "a,b=c %20", "a,b=c %20")

		s.reach(vm(cloudInit))
		s.has(web, "cipassword", "")
	})
}

func TestAPasswordShowsNowhere(t *testing.T) {
	run(t, func(s site) {
		const word = "hunter2"
		var shown []any
		s.AddSecret("admin", word+"-named")
		for _, suffix := range []string{"-first", "-second"} {
			documents := vm(cloudInit, " cipassword: "+word+suffix) +
				container("create: {password: "+word+suffix+"}") +
				document("Profile", "base", cloudInit, " cipassword: "+word+suffix) + document("VM", "heir", "profile: base", bootDisk) +
				document("VM", "named", cloudInit, " cipassword: {secret: admin}")
			s.Sim.Inject(pvesim.Fault{Match: func(request pvesim.Request) bool { return request.Params.Has("cipassword") }})
			s.Sim.Inject(pvesim.Fault{Match: func(request pvesim.Request) bool { return request.Params.Has("password") }, Mishap: pvesim.DropBefore})
			shown = append(shown, s.Plan(documents))
			s.Converge(documents)
			_, refusal := s.TryApply(documents+document("VM", "typo", " cipassword: ["+word+"]", " cipasswort: "+word), false)
			shown = append(shown, refusal, refusal.Error())
		}
		for _, kind := range [][2]string{{"vm", "web"}, {"container", "dns"}} {
			s.Do(api.VerbRebuild, api.ActionRequest{Kind: kind[0], Name: kind[1], Recreate: true})
			s.expect(kind[0]+" "+kind[1], status.Converged)
		}
		if login := s.Sim.ContainerLogin(s.Guest(dns).VMID); login.Password != word+"-second" || s.Guest(web).Config["cipassword"] == "" {
			s.T.Errorf("a recreated guest lacks its password: %+v", login)
		}
		if slices.ContainsFunc(s.passwordsSent(), func(sent string) bool { return !strings.HasPrefix(sent, word) && !strings.HasPrefix(sent, "$5$") }) {
			s.T.Errorf("sent %q", s.passwordsSent())
		}

		events, err := rig.Call[api.EventsReply](s.Rig, api.VerbEvents, api.EventsRequest{Limit: 1000})
		s.Must(err)
		metrics, err := s.Metrics.Gather()
		s.Must(err)
		for _, ref := range []string{"", web, dns, "vm heir", "vm named", "profile base"} {
			shown = append(shown, s.Get(ref))
		}
		for _, g := range s.Sim.Guests() {
			shown = append(shown, g.Config["description"], s.export(g.VMID))
		}
		for _, thing := range append(shown, events, metrics, s.dump(), s.Said()) {
			text, err := json.Marshal(thing)
			s.Must(err)
			if i := strings.Index(string(text), word); i >= 0 {
				s.T.Errorf("a password shows in %T: %s", thing, text[max(i-200, 0):i+len(word)])
			}
		}
	})
}
