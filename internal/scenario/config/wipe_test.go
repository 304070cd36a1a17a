package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const (
	formatting = "#cloud-config\nfs_setup: [{device: /dev/sdb, filesystem: ext4, partition: none}]\n"
	mended     = "#cloud-config\nfs_setup: [{device: /dev/sdb, filesystem: ext4, partition: auto}]\n"
	keptVolume = " scsi1: {storage: data, size: 1G}"
	advice     = "write partition: auto"
)

func vendorData(text string) string { return fmt.Sprintf(" cicustom: {vendor: {text: %q}}", text) }

// editStored changes the config in web's stored document behind the checks of an apply.
func (s site) editStored(config map[string]any) {
	s.T.Helper()
	s.Crash()
	ctx := s.T.Context()
	opened, err := store.Open(ctx, s.Conn, store.Options{})
	s.Must(err)
	table := store.NewTable[map[string]any](opened, "documents", 1)
	records, err := table.All(ctx)
	s.Must(err)
	maps.Copy(records["VM/web"]["document"].(map[string]any)["config"].(map[string]any), config)
	s.Must(table.Put(ctx, "VM/web", records["VM/web"]))
	s.Restart()
}

var storedVolume = map[string]any{"scsi1": map[string]string{"storage": "data", "size": "1G"}}

// inherit leaves web as a release without the check did: with a kept volume, and
// with a snippet that formats it, both stored and in force. It returns the mended document.
func (s site) inherit(snippet string, lines ...string) string {
	s.T.Helper()
	s.reach(vm(slices.Concat(lines, []string{cloudInit, vendorData(snippet)})...))
	s.editStored(storedVolume)
	s.expect(web, status.Converged)
	return vm(slices.Concat(lines, []string{cloudInit, keptVolume, vendorData(mended)})...)
}

// bootsWith returns a function that lists the vendor data of each start of web from now on.
func (s site) bootsWith() func() []string {
	var texts []string
	g := s.Guest(web)
	s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if strings.HasSuffix(request.Path, fmt.Sprintf("/%d/status/start", g.VMID)) {
			now, _ := s.Sim.Guest(g.VMID)
			path, _ := s.Sim.VolumePath("pve1", strings.TrimPrefix(now.Config["cicustom"], "vendor="))
			text, _ := os.ReadFile(path)
			texts = append(texts, string(text))
		}
		return next()
	})
	return func() []string { return texts }
}

func (s site) wantBoots(boots []string, count int) {
	s.T.Helper()
	if len(boots) != count || slices.ContainsFunc(boots, func(text string) bool { return !strings.Contains(text, "partition: auto") }) {
		s.T.Errorf("it booted with %q, want the mended snippet %d times", boots, count)
	}
}

func (s site) wantVersion(ref, version string) {
	s.T.Helper()
	if !s.Holds(ref, "scsi0", version) {
		s.T.Errorf("%s does not have %s:\n%s", ref, version, s.Statuses())
	}
}

func TestASnippetThatFormatsIsRefusedAtEveryDoor(t *testing.T) {
	run(t, func(s site) {
		direct := vm(cloudInit, keptVolume, vendorData(formatting))
		inherited := document("Profile", "base", cloudInit, vendorData(formatting)) + vm("profile: base", keptVolume)
		for _, documents := range []string{direct, inherited} {
			_, planned := s.TryPlan(documents, false)
			_, applied := s.TryApply(documents, false)
			for _, err := range []error{planned, applied} {
				if err == nil || !strings.Contains(err.Error(), "vendor snippet, line 2") || !strings.Contains(err.Error(), advice) {
					s.T.Errorf("got %v for:\n%s", err, documents)
				}
			}
		}
		rejections := func() (count int) {
			for _, audit := range s.Audits() {
				if audit.Type == api.AuditRejected && strings.Contains(audit.Error, advice) {
					count++
				}
			}
			return count
		}
		s.Must(s.Conn.Publish(api.DesiredSubject, []byte(direct)))
		s.Until("the published document is rejected too", func() bool { return rejections() == 3 })
		if s.Has(web) {
			s.T.Error("it was stored")
		}
	})
}

