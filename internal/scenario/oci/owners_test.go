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

func (s site) notes() string { return strings.Join(s.Await(app, status.Converged).Notes, "\n") }

func TestALaterVolumeWithNoFolderBelongsToTheImagesUser(t *testing.T) {
	for user, uid := range map[string]int{"app": 1000, "web": 33} {
		t.Run(user, func(t *testing.T) {
			run(t, func(s site) {
				s.release(1, imagetest.OCI{User: "app"})
				s.start()
				s.release(2, imagetest.OCI{User: user, Volumes: []string{"/config"}})
				s.is(status.Unsupported, "keeps data in /config")
				s.Converge(document("mp1: {storage: local-lvm, size: 8G, mp: /config}"))
				added, _ := s.Sim.ContainerFiles(s.Guest(app).VMID, "mp1")
				kept, _ := s.Sim.ContainerFiles(s.Guest(app).VMID, "mp0")
				s.expect(added == uid && kept == 1000, "mp0 belongs to %d, and mp1 to %d", kept, added)
			})
		})
	}
}

func TestThePlanSaysWhoOwnsAnAddedMountPoint(t *testing.T) {
	run(t, func(s site) {
		s.release(1, imagetest.OCI{User: "app"})
		s.start()
		s.says(fmt.Sprint(s.Plan(document("mp1: {storage: local-lvm, size: 1G, mp: /my files}"))[app].Notes),
			"mp1 belongs to root unless", fmt.Sprintf("pct exec %d -- chown -R 1000:1000 '/my files'", s.Guest(app).VMID))
	})
}

func TestAnotherUserIsToldFromTheOwnerOfTheData(t *testing.T) {
	run(t, func(s site) {
		const change = "runs as uid 33 in place of 1000, and the files in /data keep their owners"
		s.release(1, imagetest.OCI{User: "app"})
		s.start()
		s.release(2, imagetest.OCI{User: "web", Text: pvesim.WordCrash})
		s.is(status.RolledBack, change)

		s.release(3, imagetest.OCI{User: "web"})
		s.is(status.Converged)
		s.says(s.notes(), change, fmt.Sprintf("pct exec %d -- chown -R 33:33 /data", s.Guest(app).VMID))
		s.says(s.do(api.VerbRollback), "runs as uid 1000 in place of 33")

		s.release(4, imagetest.OCI{User: "app"})
		s.is(status.Converged)
		s.expect(!strings.Contains(s.notes(), "chown"), "the same user gets the note: %s", s.notes())
	})
}
