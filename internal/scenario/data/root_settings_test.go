package data_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// rootOnly allows, and returns the lines for, one setting of each kind.
func (s site) rootOnly() (lines []string, config map[string]string) {
	const script = "local:snippets/hook.sh"
	s.AddFile("pve1", script, []byte("#!/bin/sh\n"))
	file, err := s.Sim.VolumePath("pve1", script)
	s.Must(err)
	s.Must(os.Chmod(file, 0o755))
	s.Allow("pve1", "path "+s.NodeFolder("media"), "device /dev/null", "device /dev/zero", "feature keyctl nesting", "hookscript "+script)
	config = map[string]string{"mp1": s.NodeFolder("media/films") + ",mp=/media", "dev0": "/dev/null", "features": "keyctl=1,nesting=1", "hookscript": script}
	for key, text := range config {
		lines = append(lines, key+": "+text)
	}
	return lines, config
}

func (s site) isSet(ref string, config map[string]string) {
	s.T.Helper()
	g := s.Guest(ref)
	for key, text := range config {
		s.expect(g.Config[key] == text, "%s is %q, want %q", key, g.Config[key], text)
	}
}

func TestWhatTheNodeAllowsIsSetBeforeTheFirstStartAndSurvivesARebuild(t *testing.T) {
	run(t, func(s site) {
		lines, config := s.rootOnly()
		document := container("c", append(lines, "^onNewImage: replace")...)
		planned := s.Plan(document)[ct]
		for _, change := range planned.Changes {
			s.expect(strings.Contains(change.Note, "as root") == (config[change.Field] != ""), "the plan has %+v", change)
		}
		s.expect(planned.Wait == nil && !strings.Contains(fmt.Sprint(planned.Notes), "stay stopped"), "the plan is %+v", planned)

		s.Converge(document)
		s.isSet(ct, config)
		s.expect(len(s.Sim.PowerHistory(s.Guest(ct).VMID)) == 1 && !strings.Contains(s.Said(), string(status.RootNeeded)), "it waited, or was restarted")
		s.release(2, "")
		s.do(api.VerbRebuild, recreate(ct))
		s.is(ct, status.Converged)
		s.runs(ct, 2)
		s.isSet(ct, config)

		// What is in place needs neither the list nor the agent.
		s.Allow("pve1")
		s.StopAgent("pve1")
		s.Sim.ForgetRequests()
		s.Converge(document)
		s.expect(len(s.Sim.Writes()) == 0, "it wrote %v", s.Sim.Writes())
	})
}

func TestWhatTheNodeAllowsIsChangedAndRemoved(t *testing.T) {
	run(t, func(s site) {
		lines, config := s.rootOnly()
		s.Converge(container("c", "protection: true"))
		s.Apply(container("c", append(lines, "protection: true")...))
		s.is(ct, status.RestartNeeded, "features")
		s.do(api.VerbRestart, rig.On(ct))
		s.isSet(ct, config)

		// A change that is taken back before its restart leaves nothing pending.
		s.Apply(container("c", "mp1: "+config["mp1"]+",ro=1", "dev0: /dev/zero"))
		s.is(ct, status.RestartNeeded, "dev0, features, mp1")
		s.Converge(container("c", lines...))
		s.isSet(ct, config)

		music := s.NodeFolder("media/music") + ",mp=/media"
		s.Converge(container("c", "^restart: auto", "mp1: "+music, "mp2: "+music+"2", "dev0: /dev/zero,mode=0666", "features: nesting=1"))
		s.isSet(ct, map[string]string{"mp1": music, "mp2": music + "2", "dev0": "/dev/zero,mode=0666", "features": "nesting=1", "hookscript": ""})
		s.Converge(container("c", "^restart: auto"))
		s.isSet(ct, map[string]string{"mp1": "", "mp2": "", "dev0": "", "features": ""})

		s.Converge(vm("v", "hookscript: "+config["hookscript"]))
		s.isSet("vm v", map[string]string{"hookscript": config["hookscript"]})
	})
}

