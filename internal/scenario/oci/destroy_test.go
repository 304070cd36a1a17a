package oci

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestAnotherUserTakesANewContainerAndSoDoesTheWayBack(t *testing.T) {
	for _, storage := range []string{"data", "local-lvm", "local-zfs"} {
		t.Run(storage, func(t *testing.T) {
			run(t, func(s site) {
				s.release(1, imagetest.OCI{User: "app", Env: []string{"OLD=1", "MODE=one"}})
				s.start("env: {MODE: mine}", "rootfs: {image: app, storage: "+storage+", size: 1G}", "mp0: {storage: "+storage+", size: 1G, mp: /data}")
				s.byHand(http.MethodPut, "/config", "cpuunits", "200")
				before := s.Guest(app)
				isAsBefore := func() {
					s.has("net0", before.Config["net0"], "cpuunits", "200", "hostname", "app", "unprivileged", "1")
					s.expect(s.Guest(app).VMID == before.VMID, "it has another vmid")
				}

				s.release(2, imagetest.OCI{User: "web", Env: []string{"NEW=2"}})
				isSecond := func(reason status.Reason) {
					s.is(reason)
					s.runs(2, asWeb...)
					s.has("env", "NEW=2 MODE=mine", "entrypoint", "/serve-2")
					isAsBefore()
				}
				isSecond(status.Converged)
				s.release(3, imagetest.OCI{WorkingDir: "/srv", Env: []string{"BAD=3"}, Text: pvesim.WordCrash})
				isSecond(status.RolledBack)

				s.says(s.do(api.VerbRollback), "app-1.tar has another user", "destroyed and made again")
				s.runs(1, asApp...)
				s.has("env", "OLD=1 MODE=mine", "entrypoint", "/serve-1")
				s.expect(s.Marker(app, "rootfs") == "first root", "the first root is not back")
				s.expect(len(s.Sim.Guests()) == 1 && len(s.Sim.Volumes()) == 2, "left over: %v", s.Sim.Volumes())
				isAsBefore()
			})
		})
	}
}

func TestAUserWhoseNameHasAnotherIDTakesANewContainer(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{User: "app"})
		s.start()
		s.release(2, imagetest.OCI{User: "app", Layers: [][]imagetest.Member{{{Name: "etc/passwd", Data: []byte("app:x:999:999::/:/bin/sh\n")}}}})
		s.is(status.Converged)
		s.runs(2, "lxc.init.uid: 999", "lxc.init.gid: 999", "lxc.init.groups: 44", halt)
	})
}

func TestFromATemplateToAnOCIImageAndBack(t *testing.T) {
	run(t, func(s site) {
		const system, env = "rootfs: {image: system, storage: local-lvm, size: 1G}", "env: {MODE: mine}"
		s.release(1, imagetest.OCI{User: "app", Env: []string{"PATH=/bin"}})
		s.start(system, env)
		isSystem := func() {
			s.runs(0)
			s.has("entrypoint", "", "env", "MODE=mine", "cmode", "")
			s.expect(!s.hostManages("net0"), "net0 is %s", s.Guest(app).Config["net0"])
		}
		isApp := func() {
			s.runs(1, asApp...)
			s.has("entrypoint", "/serve-1", "env", "PATH=/bin MODE=mine")
			s.expect(s.hostManages("net0"), "net0 is %s", s.Guest(app).Config["net0"])
		}

		planned := s.Plan(document(env))[app]
		s.says(fmt.Sprint(planned.Notes), "app-1.tar is an OCI image", "destroyed and made again")
		s.expect(len(planned.Changes) > 0 && planned.Changes[0].Effect == status.Recreate, "it plans %+v", planned.Changes)
		s.Converge(document(env))
		isApp()
		s.Converge(document(system, env))
		isSystem()
		s.do(api.VerbRollback)
		isApp()
	})
}

func TestAFailureDuringTheSoakGoesBackAcrossADestroy(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{User: "app"})
		s.start()
		s.Apply("{kind: Image, name: app, match: app-*.tar, rollout: {soak: 10m}}")
		s.release(2, imagetest.OCI{User: "web"})
		s.is(status.Converged)
		s.runs(2, asWeb...)
		s.Sim.Crash(s.Guest(app).VMID)
		s.Await(app, status.RolledBack)
		s.Settle()
		s.runs(1, asApp...)
	})
}

