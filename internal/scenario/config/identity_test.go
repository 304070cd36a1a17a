package config

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const stranger = "name: stranger\ncores: 3\nsmbios1: uuid=0b7e6c1a-2f4d-4e8b-9a35-6c1d8e2f7a90\n"

func (s site) guestCount(want int) {
	s.T.Helper()
	if guests := s.Sim.Guests(); len(guests) != want {
		s.T.Errorf("there are %d guests, want %d: %+v", len(guests), want, guests)
	}
}

func TestDeletingADocumentWhoseCreateFailedSparesTheStrangerInItsPlace(t *testing.T) {
	run(t, func(s site) {
		for range 3 {
			s.Sim.NextTask("qmcreate", pvesim.Fate{Error: "no luck"})
		}
		s.Apply(vm("vmid: 120"))
		s.Await(web, status.StepFailed)
		s.seed(pvesim.Seed{VMID: 120, Config: stranger})
		s.writesNothing(func() {
			s.expect(web, status.NotOurs, "VM 120")
			s.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "web", DeleteData: true})
			s.AwaitGone(web)
		})
	})
}

func TestAnotherVMIDIsChosenWhenSomeoneTakesOursFirst(t *testing.T) {
	for name, rival := range map[string]struct {
		seed   pvesim.Seed
		hidden bool
	}{
		"a VM":                      {seed: pvesim.Seed{Config: stranger}},
		"a VM on another node":      {seed: pvesim.Seed{Config: stranger, Node: "pve2"}},
		"a container":               {seed: pvesim.Seed{Config: "hostname: stranger\n", Container: true}},
		"a VM that is being made":   {seed: pvesim.Seed{Config: "lock: create\n"}},
		"a VM that we may not read": {seed: pvesim.Seed{Config: stranger}, hidden: true},
	} {
		t.Run(name, func(t *testing.T) {
			runOn(t, pvesim.Options{Nodes: 2}, func(s site) {
				var once sync.Once
				untouched := make(chan func(), 1)
				s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if request.String() == "POST /nodes/pve1/qemu" {
						once.Do(func() {
							rival.seed.VMID, _ = strconv.Atoi(request.Params.Get("vmid"))
							_ = s.Sim.Seed(rival.seed)
							untouched <- s.watch(rival.seed.VMID)
						})
						if rival.hidden {
							defer s.Sim.Deny(rig.User, "/vms/"+strconv.Itoa(rival.seed.VMID)) //nolint:errcheck // The user exists.
						}
					}
					return next()
				})
				s.Apply(vm())
				check := <-untouched
				if strings.HasPrefix(rival.seed.Config, "lock") {
					s.expect(web, status.Locked) // It may be ours, until it shows its notes.
					s.Must(s.Sim.SetLock(rival.seed.VMID, ""))
					check = s.watch(rival.seed.VMID)
				}
				s.Await(web, status.Converged)
				check()
				s.guestCount(2)
			})
		})
	}
}

func TestGuestsWithoutVMIDsEachGetTheirOwn(t *testing.T) {
	runOn(t, pvesim.Options{TaskTime: 200 * time.Millisecond}, func(s site) {
		var vms []string
		for i := range 18 {
			vms = append(vms, document("VM", fmt.Sprint("vm-", i), "state: stopped"))
		}
		s.Apply(strings.Join(vms, "") + document("Container", "a", rootDisk) + document("Container", "b", rootDisk))
		s.Apply(document("Container", "c", rootDisk))
		s.Converge(document("Container", "d", rootDisk))
		s.guestCount(22)
		for _, resource := range append(s.Get("vm").Resources, s.Get("container").Resources...) {
			if got := s.Guest(resource.String()).Name; got != resource.Name {
				s.T.Errorf("%s has the guest named %s", resource.Ref, got)
			}
		}
	})
}

func TestAVMIDOrNameThatIsSomeoneElsesIsRefused(t *testing.T) {
	run(t, func(s site) {
		s.seed(pvesim.Seed{VMID: 120, Config: stranger})
		s.refuses(vm("vmid: 120"), "vmid", "VM 120", "--adopt")
		s.refuses(document("VM", "stranger"), "name", "VM 120", "--adopt")
		s.reach(vm("vmid: 121"))
		s.refuses(vm("vmid: 122"), "cannot change its vmid")

		s.Adopt(document("VM", "stranger"))
		s.expect("vm stranger", status.Converged)
		s.guestCount(2)
	})
}

func TestAGuestWhoseMarkIsGoneWaitsAndIsNeverMadeTwice(t *testing.T) {
	for ref, documents := range map[string]string{web: vm(" onboot: true"), dns: container(" onboot: true")} {
		t.Run(ref, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(documents)
				s.writesNothing(func() {
					s.change(ref, "description", "Rewritten by another tool.", "onboot", "0")
					s.expect(ref, status.MarkLost, "--adopt")
					s.Apply(documents)
					s.RestartEmpty()
					s.Apply(images)
					s.refuses(documents, "--adopt")
				})
				s.Adopt(documents)
				s.expect(ref, status.Converged)
				s.has(ref, "onboot", "1", "description", "~Rewritten by another tool.")
				s.ran(ref, 1)
				s.guestCount(1)
			})
		})
	}
}

