package oci

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
)

func TestTheDocumentLiesOverTheImageByKey(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{Env: []string{"PATH=/bin", "MODE=image"}})
		s.start("^restart: auto", "env: {MODE: mine, EXTRA: x}", "entrypoint: /mine")
		s.has("env", "PATH=/bin MODE=mine EXTRA=x", "entrypoint", "/mine", "cmode", "console")
		s.neverStopped()
		s.expect(!strings.Contains(s.Guest(app).Config["description"], "mine"), "its notes hold the document's values")

		// Neither the store nor the file is needed to know the image's values.
		s.RemoveFile("pve1", "local:vztmpl/app-1.tar")
		s.Crash()
		s.RestartEmpty()
		s.Apply(images + "---\n" + document("^restart: auto", "env: {MODE: mine, EXTRA: x}", "entrypoint: /mine"))
		s.is(status.Converged)
		s.Apply(document("^restart: auto", "env: {PATH: /opt}"))
		s.is(status.Converged)
		s.has("env", "PATH=/opt MODE=image", "entrypoint", "/serve-1")

		s.Apply(document("^restart: auto"))
		s.is(status.Converged)
		s.has("env", "PATH=/bin MODE=image")
		writes := s.Writes()
		s.Apply(document("^restart: auto"))
		s.Settle()
		s.expect(len(writes()) == 0, "wrote %q", writes())
	})
}

func TestAChangeOfAVariableWaitsForARestartAndCanBeTakenBack(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{Env: []string{"MODE=image"}})
		s.start()
		s.Apply(document("env: {MODE: mine}"))
		s.is(status.RestartNeeded, "env")
		s.Converge(document())
		s.expect(len(s.Guest(app).Pending) == 0, "pending: %v", s.Guest(app).Pending)

		s.byHand(http.MethodPut, "/config", "env", "MODE=image\x00DEBUG=1")
		s.Apply(document("env: {MODE: mine}"))
		s.is(status.PendingChanges, "someone else's")
		s.byHand(http.MethodPost, "/status/reboot")
		s.do(api.VerbRestart)
		s.is(status.Converged)
		s.has("env", "MODE=mine DEBUG=1")
	})
}

func TestANewImageBringsItsOptionsAndTheWayBackTheOldOnes(t *testing.T) {
	for _, policy := range []string{"replace", "recreate"} {
		t.Run(policy, func(t *testing.T) {
			run(t, func(s site) {
				lines := []string{"^onNewImage: " + policy, "^restart: auto"}
				s.release(1, imagetest.OCI{User: "app", Env: []string{"OLD=1", "MODE=one"}})
				s.start(append(lines, "env: {MODE: mine}")...)

				s.release(2, imagetest.OCI{User: "app", Env: []string{"MODE=two", "NEW=2"}})
				isSecond := func(reason status.Reason) {
					s.is(reason)
					s.runs(2, asApp...)
					s.has("env", "MODE=mine NEW=2", "entrypoint", "/serve-2", "cmode", "console")
					s.expect(s.hostManages("net0"), "net0 is %s", s.Guest(app).Config["net0"])
				}
				isSecond(status.Converged)
				s.release(3, imagetest.OCI{User: "app", Text: pvesim.WordCrash})
				isSecond(status.RolledBack)

				s.do(api.VerbRollback)
				s.runs(1, asApp...)
				s.has("env", "OLD=1 MODE=mine", "entrypoint", "/serve-1")
				s.Apply(document(lines...))
				s.Settle()
				s.has("env", "OLD=1 MODE=one")
				s.expect(s.destroys() == 0, "it was destroyed")
			})
		})
	}
}

func TestTheNodeSetsTheAddressesOnlyOfAnImageThatRunsNoSystem(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{})
		s.refuses(document("net0: name=eth0,bridge=vmbr0,ip6=auto"), "cannot do ip6=auto")
		s.start()
		s.refuses(document("net0: name=eth0,bridge=vmbr0,ip=dhcp,ip6=auto"), "cannot do ip6=auto")
		s.Converge(document("net1: name=eth1,bridge=vmbr0,ip=dhcp", "net2: name=eth2,bridge=vmbr0,host-managed=0"))
		s.expect(s.hostManages("net0") && s.hostManages("net1") && !s.hostManages("net2"), "it has %v", s.Guest(app).Config)

		s.release(2, imagetest.OCI{Cmd: []string{"/sbin/init"}})
		s.is(status.Converged)
		s.runs(2, halt)
		s.has("entrypoint", "", "cmode", "")
		s.expect(!s.hostManages("net0") && !s.hostManages("net1"), "it has %v", s.Guest(app).Config)
	})
}