func TestWhatTheNodeDoesNotAllowWaitsUntilItsListDoes(t *testing.T) {
	run(t, func(s site) {
		media, other := s.NodeFolder("media"), s.NodeFolder("media-private")
		s.Allow("pve1", "path "+media)
		document := container("c", "mp1: "+other+",mp=/media")
		s.says(fmt.Sprint(s.Plan(document)[ct].Notes), "stay stopped", `"path `+other+`"`)
		s.Apply(document)
		s.is(ct, status.RootNeeded, `add "path `+other+`" to `+s.ListFile("pve1"), "pct set", "--mp1 "+other+",mp=/media")
		s.expect(!s.Guest(ct).Running, "it runs without its mount")
		s.Allow("pve1", "path "+media, "path "+other)
		s.Await(ct, status.Converged)

		s.Must(os.Symlink(s.NodeFolder("secrets"), media+"/out"))
		s.Apply(container("c", "mp1: "+media+"/out,mp=/media"))
		s.is(ct, status.RootNeeded, "by a link", "does not allow")
		s.expect(len(s.Guest(ct).Deletes) == 0, "it is to lose the mount that it has")

		// A silent node holds up nothing else.
		s.StopAgent("pve1")
		s.Apply(container("c", "mp1: "+other+",mp=/media", "mp2: "+media+",mp=/more", "cores: 3"))
		s.is(ct, status.RootNeeded, "check that pve-agent", "pct set")
		s.isSet(ct, map[string]string{"cores": "3"})
		s.StartAgent("pve1")
		s.Await(ct, status.Converged)
	})
}

func TestABindMountTakesNoVolumesSlot(t *testing.T) {
	run(t, func(s site) {
		lines, config := s.rootOnly()
		s.Converge(container("c"))
		s.configure(s.Guest(ct), "mp1", "data:1,mp=/mine")
		s.Mark(ct, "mp1", "mine")
		s.Apply(container("c", lines...))
		s.is(ct, status.VolumeConflict, "mp1 holds")
		s.has(ct, "mp1", "mine")

		// One that the document has named is detached first, with its data.
		s.Converge(container("c", "mp1: {storage: data, size: 1G, mp: /mine}"))
		s.Converge(container("c", append(lines, "^restart: auto")...))
		s.isSet(ct, config)
		s.expect(len(s.Marked("mine")) == 1, "the data is lost")
		s.noOrphans()
	})
}

func TestADestroyBringsBackWhatTheNodeAllows(t *testing.T) {
	run(t, func(s site) {
		lines, config := s.rootOnly()
		lines = append(lines, "^onNewImage: recreate", named("mp0", "x"))
		s.withMarkedNames(ct, container("c", lines...), "mp0", "x")
		s.Allow("pve1", "device /dev/null")
		s.Apply(container("c", append(lines, privileged)...))
		s.Settle()
		s.declines(api.VerbRebuild, recreate(ct), "only root@pam could set features again", `"feature keyctl nesting"`)

		s.rootOnly()
		s.release(2, pvesim.WordCrash)
		s.is(ct, status.RolledBack)
		s.isSet(ct, config)
		s.expect(s.Guest(ct).Running && s.Guest(ct).Config["unprivileged"] == "1", "it is %+v", s.Guest(ct))

		s.release(3, "")
		s.is(ct, status.Converged)
		s.runs(ct, 3)
		s.isSet(ct, config)
		s.expect(s.Guest(ct).Config["unprivileged"] != "1", "it was not made again")
		s.has(ct, "mp0", "x")
		s.noOrphans()
	})
}

func TestATestGuestGetsTheFeaturesAndNothingOfTheNode(t *testing.T) {
	run(t, func(s site) {
		lines, _ := s.rootOnly()
		s.Converge(container("c", append(lines, "^onNewImage: replace")...))
		own := fmt.Sprintf("/%d/", s.Guest(ct).VMID)
		s.Sim.ForgetRequests()
		s.Apply("{kind: Image, name: ct, match: ct-*.tar, test: {profile: p}}\n" + strings.Replace(container("p", lines...), "kind: Container", "kind: Profile", 1))
		s.release(2, "")
		s.Until("the file has passed its test", func() bool { return s.Holds(ct, "rootfs", "version 2") })
		var set []string
		for _, write := range s.Sim.Writes() {
			if write.User == "root@pam" && !strings.Contains(write.Path, own) {
				set = append(set, option.Keys(write.Params)...)
			}
		}
		s.expect(slices.Equal(slices.Compact(slices.Sorted(slices.Values(set))), []string{"digest", "features"}), "root set %q on other guests", set)
	})
}