func TestARollbackThatFailsKeepsBothRoots(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{User: "app"})
		s.start()
		s.Mark(app, "rootfs", "first root "+pvesim.WordCrash)
		s.release(2, imagetest.OCI{User: "web"})
		s.is(status.Converged)
		s.Mark(app, "rootfs", "second root")

		s.do(api.VerbRollback)
		s.is(status.RollbackFailed, "the rollback was undone")
		s.runs(2, asWeb...)
		s.has("entrypoint", "/serve-2")
		s.expect(s.Marker(app, "rootfs") == "second root", "the second root is not back")
		kept := s.Marked("first root " + pvesim.WordCrash)
		s.expect(len(kept) == 1, "the first root is in %v", kept)

		s.Must(rig.WriteMarker(kept[0].Path, "mended"))
		s.do(api.VerbRollback)
		s.runs(1, asApp...)
		s.expect(s.Marker(app, "rootfs") == "mended", "the first root is not back")
	})
}

func TestWhatADestroyWouldLoseIsToldBeforehand(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{User: "app"})
		s.start("^onNewImage: ignore")
		s.byHand(http.MethodPost, "/snapshot", "snapname", "mine")
		s.release(2, imagetest.OCI{User: "web"})
		s.says(fmt.Sprint(s.Plan(document())[app].Notes), "destroyed and made again", "it has snapshots; delete them")

		s.Apply(document())
		s.is(status.Unsupported, "app-2.tar has another user", "it has snapshots", "lxc.init.uid: 33")
		s.neverStopped()
		s.byHand(http.MethodDelete, "/snapshot/mine")
		s.Await(app, status.Converged)
		s.runs(2, asWeb...)

		s.byHand(http.MethodPut, "/config", "protection", "1")
		s.declines(api.VerbRollback, "app-1.tar has another user", "it is protected")
	})
}

func TestAPersonsRawLinesStayOrRefuseTheDestroy(t *testing.T) {
	run(t, func(s site) {
		const own = "lxc.cap.drop: net_raw"
		s.release(1, imagetest.OCI{})
		s.start()
		s.Must(s.Sim.SetRawLXC(s.Guest(app).VMID, "lxc.signal.halt: SIGINT", own))
		s.release(2, imagetest.OCI{})
		s.is(status.Converged)
		s.runs(2, "lxc.signal.halt: SIGINT", own)

		s.release(3, imagetest.OCI{User: "app"})
		s.is(status.Unsupported, "lxc.* lines that are not its image's", strings.Join(asApp, " | "))
		s.Must(s.Sim.SetRawLXC(s.Guest(app).VMID, append([]string{own}, asApp...)...))
		s.Await(app, status.Converged)
		s.runs(3, append([]string{own}, asApp...)...)
		s.expect(s.destroys() == 0, "it was destroyed")
	})
}

func TestNoContainerIsDestroyedWithoutTheFileThatWouldMakeItAgain(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{User: "app"})
		s.start()
		s.RemoveFile("pve1", "local:vztmpl/app-1.tar")
		s.release(2, imagetest.OCI{User: "web"})
		s.is(status.ImageMissing, "could not be made again", "app-1.tar", "put that file back")
		s.neverStopped()
		s.release(1, imagetest.OCI{User: "app"})
		s.Await(app, status.Converged)
		s.runs(2, asWeb...)

		s.RemoveFile("pve1", "local:vztmpl/app-1.tar")
		s.Settle()
		s.declines(api.VerbRollback, "takes a new container", "put that file back")
	})
}

func TestTheImagesLinesDoNotRefuseAChangeOfUnprivileged(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{User: "app", Env: []string{"PATH=/bin"}})
		s.start("env: {MODE: mine}")
		s.Apply(document("env: {MODE: mine}", "unprivileged: false"))
		request := rig.On(app)
		request.Recreate = true
		s.Do(api.VerbRebuild, request)
		s.is(status.Converged)
		s.runs(1, asApp...)
		s.has("unprivileged", "", "env", "PATH=/bin MODE=mine")
	})
}

