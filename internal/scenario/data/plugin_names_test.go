package data_test

import (
	"regexp"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// naming is how a storage plugin names the volumes of the storage ceph. Proxmox
// asks the plugin whose a volume is, and frees it with that guest.
type naming struct{ format, pattern string }

var (
	linstor = naming{"ceph:pm-0a1b2c3${n}_${vmid}", `ceph:pm-0a1b2c3(?P<n>\d)_(?P<vmid>\d+)`}
	unknown = naming{"ceph:vol${n}of${vmid}", `ceph:vol(?P<n>\d+)of(?P<vmid>\d+)`}

	inSimulator = naming{"ceph:vm-${vmid}-disk-${n}", `ceph:vm-(?P<vmid>\d+)-disk-(?P<n>\d+)`}
)

// withNaming translates between the simulator's names and a plugin's, for the orchestrator.
func (s site) withNaming(n naming) {
	theirs, inPlugin := regexp.MustCompile(inSimulator.pattern), regexp.MustCompile(n.pattern)
	s.Sim.Intercept(func(r pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if r.User != rig.Token {
			return next()
		}
		for _, values := range r.Params {
			values[0] = inPlugin.ReplaceAllString(values[0], inSimulator.format)
		}
		response := next()
		response.Body = theirs.ReplaceAll(response.Body, []byte(n.format))
		return response
	})
}

func (s site) withPluginVolume(n naming) {
	s.T.Helper()
	s.withNaming(n)
	s.withMarkedNames("vm a", vm("a", "^onNewImage: replace", "scsi1: {name: x, storage: ceph, size: 1G}"), "scsi1", "x")
}

func TestAVolumeThatAPluginNamedCountsAsDataAtADelete(t *testing.T) {
	for name, n := range map[string]naming{"LINSTOR": linstor, "unknown": unknown} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.withPluginVolume(n)
				s.declines(api.VerbDelete, rig.On("vm a"), "scsi1", "--keep-data")
				s.release(2, "")
				s.is("vm a", status.Converged)
				s.runs("vm a", 2)
				s.has("vm a", "scsi1", "x")
				s.do(api.VerbDelete, deleteData("vm a"))
				s.nothingLeft()
			})
		})
	}
}

func TestALINSTORVolumeIsHandedOverAsAnyOther(t *testing.T) {
	run(t, func(s site) {
		s.withPluginVolume(linstor)
		s.do(api.VerbRebuild, recreate("vm a"))
		s.only("x")
		s.has("vm a", "scsi1", "x")
		s.do(api.VerbDelete, keepData("vm a"))
		s.Converge(vm("b", "scsi1: {disk: a-x}"))
		s.has("vm b", "scsi1", "x")
	})
}

func TestAVolumeWhoseNameShowsNoOwnerIsNotHandedOver(t *testing.T) {
	run(t, func(s site) {
		s.withPluginVolume(unknown)
		s.do(api.VerbRebuild, recreate("vm a"))
		s.has("vm a", "scsi1", "x")
		s.declines(api.VerbDelete, keepData("vm a"), "ceph:vol0of100", "another storage")

		s.Converge(vm("a", "^onNewImage: replace", named("scsi1", "x")))
		s.do(api.VerbDelete, keepData("vm a"))
		s.expect(s.Status("disk a-x").Volume == s.only("x").VolID, "the Disk is %+v", s.Status("disk a-x"))
	})
}

func TestAContainerKeepsAVolumeWhoseNameShowsNoOwner(t *testing.T) {
	run(t, func(s site) {
		s.withNaming(unknown)
		s.withMarkedNames(ct, container("c", "^onNewImage: replace", "mp0: {name: x, storage: ceph, size: 1G, mp: /x}"), "mp0", "x")
		s.Apply(container("c", "^onNewImage: replace", "mp0: {name: x, storage: ceph, size: 1G, mp: /x}", privileged))
		s.Settle()
		s.declines(api.VerbRebuild, recreate(ct), "ceph:vol0of100", "another storage")
		s.do(api.VerbDelete, keepData(ct))
		s.only("x")
		s.expect(!s.Has(ct) && s.detached()["x"] == "ceph:vol0of100", "detached: %v", s.detached())
	})
}

func TestAVolumeInAnUnknownOptionCountsAsData(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", "^onNewImage: replace"))
		s.Must(s.Sim.Edit(s.Guest("vm a").VMID, map[string]string{"nvme0": "file=local-lvm:vm-100-disk-7,size=1G"}))
		s.declines(api.VerbDelete, rig.On("vm a"), "nvme0", "--delete-data")
		s.do(api.VerbRebuild, recreate("vm a"))
		s.says(s.Guest("vm a").Config["nvme0"], "vm-100-disk-7")
	})
}