func TestAVariableThatTheAPIDoesNotTakeHoldsUpNoImage(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{Env: []string{"node.name=a", "V=1"}})
		s.start()
		s.has("env", "node.name=a V=1")
		s.release(2, imagetest.OCI{Env: []string{"node.name=a", "V=2"}})
		s.is(status.Converged)
		s.has("env", "V=2")
	})
}

func TestAVolumeOfTheImageNeedsAMountPoint(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{Volumes: []string{"/data/db", "/sys/fs/cgroup"}})
		s.refuses(document("mp0"), "app-1.tar keeps data in /data/db,", "mp0: {storage: local-lvm, size: 8G, mp: /data/db}")
		s.refuses(document("^node: any", "mp0: {storage: local-lvm, size: 1G, mp: /dat}"), "mp1: {storage: local-lvm, size: 8G, mp: /data/db}")
		s.start()
		const keepIt = "that data is on mp0, so keep that in config, with mp: /data"
		s.refuses(document("mp0"), "keeps data in /data/db", keepIt)
		s.refuses(document("mp0: {storage: local-lvm, size: 1G, mp: /dat}"), keepIt)

		const line = "mp1: {storage: local-lvm, size: 8G, mp: /config}"
		s.release(2, imagetest.OCI{Volumes: []string{"/data", "/config"}})
		s.is(status.Unsupported, "app-2.tar keeps data in /config", line)
		s.declines(api.VerbRebuild, line)
		s.Apply(document("memory: 1G"))
		s.is(status.Unsupported, line)
		s.neverStopped()
		s.Converge(document(line))
		s.runs(2, halt)
	})
}

func TestAnotherImageWithAnUncoveredVolumeIsRefused(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{Volumes: []string{"/my files"}})
		s.start("rootfs: {image: system, storage: local-lvm, size: 1G}")
		s.refuses(document("memory: 1G"), `mp1: {storage: local-lvm, size: 8G, mp: "/my files"}`)
	})
}

func TestATestGuestNeedsNoMountPoint(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{Volumes: []string{"/data"}})
		profile := strings.Replace(document("mp0", "^onNewImage"), "kind: Container\nname: app", "kind: Profile\nname: trial", 1)
		s.Apply("{kind: Image, name: app, match: app-*.tar, test: {profile: trial}}\n---\n" + profile)
		s.Await("image app", status.Converged)
		s.start()
		s.release(2, imagetest.OCI{Volumes: []string{"/data"}, User: "app", Text: pvesim.WordCrash})
		s.Await("image app", status.TestFailed)
		s.Settle()
		s.neverStopped()
	})
}

func TestRelease8RefusesAnOCIImage(t *testing.T) {
	runOn(t, pvesim.Options{Release: pvesim.Release8, Storages: pvesim.BlockStorages()}, func(s site) {
		s.release(1, imagetest.OCI{})
		s.refuses(document(), "app-1.tar is an OCI image", "9.1")
	})
}

func TestAContainerWithNoRecordOfItsImageGetsOne(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{User: "app"})
		s.start("^restart: auto", "env: {A: mine, B: mine}")
		g := s.Guest(app)
		s.Crash()
		notes := regexp.MustCompile(`(?m)^(oci|overridden): .*\n`).ReplaceAllString(g.Config["description"], "")
		s.Must(s.Sim.Edit(g.VMID, map[string]string{"description": strings.Replace(notes, `managed: "`, `managed: "env `, 1)}))
		s.Restart()
		s.is(status.Converged)
		s.neverStopped()

		s.Converge(document("^restart: auto", "env: {A: mine}"))
		s.has("env", "A=mine")
		s.release(2, imagetest.OCI{User: "web"})
		s.is(status.Converged)
		s.runs(2, asWeb...)
	})
}

func TestAnEnvironmentThatTheNotesCannotHoldStopsNothing(t *testing.T) {
	run(t, func(s site) {
		long := []string{"LONG=" + strings.Repeat("x", 4000)}
		s.release(1, imagetest.OCI{Env: long})
		s.start()
		for i, user := range []string{"", "app"} {
			s.release(2+i, imagetest.OCI{Env: long, User: user})
			s.is(status.Unsupported, "could grow to")
			s.neverStopped()
		}
	})
}