func TestAStoredSnippetThatFormatsHoldsOnlyItsOwnRebuild(t *testing.T) {
	for _, policy := range []string{"replace", "recreate"} {
		for _, state := range []string{"running", "stopped"} {
			t.Run(policy+" "+state, func(t *testing.T) {
				run(t, func(s site) {
					fixed := s.inherit(formatting, "onNewImage: "+policy)
					if state == "stopped" {
						s.power(web, "stop")
					}
					if notes, _ := json.Marshal(s.Status(web).Notes); !strings.Contains(string(notes), advice) {
						s.T.Errorf("status does not warn: %s", notes)
					}
					s.Converge(document("VM", "zed", "onNewImage: replace", bootDisk))
					boots := s.bootsWith()

					s.AddImage("pve1", "os-2.raw", "version 2")
					s.expect(web, status.SnippetFormats, "vendor snippet, line 2", "scsi1", advice)
					s.wantVersion("vm zed", "version 2")
					s.Do(api.VerbRetry, rig.On(web))
					s.Restart()
					s.expect(web, status.SnippetFormats)
					s.wantVersion(web, "version 1")

					s.Apply(fixed)
					s.expect(web, status.Converged)
					s.wantVersion(web, "version 2")
					if state == "stopped" {
						s.reach(fixed + "state: running\n")
					}
					s.wantBoots(boots(), 1)
				})
			})
		}
	}
}

func TestARequestedRebuildWaitsUntilTheMendedSnippetIsInPlace(t *testing.T) {
	for _, recreate := range []bool{false, true} {
		t.Run(fmt.Sprint("recreate ", recreate), func(t *testing.T) {
			run(t, func(s site) {
				fixed := s.inherit(formatting)
				boots := s.bootsWith()
				s.Do(api.VerbRebuild, api.ActionRequest{Kind: "vm", Name: "web", Recreate: recreate})
				s.expect(web, status.SnippetFormats, advice)

				s.AsRoot(http.MethodPut, "/storage/local", "content", "import,iso,vztmpl")
				s.Rescan()
				s.Settle()
				s.Apply(strings.Replace(fixed, cloudInit, cloudInit+"\n ciuser: ops", 1))
				s.expect(web, status.StorageUnusable, "snippets")
				s.has(web, "ciuser", "")
				s.wantBoots(boots(), 0)

				s.AsRoot(http.MethodPut, "/storage/local", "content", "import,iso,vztmpl,snippets")
				s.Await(web, status.Converged)
				s.has(web, "ciuser", "ops")
				s.wantBoots(boots(), 1)
			})
		})
	}
}

func TestANewInstanceIDWaitsForTheMendedSnippet(t *testing.T) {
	run(t, func(s site) {
		s.AddSecret("admin", "first")
		fixed := s.inherit(formatting, " cipassword: {secret: admin}", " cores: 2")
		s.AddSecret("admin", "second")
		s.Await(web, status.SnippetFormats)
		s.expect(web, status.SnippetFormats, "cipassword", advice)
		if sent := s.passwordsSent(); !slices.EqualFunc(sent, []string{"first"}, isHashOf) {
			s.T.Errorf("sent %q", sent)
		}

		// The instance id is as it was, so neither of these runs the snippet.
		s.change(web, "cores", "1")
		s.Do(api.VerbRestart, rig.On(web))
		s.expect(web, status.SnippetFormats)
		s.has(web, "cores", "2")
		s.ran(web, 2)

		s.reach(fixed)
		if sent := s.passwordsSent(); !slices.EqualFunc(sent, []string{"first", "second"}, isHashOf) {
			s.T.Errorf("sent %q", sent)
		}
	})
}

func TestACommandThatFormatsAtEveryBootHoldsARestart(t *testing.T) {
	run(t, func(s site) {
		fixed := s.inherit("#cloud-config\nbootcmd: [mkfs.ext4 /dev/sdb]\n")
		boots := s.bootsWith()
		s.Do(api.VerbRestart, rig.On(web))
		s.expect(web, status.SnippetFormats, "blkid")
		s.reach(fixed)
		s.wantBoots(boots(), 1)
	})
}

func TestABootDiskThatHasNeverRunIsNotStartedOnTheSnippet(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("state: stopped", cloudInit, vendorData(formatting)))
		boots := s.bootsWith()
		s.editStored(storedVolume)
		s.expect(web, status.SnippetFormats, "first start")
		s.reach(vm("state: running", cloudInit, keptVolume, vendorData(mended)))
		s.wantBoots(boots(), 1)
	})
}

func TestARollbackWaitsForTheMendedSnippet(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("onNewImage: replace", cloudInit, vendorData(formatting)))
		s.AddImage("pve1", "os-2.raw", "version 2")
		s.expect(web, status.Converged)
		s.editStored(storedVolume)
		s.Settle()
		boots := s.bootsWith()
		s.Do(api.VerbRollback, rig.On(web))
		s.expect(web, status.SnippetFormats, "rollback")
		s.Apply(vm("onNewImage: replace", cloudInit, keptVolume, vendorData(mended)))
		s.Settle()
		s.wantVersion(web, "version 1")
		s.wantBoots(boots(), 1)
	})
}

