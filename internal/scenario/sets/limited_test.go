package sets

import (
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// theirs is what the set bank has. Its VM is 300, its Disk's holder 900000, and VM 400 is nobody's.
var theirs = images("bank") + disk("ledger") + "---\n{kind: Profile, name: vault, config: {ide2: {cloudinit: data}, cipassword: {secret: bank.root}}}\n" +
	vm("teller", "bank", "  scsi2: {disk: ledger}", "vmid: 300", "group: tellers") + container("atm", "bank")

func (s site) addTheirs() {
	s.Must(s.Sim.Seed(pvesim.Seed{VMID: 400, Volumes: true, Config: "name: printer\nscsi0: data:400/vm-400-disk-0.raw,size=1G\n"}))
	s.AddSecret("bank.root", "secret")
	s.apply(theirs, "bank")
}

// reaches are the ways in which a document of the set shop could get at what is not its own.
func (s site) reaches() map[string]string {
	volume := s.Guest("vm teller").Volumes["scsi1"]
	return map[string]string{
		"that name is taken":                vm("teller", "shop"),
		"name is taken outside":             disk("ledger"),
		"is taken outside the set":          "---\n{kind: VM, name: teller, state: absent}\n",
		"image bank is not in":              vm("x", "bank"),
		"image later is not in":             vm("x", "later"),
		"profile vault is not in":           vm("x", "shop", "profile: vault"),
		"vault is not in the set":           "---\n{kind: Profile, name: x, profile: vault}\n",
		"the secret bank.root":              vm("x", "shop", "  ide2: {cloudinit: data}", "  cipassword: {secret: bank.root}"),
		"secret shop does not":              vm("x", "shop", "  ide2: {cloudinit: data}", "  cicustom: {vendor: {text: 'a: ${{ a }}', vars: {a: {secret: shop}}}}"),
		"tells of every set":                "---\n{kind: Notifier, name: x, url: {secret: bank.root}}\n",
		"whose file or volume":              vm("x", "shop", "  cicustom: user=local:snippets/teller-user.yaml"),
		"shows whose file":                  container("x", "shop", "create: {restore: 'local:backup/vzdump-lxc-100.tar'}"),
		"nothing shows whose":               vm("x", "shop", "extra: {later0: '"+volume+"'}"),
		"is no volume of":                   vm("x", "shop", "  scsi2: {volume: '"+volume+"'}"),
		"no volume of a guest":              vm("x", "shop", "  ide1: {cdrom: '"+volume+"'}"),
		"volume of a guest in":              "---\n{kind: Disk, name: x, node: pve1, volume: 'data:400/vm-400-disk-0.raw'}\n",
		"/etc/pve is no":                    container("x", "shop", "  mp1: {volume: /etc/pve, mp: /mnt}"),
		"/dev/sdb is a device":              container("x", "shop", "  dev0: /dev/sdb"),
		"guest 300 is neither":              vm("x", "shop", "create: {clone: 300}"),
		"in the group tellers":              vm("x", "shop", "group: tellers"),
		"source.auth: the name of the":      "---\n{kind: Image, name: x, source: {oci: 'localhost:1/app', filename: shop.app, auth: {secret: bank.root}}}\n",
		"a filename such as SET.x":          "---\n{kind: Image, name: x, source: {oci: 'localhost:1/app:1'}}\n",
		"the file os-9.raw":                 "---\n{kind: Image, name: x, match: os-*.raw, source: 'https://example.org/os-9.raw'}\n",
		"it removes files":                  "---\n{kind: Image, name: x, match: os-*.raw, keep: 1}\n",
		"exists already, and we do not man": vm("printer", "shop"),
		"exists already, and we do not":     vm("x", "shop", "vmid: 400"),
	}
}

func TestLimitedCredentialsReachNothingOutsideTheirSet(t *testing.T) {
	run(t, func(s site) {
		s.addTheirs()
		s.AddSecret("shop.root", "secret")
		own := images("shop") + disk("pg") + vm("web", "shop", "  scsi2: {disk: pg}", "  ide2: {cloudinit: data}", "  cipassword: {secret: shop.root}")
		_, err := as[api.ApplyReply](s, "shop", api.VerbApply, request(own, ""))
		s.Must(err)
		s.Await("vm web", status.Converged)
		s.Settle()
		writes := s.Writes()
		for words, document := range s.reaches() {
			if _, err := as[api.ApplyReply](s, "shop", api.VerbApply, request(own+document, "shop adopt")); err == nil || !strings.Contains(err.Error(), words) {
				s.T.Errorf("%s\ngives %v, want %q", document, err, words)
			}
		}
		_, err = as[api.ApplyReply](s, "shop", api.VerbApply, request(own, "bank prune"))
		s.wantRefusal(err, api.CodeForbidden, "limited to the set shop")
		for _, verb := range []api.Verb{api.VerbDelete, api.VerbRelease, api.VerbRebuild, api.VerbRollback, api.VerbRestart, api.VerbPause, api.VerbAbort, api.VerbRetry} {
			_, err = as[api.ActionReply](s, "shop", verb, rig.On("vm teller"))
			s.wantRefusal(err, api.CodeForbidden, "vm teller")
		}
		_, err = as[api.ActionReply](s, "shop", api.VerbPause, api.ActionRequest{All: true})
		s.wantRefusal(err, api.CodeForbidden, "everything")
		_, err = as[api.NodeReply](s, "shop", api.VerbDrain, api.NodeRequest{Node: "pve1"})
		s.wantRefusal(err, api.CodeForbidden, "everything")
		_, err = as[api.PushReply](s, "shop", api.VerbPush, api.PushRequest{Name: "os-9.raw"})
		s.wantRefusal(err, api.CodeForbidden, "os-9.raw")
		_, err = as[api.SecretReply](s, "shop", api.VerbSecret, api.SecretRequest{Set: "bank.root", Value: "mine"})
		s.wantRefusal(err, api.CodeForbidden, "secret bank.root")
		if s.Settle(); len(writes()) > 0 {
			s.T.Errorf("wrote %v", writes())
		}

		// Once a guest outside names one of its documents, that is no longer the set's alone to change.
		s.apply(vm("guest", "shop"), "")
		_, err = as[api.ApplyReply](s, "shop", api.VerbApply, request(strings.Replace(own, "os-*.raw", "os-1.raw", 1), ""))
		s.wantRefusal(err, api.CodeForbidden, "vm guest: it names one of these documents")
		_, err = as[api.ActionReply](s, "shop", api.VerbPause, rig.On("image shop"))
		s.wantRefusal(err, api.CodeForbidden, "vm guest")
	})
}

func TestLimitedCredentialsKeepADeviceThatTheyWereGiven(t *testing.T) {
	run(t, func(s site) {
		s.Allow("pve1", "device /dev/null", "device /dev/zero")
		with := func(lines ...string) string { return images("shop") + container("x", "shop", lines...) }
		s.apply(with("  dev0: /dev/null"), "shop")
		_, err := as[api.ApplyReply](s, "shop", api.VerbApply, request(with("  dev0: /dev/null", "  cores: 2"), "shop"))
		s.Must(err)
		_, err = as[api.ApplyReply](s, "shop", api.VerbApply, request(with("  dev0: /dev/zero"), "shop"))
		s.wantRefusal(err, api.CodeForbidden, "/dev/zero is a device")
	})
}

func TestWhatAnotherSetHasLeftIsOutOfReachToo(t *testing.T) {
	run(t, func(s site) {
		s.addTheirs()
		s.apply(strings.TrimSuffix(theirs, container("atm", "bank")), "bank prune")
		s.RestartEmpty()
		for _, document := range []string{container("atm", "shop"), vm("teller", "shop")} {
			_, err := as[api.ApplyReply](s, "shop", api.VerbApply, request(images("shop")+document, "adopt"))
			s.wantRefusal(err, api.CodeForbidden, "that name is taken")
		}
		_, err := as[api.ActionReply](s, "shop", api.VerbDelete, rig.On("volume "+s.Get("volume").Volumes[0].Volume))
		s.wantRefusal(err, api.CodeForbidden, "container atm")
	})
}

func TestLimitedCredentialsDeleteOnlyTheFilesThatTheyMayMake(t *testing.T) {
	run(t, func(s site) {
		s.addTheirs()
		s.apply("{kind: Image, name: any, match: '*.taken.raw'}", "bank2")
		theirs := s.AddImage("pve1", "os-1.raw", "system 1")
		s.AddImage("pve1", "shop.taken.raw", "taken")
		s.AddImage("pve1", "shop.own.raw", "own")
		s.AddImage("pve1", "shop.twin.raw", "system 1")
		for name, words := range map[string]string{
			"os-1.raw": "os-1.raw does not begin", "local:import/os-1.raw": "os-1.raw does not begin",
			theirs.Short(): "os-1.raw does not begin", "shop.taken.raw": "image any, which is not in the set",
		} {
			_, err := as[api.ActionReply](s, "shop", api.VerbDelete, rig.On("file "+name))
			s.wantRefusal(err, api.CodeForbidden, words)
		}
		for _, name := range []string{"shop.own.raw", "shop.twin.raw"} {
			_, err := as[api.ActionReply](s, "shop", api.VerbDelete, rig.On("file "+name))
			s.Must(err)
		}
		if s.Settle(); len(s.Get("file").Files) != 3 || s.Status("image bank").Digest != theirs {
			s.T.Errorf("left %+v\n%s", s.Get("file").Files, s.Statuses())
		}
	})
}

func TestAFailureInALimitedSetHaltsNoOtherSetsImage(t *testing.T) {
	run(t, func(s site) {
		s.addTheirs()
		s.Do(api.VerbPause, rig.On("image bank"))
		_, err := as[api.ApplyReply](s, "shop", api.VerbApply, request(images("shop")+vm("web", "shop"), ""))
		s.Must(err)
		s.Settle()
		s.AddImage("pve1", "os-2.raw", "system 2")
		s.Settle()
		_, err = as[api.ActionReply](s, "shop", api.VerbRollback, rig.On("image shop"))
		s.Must(err)
		s.Await("image shop", status.RolledBack)
		s.Restart()
		s.Do(api.VerbResume, rig.On("image bank"))
		if s.Settle(); !s.Holds("vm teller", "scsi0", "system 2") || !s.Holds("vm web", "scsi0", "system 1") {
			s.T.Errorf("the images are wrong:\n%s", s.Statuses())
		}
	})
}