func TestAnAdoptedContainerTakesAnImageWithItsLines(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{User: "app", Env: []string{"V=1"}})
		s.AsRoot(http.MethodPost, "/nodes/pve1/lxc", "vmid", "200", "hostname", "app", "ostemplate", "local:vztmpl/app-1.tar", "start", "1",
			"rootfs", "local-lvm:1", "mp0", "local-lvm:1,mp=/data", "net0", "name=eth0,bridge=vmbr0,ip=dhcp")
		s.Adopt(document("^vmid: 200"))
		s.Settle()
		s.Mark(app, "mp0", "data")
		s.release(2, imagetest.OCI{User: "app", Text: pvesim.WordCrash})
		s.do(api.VerbRebuild)
		s.is(status.RolledBack)
		s.runs(1, asApp...)
		s.has("entrypoint", "/serve-1", "env", "V=1")
		s.expect(s.hostManages("net0"), "net0 is %s", s.Guest(app).Config["net0"])
	})
}

func TestABindMountComesBackOrRefusesTheDestroy(t *testing.T) {
	run(t, func(s site) {
		media := s.NodeFolder("media")
		s.Allow("pve1", "path "+media)
		s.release(1, imagetest.OCI{Volumes: []string{"/media"}})
		s.start("mp1: {volume: " + media + ", mp: /media}")
		bind := s.Guest(app).Config["mp1"]

		s.Allow("pve1")
		s.release(2, imagetest.OCI{Volumes: []string{"/media"}, User: "app"})
		s.is(status.Unsupported, "only root@pam could set mp1 again")
		s.neverStopped()

		s.Allow("pve1", "path "+media)
		s.Await(app, status.Converged)
		s.runs(2, asApp...)
		s.has("mp1", bind)
		s.release(3, imagetest.OCI{User: "web", Text: pvesim.WordCrash})
		s.is(status.RolledBack)
		s.has("mp1", bind)
		s.do(api.VerbRollback)
		s.runs(1, halt)
		s.has("mp1", bind)
	})
}

func TestARollbackThatTurnsBackAnywhereKeepsThePreviousRoot(t *testing.T) {
	for name, refused := range map[string]string{
		"the root's way out":  `POST .*/100/move_volume .*`,
		"the new container":   `POST .*/lxc .*`,
		"the previous root":   `POST .*/950000/move_volume .*`,
		"the exchange":        `PUT .*/100/config .*rootfs:.* unused25\d:`,
		"the image's options": `PUT .*/100/config .*env:\[MODE=mine`,
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.release(1, imagetest.OCI{User: "app"})
				s.start("env: {MODE: mine}")
				s.release(2, imagetest.OCI{User: "web"})
				s.is(status.Converged)
				s.Mark(app, "rootfs", "second root")
				s.refuseThrice(regexp.MustCompile(refused), strings.Contains(refused, "move_volume"))

				s.Do(api.VerbRollback, rig.On(app))
				s.Await(app, status.StepFailed)
				s.Settle()
				s.expect(s.Marker(app, "rootfs") == "second root" && len(s.Marked("first root")) == 1, "a root is gone")
				s.runs(2, asWeb...)
				s.has("entrypoint", "/serve-2", "env", "MODE=mine")

				s.do(api.VerbRollback)
				s.runs(1, asApp...)
				s.expect(s.Marker(app, "rootfs") == "first root", "the first root is not back")
			})
		})
	}
}

// refuseThrice fails a request as often as it takes for an operation to give up on it.
func (s site) refuseThrice(pattern *regexp.Regexp, sparesFirst bool) {
	var count atomic.Int32
	if sparesFirst {
		count.Store(-1)
	}
	s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if pattern.MatchString(fmt.Sprint(request, " ", request.Params)) {
			if n := count.Add(1); n >= 1 && n <= 3 {
				return pvesim.Failure(http.StatusInternalServerError, "refused")
			}
		}
		return next()
	})
}
