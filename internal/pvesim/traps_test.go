package pvesim_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
)

func TestBytesFollowAVolumeThroughEveryMove(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		b.image("payload")
		b.must("POST", vms, "vmid", "100", "scsi0", fromImage)
		b.must("POST", vms, "vmid", "101")
		b.must("PUT", vm100+"/resize", "disk", "scsi0", "size", "500G")
		b.must("POST", vm100+"/move_disk", "disk", "scsi0", "storage", "fast", "delete", "1")
		b.must("POST", vm100+"/move_disk", "disk", "scsi0", "target-vmid", "101", "target-disk", "virtio3")
		b.must("POST", vms+"/101/template")
		b.must("POST", vms+"/101/clone", "newid", "102")
		contains(t, "clone", b.Head(102, "virtio3"), "payload")

		path, err := b.VolumePath("pve1", b.guest(102).Volumes["virtio3"])
		check(t, err)
		info, err := os.Stat(path)
		check(t, err)
		equal(t, "length", info.Size(), 500<<30)
		equal(t, "sparse", info.Sys().(*syscall.Stat_t).Blocks < 4096, true)
		equal(t, "imports", len(b.Imports()), 1)
	})
}

func TestAnOVAIsUnpackedOnAStorageForDisks(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		ova := imagetest.Archive(imagetest.Member{Name: "disk.qcow2", Data: imagetest.QCOW2([]byte("appliance"), 1<<30)})
		check(t, b.WriteFile("pve1", "local:import/app.ova", ova))
		create := []string{"vmid", "100", "scsi0", "data:0,import-from=local:import/app.ova/disk.qcow2"}
		b.expect("400", "POST", vms, create...)
		b.must("POST", vms, append(create, "import-working-storage", "data")...)
		contains(t, "disk", b.Head(100, "scsi0"), "appliance")
	})
}

func TestRollbackRewindsAForeignVolumeToo(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		check(t, b.Seed(pvesim.Seed{VMID: 100, Config: "scsi0: data:900/vm-900-db.qcow2,size=1G", Volumes: true, Data: "old"}))
		b.must("POST", vm100+"/snapshot", "snapname", "before")
		check(t, os.WriteFile(b.Volumes()[0].Path, []byte("new"), 0o644))
		b.must("POST", vm100+"/clone", "newid", "101", "snapname", "before")
		contains(t, "clone of the snapshot", b.Head(101, "scsi0"), "old")
		b.must("POST", vm100+"/snapshot/before/rollback")
		contains(t, "volume", b.Head(100, "scsi0"), "old")
	})
}

func TestASnapshotLeavesAForeignVolumeAsUnused(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		const foreign = "data:900/vm-900-db.qcow2"
		check(t, b.Seed(pvesim.Seed{VMID: 900, Config: "scsi0: " + foreign + ",size=1G", Volumes: true}))
		b.must("POST", vms, "vmid", "100", "scsi0", "data:1,format=qcow2")
		b.must("POST", vm100+"/snapshot", "snapname", "without")
		b.must("PUT", vm100+"/config", "scsi1", foreign)
		b.must("POST", vm100+"/snapshot", "snapname", "with")
		b.must("POST", vm100+"/snapshot/without/rollback")
		equal(t, "unused0 after the rollback", b.guest(100).Config["unused0"], foreign)

		b.must("PUT", vm100+"/config", "scsi1", foreign)
		b.must("PUT", vm100+"/config", "delete", "scsi1")
		b.must("DELETE", vm100+"/snapshot/with")
		equal(t, "unused0, which scsi0 took for a moment", b.guest(100).Config["unused0"], "")
		equal(t, "unused1 after the delete", b.guest(100).Config["unused1"], foreign)
	})
}

func TestRollbackDropsPendingChanges(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		b.must("POST", vms, "vmid", "100", "scsi0", "data:1,format=qcow2", "cores", "2")
		b.must("POST", vm100+"/snapshot", "snapname", "before")
		b.must("POST", vm100+"/status/start")
		b.must("PUT", vm100+"/config", "cores", "3")
		b.must("POST", vm100+"/snapshot/before/rollback")
		b.must("POST", vm100+"/status/start")
		equal(t, "cores", b.guest(100).Config["cores"], "2")
	})
}

func TestAGuestObeysTheWordsOnItsBootVolume(t *testing.T) {
	for words, test := range map[string]func(*testing.T, bench){
		"healthy": func(t *testing.T, b bench) {
			b.must("POST", vm100+"/agent/ping")
			contains(t, "addresses", b.call("GET", vm100+"/agent/network-get-interfaces").Data, `"127.1.0.100"`)
			equal(t, "exit code", b.exec("true"), `{"exitcode":0,"exited":1}`)
			b.must("POST", vm100+"/status/shutdown")
			b.expect("is not running", "POST", vm100+"/agent/ping")
		},
		pvesim.WordNoAgent:    func(_ *testing.T, b bench) { b.expect("guest agent is not running", "POST", vm100+"/agent/ping") },
		pvesim.WordNoShutdown: func(_ *testing.T, b bench) { b.expect("got timeout", "POST", vm100+"/status/shutdown") },
		pvesim.WordExecFails:  func(t *testing.T, b bench) { contains(t, "exit code", b.exec("true"), `"exitcode":1`) },
		pvesim.WordCrash: func(t *testing.T, b bench) {
			time.Sleep(2 * time.Second)
			equal(t, "running", b.guest(100).Running, false)
		},
	} {
		t.Run(words, func(t *testing.T) {
			simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
				b.boot(words, "net0", "virtio,bridge=vmbr0")
				test(t, b)
			})
		})
	}
}