func TestAGuestIsNotMadeAgainAroundADiskThatItsSnippetFormats(t *testing.T) {
	run(t, func(s site) {
		const disk = "kind: Disk\nname: pg\nnode: pve1\nstorage: data\nsize: 1G\n"
		s.reach(disk + vm(cloudInit, vendorData(formatting)))
		s.editStored(map[string]any{"scsi1": map[string]string{"disk": "pg"}})
		s.expect(web, status.Converged)
		boots := s.bootsWith()
		s.destroy(web)
		s.Settle()
		if s.Status(web).Reason == status.GuestGone {
			s.Do(api.VerbRebuild, api.ActionRequest{Kind: "vm", Name: "web", Recreate: true})
		}
		s.expect(web, status.SnippetFormats, "first start", advice)
		s.has(web, "cicustom", "")
		s.reach(vm(cloudInit, " scsi1: {disk: pg}", vendorData(mended)))
		s.wantBoots(boots(), 1)
	})
}

func TestADriveThatTheDocumentDoesNotNameIsKeptFromTheSnippetToo(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("onNewImage: replace", cloudInit, vendorData(formatting)))
		s.change(web, "scsi3", "data:1")
		s.AddImage("pve1", "os-2.raw", "version 2")
		s.expect(web, status.SnippetFormats, "scsi3")
		s.wantVersion(web, "version 1")
	})
}

// crashInRebuild ends the orchestrator in a rebuild that has yet to stop web.
func (s site) crashInRebuild() {
	s.T.Helper()
	remove := s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if notes := request.Params.Get("description"); strings.Contains(notes, "operation:") || strings.Contains(notes, "recreation:") {
			defer s.Crash()
		}
		return next()
	})
	volid, content := rig.Image("os-2.raw", "version 2")
	s.AddFile("pve1", volid, content)
	s.Rescan()
	s.Until("the rebuild has begun", func() bool {
		return slices.ContainsFunc(s.Sim.Guests(), func(g pvesim.Guest) bool {
			return strings.Contains(g.Config["description"], "operation:") || strings.Contains(g.Config["description"], "recreation:")
		})
	})
	remove()
}

func TestARebuildThatWasUnderWayNeverBootsTheSnippet(t *testing.T) {
	vendor := func(text string) map[string]any {
		return map[string]any{"cicustom": map[string]any{"vendor": map[string]string{"text": text}}}
	}
	for _, policy := range []string{"onNewImage: replace", "onNewImage: recreate"} {
		t.Run(policy+", which is turned back", func(t *testing.T) {
			run(t, func(s site) {
				s.reach(vm(policy, cloudInit, keptVolume, vendorData("#cloud-config\n")))
				boots := s.bootsWith()
				s.crashInRebuild()
				s.editStored(vendor(formatting))
				s.expect(web, status.SnippetFormats, advice)
				s.wantVersion(web, "version 1")
				s.ran(web, 1)
				s.reach(vm(policy, cloudInit, keptVolume, vendorData(mended)))
				s.wantVersion(web, "version 2")
				s.wantBoots(boots(), 1)
			})
		})
		t.Run(policy+", which is mended meanwhile", func(t *testing.T) {
			run(t, func(s site) {
				s.reach(vm(policy, cloudInit, vendorData(formatting)))
				boots := s.bootsWith()
				s.crashInRebuild()
				s.editStored(vendor(mended))
				s.expect(web, status.Converged)
				s.wantVersion(web, "version 2")
				s.wantBoots(boots(), 1)
			})
		})
	}
}

func TestMovingFromTheSnippetToMPNeverRunsItAgain(t *testing.T) {
	run(t, func(s site) {
		s.inherit(formatting, "onNewImage: replace")
		boots := s.bootsWith()
		s.AddImage("pve1", "os-2.raw", "version 2")
		s.Apply(vm("onNewImage: replace", cloudInit, " ciuser: ops", " scsi1: {storage: data, size: 1G, mp: /srv}"))
		s.expect(web, status.RestartNeeded)
		s.has(web, "ciuser", "")
		s.Do(api.VerbRestart, rig.On(web))
		s.expect(web, status.Converged)
		s.has(web, "ciuser", "ops")
		s.wantVersion(web, "version 2")
		if len(boots()) != 2 || slices.Contains(boots(), formatting) {
			s.T.Errorf("it booted with %.80q", boots())
		}
	})
}
