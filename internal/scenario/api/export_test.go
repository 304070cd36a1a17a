package api_test

import (
	"slices"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestAnEmptyStoreNamesTheMarkedGuestsAndTheWayBack(t *testing.T) {
	const disk = "{kind: Disk, name: data, node: pve1, storage: data, size: 1G}\n---\n"
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.Converge(disk + plain("config: {cores: 2}"))
		r.RestartEmpty()
		if got := api.DescribeUndocumented(r.Get("").Undocumented); !strings.HasSuffix(got, ": vm web (100), disk data (900000)") {
			t.Errorf("got %q", got)
		}
		_, err := rig.Call[api.GetReply](r, api.VerbGet, api.GetRequest{Kind: "vm", Name: "web"})
		refusal(r, err, api.CodeNotFound, "vm web (100)", "pvectl export --all")

		exported, err := rig.Call[api.DocumentsReply](r, api.VerbExport, api.ExportRequest{All: true})
		r.Must(err)
		r.Adopt(exported.YAML)
		r.Converge(disk)
		if left := r.Get("").Undocumented; len(left) > 0 || len(r.Sim.Guests()) != 2 {
			t.Errorf("%v are left, of %v", left, r.Sim.Guests())
		}
	})
}

func TestADumpShowsAHashOnlyWhenAsked(t *testing.T) {
	const hash = "$6$salt$3bq8vkXrH0Zf"
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.Apply(plain(`config: {ide2: {cloudinit: data}, cipassword: '` + hash + `', cicustom: {` +
			`meta: {text: "#cloud-config\nusers: [{name: a, passwd: '` + hash + `'}]"}, vendor: {text: "#cloud-config\npackages: [nginx]"}}}`))
		for request, shown := range map[api.DumpRequest]int{{}: 0, {Snippets: true}: 1} {
			dump, err := rig.Call[api.DocumentsReply](r, api.VerbDump, request)
			r.Must(err)
			if strings.Count(dump.YAML, hash) != shown || !strings.Contains(dump.YAML, "nginx") || len(dump.Notes) != 2-shown {
				t.Errorf("%+v gives %+v", request, dump)
			}
			if reply, err := r.TryApply(dump.YAML, false); err != nil || reply.Results[0].Result != api.Unchanged {
				t.Errorf("applying it gives %+v, %v", reply, err)
			}
		}
	})
}

func TestAnExportNamesRawLXCLines(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.Must(r.Sim.Seed(pvesim.Seed{VMID: 200, Container: true, Volumes: true, Config: "rootfs: local-lvm:vm-200-disk-0,size=1G\nlxc.environment: TOKEN=hunter2\n"}))
		r.Settle()
		reply, err := rig.Call[api.DocumentsReply](r, api.VerbExport, api.ExportRequest{VMIDs: []int{200}})
		r.Must(err)
		if !slices.ContainsFunc(reply.Notes, func(note string) bool { return strings.Contains(note, "(lxc.environment) are left out") }) {
			t.Errorf("the notes are %q", reply.Notes)
		}
	})
}

func TestAnImageNamesTheGuestsThatAskToFollowAndCannot(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Must(r.Sim.Seed(pvesim.Seed{VMID: 200, Volumes: true, Config: "name: old\nscsi0: data:200/vm-200-disk-0.raw,size=1G\n"}))
		r.Adopt(image + "onNewImage: replace\nvmid: 200\n" + vm("old", "cores: 1") + vm("ignores", "cores: 1"))
		r.Settle()
		r.AddImage("pve1", "os-2.raw", "v2")
		r.Settle()
		if got := r.Status("image os").Rollout; !slices.Equal(got.Excluded, []string{"vm old"}) {
			t.Errorf("got %+v", got)
		}
		r.Do(api.VerbRebuild, rig.On("vm old"))
		r.Settle()
		if got := r.Status("image os").Rollout; len(got.Excluded) > 0 || got.UpToDate != 1 {
			t.Errorf("after the rebuild: %+v", got)
		}
	})
}
