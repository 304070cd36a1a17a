package oci

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
)

func TestImagesOfOneNameAreToldApart(t *testing.T) {
	run(t, func(s site) {
		overwrite := func(text string) string {
			return "app-1.tar (" + s.AddOCI("pve1", "app-1.tar", imagetest.OCI{Cmd: []string{"/serve"}, Text: text}).Short() + ")"
		}
		first := overwrite("first")
		s.start()
		bad := overwrite(pvesim.WordCrash)
		s.is(status.RolledBack, bad+" was rolled back")
		second := overwrite("second")
		s.is(status.Converged)
		s.says(s.do(api.VerbRollback), "goes back to "+first)
		s.is(status.Outdated, second+" is newer")
	})
}

func TestAProgramThatEndsAtOnceIsNamedAsTheCause(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{Text: pvesim.WordExits})
		s.Apply(document())
		s.Await(app, status.Retrying)
		s.expect(s.Await("image app", status.RollingOut).Rollout.UpToDate == 0, "a container that has never run counts as up to date")
		s.is(status.Unhealthy, "its program ended at once", "lxc-start -F")

		s.release(2, imagetest.OCI{})
		s.is(status.Converged)
		s.Mark(app, "mp0", "data")
		s.release(3, imagetest.OCI{Text: pvesim.WordExits})
		s.is(status.RolledBack, "its program ended at once")
		s.runs(2, halt)
	})
}

func TestThePlanShowsOnlyTheVariablesThatChange(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{Env: []string{"PATH=/bin", "MODE=image"}})
		s.start("env: {OLD: 1}")
		changes := s.Plan(document("env: {MODE: mine}"))[app].Changes
		s.expect(len(changes) == 1 && changes[0].From == "MODE=image\nOLD=1" && changes[0].To == "MODE=mine", "it plans %+v", changes)
	})
}

func TestThePlanPromisesNoHostKeysBeforeAPull(t *testing.T) {
	run(t, func(s site) {
		const pulled = "{kind: Image, name: next, source: {oci: '127.0.0.1:1/app:1'}}\n---\n{kind: Image, name: stable, from: next}\n---\n"
		for _, name := range []string{"next", "stable"} {
			notes := fmt.Sprint(s.Plan(pulled + document("rootfs: {image: "+name+", storage: local-lvm, size: 1G}"))[app].Notes)
			s.expect(strings.Contains(notes, "a rebuild keeps /data") && !strings.Contains(notes, "host keys"), "with image %s it says: %s", name, notes)
		}
	})
}