func TestACloneOfOurGuestIsAStranger(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("onNewImage: replace"))
		s.AsRoot(http.MethodPost, s.path(web)+"/clone", "newid", "500", "name", "web")
		untouched := s.watch(500)
		s.AddImage("pve1", "os-2.raw", "version 2")
		s.reach(vm("onNewImage: replace", " onboot: true"))
		s.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "web", DeleteData: true})
		s.AwaitGone(web)
		untouched()

		s.Adopt(document("VM", "copy", "vmid: 500"))
		s.expect("vm copy", status.Converged)
		s.lacks("vm copy", "description", `"web"`)
	})
}

func TestAStrangerThatReusesOurVMIDIsLeftAlone(t *testing.T) {
	for _, apply := range []string{"apply", "apply --adopt"} {
		t.Run(apply, func(t *testing.T) {
			run(t, func(s site) {
				documents := vm(" cores: 2", " scsi1: {storage: data, size: 1G}")
				s.reach(documents)
				vmid := s.Guest(web).VMID
				s.Crash()
				s.AsRoot(http.MethodPost, fmt.Sprintf("/nodes/pve1/qemu/%d/status/stop", vmid))
				s.AsRoot(http.MethodDelete, fmt.Sprintf("/nodes/pve1/qemu/%d", vmid))
				s.seed(pvesim.Seed{VMID: vmid, Config: stranger})
				untouched := s.watch(vmid)
				s.Restart()
				_, err := s.TryApply(documents, apply != "apply")
				s.Must(err)
				s.expect(web, status.GuestGone, "--recreate")

				s.Do(api.VerbRebuild, api.ActionRequest{Kind: "vm", Name: "web", Recreate: true})
				s.expect(web, status.Converged)
				untouched()
				s.guestCount(2)
			})
		})
	}
}

func TestLeaveToAdoptDoesNotCoverAGuestThatComesLater(t *testing.T) {
	run(t, func(s site) {
		s.Adopt(document("VM", "web", "vmid: 120", " scsi0: {image: awaited, storage: data}", " cores: 2"))
		s.expect(web, status.ImageMissing)
		s.writesNothing(func() { s.seed(pvesim.Seed{VMID: 120, Config: stranger}) })
		s.expect(web, status.NotOurs)
	})
}

func TestAGuestWithoutDataIsMadeAgainAfterSomeoneDestroysIt(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("onNewImage: replace"))
		s.destroy(web)
		s.expect(web, status.Converged)
		s.guestCount(1)
	})
}

func TestAGuestRestoredUnderAnotherVMIDIsNotMadeAgainBesideItself(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm())
		backup, err := s.Sim.Backup(s.Guest(web).VMID)
		s.Must(err)
		s.Must(s.Sim.Restore(backup, 500))
		s.Settle()
		s.destroy(web)
		s.expect(web, status.NotOurs, "VM 500", "--adopt")
		s.Adopt(vm())
		s.expect(web, status.Converged)
		s.guestCount(1)
	})
}

func TestNotesCannotForgeOurBlock(t *testing.T) {
	run(t, func(s site) {
		s.reach(document("VM", "db", "state: stopped"))
		block := s.Guest("vm db").Config["description"]
		untouched := s.watch(s.Guest("vm db").VMID)
		aimed := strings.ReplaceAll(block, strconv.Itoa(s.Guest("vm db").VMID), "120")
		for _, notes := range []string{aimed, "text\r\n  " + aimed + "\r\nmore", "```pve-operator\nnever closed", "\\" + aimed, "```"} {
			s.reach(vm("vmid: 120", " description: "+strconv.Quote(notes)))
			if got := s.Status("vm db").VMID; got == 120 || s.Status(web).VMID != 120 {
				s.T.Fatalf("the notes %q made VM 120 pass for db", notes)
			}
		}
		untouched()
		s.guestCount(2)
	})
}

func TestNotesThatLeaveNoRoomForOurBlockWaitAndHoldNothingElseUp(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm())
		s.Apply(vm(" onboot: true", " description: "+strings.Repeat("x", 8000)))
		s.expect(web, status.Unsupported, "shorten")
		s.has(web, "onboot", "1")
	})
}

func TestTheMarkHoldsThroughAChangeOfUUID(t *testing.T) {
	const uuid = "5d1c1f0e-8a43-4c58-9f0b-3e2a7c6d9b10"
	for name, then := range map[string]string{"kept": vm(" smbios1: uuid=" + uuid), "dropped while it is pending": vm()} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(vm())
				s.Apply(vm(" smbios1: uuid=" + uuid))
				s.expect(web, status.RestartNeeded, "smbios1")
				s.Apply(then)
				s.Settle()
				s.power(web, "reboot")
				s.reach(then)
			})
		})
	}
}