func (b bench) exec(program string) string {
	var started struct{ PID int }
	check(b.t, json.Unmarshal(b.call("POST", vm100+"/agent/exec", "command", program, "command", "argument").Data, &started))
	return string(b.call("GET", vm100+"/agent/exec-status", "pid", strconv.Itoa(started.PID)).Data)
}

func TestACrashAppliesNothingAndTheNextStartDoes(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		b.boot("os")
		b.must("PUT", vm100+"/config", "cores", "4")
		b.Crash(100)
		equal(t, "pending", b.guest(100).Pending["cores"], "4")
		b.must("POST", vm100+"/status/start")
		equal(t, "cores", b.guest(100).Config["cores"], "4")
	})
}

func TestAFailedWriteLeavesSomeKeysPendingForTheNextToApply(t *testing.T) {
	outcomes := map[string]bool{}
	for seed := range uint64(8) {
		simulate(t, pvesim.Options{Seed: seed}, func(t *testing.T, b bench) {
			b.must("POST", vms, "vmid", "100")
			b.expect("does not exist", "PUT", vm100+"/config", "cores", "4", "scsi0", "data:100/missing.raw")
			left := b.guest(100).Pending["cores"]
			b.must("PUT", vm100+"/config", "name", "unrelated")
			equal(t, "cores", b.guest(100).Config["cores"], left)
			outcomes[left] = true
		})
	}
	equal(t, "different outcomes", len(outcomes), 2)
}

func TestResourcesLagUntilTheNextRoundOfStatistics(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		listed := func() json.RawMessage { return b.call("GET", "/cluster/resources", "type", "vm").Data }
		b.boot("os")
		time.Sleep(9 * time.Second)
		contains(t, "a new VM", listed(), `"status":"unknown"`)
		time.Sleep(2 * time.Second)
		b.must("POST", vm100+"/status/stop")
		contains(t, "a VM that just stopped", listed(), `"status":"running"`)
		b.RefreshResources()
		contains(t, "after a refresh", listed(), `"status":"stopped"`)
	})
}

// No recording has these sequences. Whatever is asked, the rules of ownership hold.
func TestOwnershipHoldsForAnySequenceOfDiskCalls(t *testing.T) {
	slots := rapid.SampledFrom([]string{"scsi0", "scsi1", "sata0", "unused0", "unused1"})
	root, runs := t.TempDir(), 0
	rapid.Check(t, func(rt *rapid.T) {
		runs++
		c, err := pvesim.New(pvesim.Options{Dir: fmt.Sprint(root, "/", runs), Seed: rapid.Uint64().Draw(rt, "seed")})
		check(t, err)
		defer c.Close()
		const foreign = "data:900/vm-900-db.raw"
		check(t, c.Seed(pvesim.Seed{VMID: 100, Config: "scsi0: data:100/vm-100-disk-0.raw\nscsi1: " + foreign, Volumes: true}))
		for range 8 {
			slot := slots.Draw(rt, "slot")
			call := rapid.SampledFrom([][]string{
				{"PUT", "/config", slot, "data:1"}, {"PUT", "/config", slot, foreign}, {"PUT", "/config", "revert", slot},
				{"PUT", "/config", "delete", slot}, {"PUT", "/config", "delete", slot, "force", "1"},
				{"POST", "/status/start"}, {"POST", "/status/stop"},
			}).Draw(rt, "call")
			_, _ = c.Do(call[0], vm100+call[1], call[2:]...) // a refusal is as good as a success here
			g, _ := c.Guest(100)
			for slot, volid := range g.Volumes {
				if !slices.ContainsFunc(c.Volumes(), func(v pvesim.Volume) bool { return v.VolID == volid }) {
					rt.Fatalf("%s names %s, which is gone", slot, volid)
				}
			}
		}
		_, err = c.Do("POST", vm100+"/status/stop")
		check(t, err)
		g, _ := c.Guest(100)
		_, err = c.Do("DELETE", vm100)
		check(t, err)
		left := bench{c, t}.volumeIDs()
		for _, volid := range append(slices.Collect(maps.Values(g.Volumes)), foreign) {
			if strings.Contains(left, volid) != (volid == foreign) {
				rt.Fatalf("after the destroy %q is left, which is wrong for %s", left, volid)
			}
		}
	})
}
