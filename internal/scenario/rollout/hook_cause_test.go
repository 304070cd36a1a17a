package rollout

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/rig"
)

func TestAHookIsToldTheCauseAndTheAddresses(t *testing.T) {
	const network = "ip=192.0.2.7/24,ip6=2001:db8::7/64"
	for ref, config := range map[string]string{
		"vm a":        "kind: VM\nconfig: {scsi0: {image: os, storage: data}, ide2: {cloudinit: data}, net0: 'virtio,bridge=vmbr0', ipconfig0: '" + network + "'}\n",
		"container a": "kind: Container\nconfig: {rootfs: {image: os, storage: data, size: 1G}, net0: 'name=eth0,bridge=vmbr0," + network + "'}\n",
	} {
		t.Run(ref, func(t *testing.T) {
			rig.Run(t, rig.Options{}, func(r *rig.Rig) {
				log, suffix := filepath.Join(t.TempDir(), "log"), map[bool]string{true: ".raw", false: ".tar.gz"}[ref == "vm a"]
				r.AddHook("tell", `echo "$PVE_HOOK:$PVE_CAUSE $PVE_ADDRESSES" >>`+log)
				want := func(calls string) {
					t.Helper()
					r.Settle()
					text, _ := os.ReadFile(log)
					_ = os.Remove(log)
					if got := strings.ReplaceAll(string(text), " 192.0.2.7 2001:db8::7\n", " "); got != calls+" " {
						r.T.Errorf("the hooks were told %q, want %q", got, calls)
					}
				}
				document := "kind: Image\nname: os\nmatch: os-*\n---\nname: a\nnode: pve1\nonNewImage: replace\nhooks: {beforeStop: tell, afterStart: tell}\n" + config
				r.AddImage("pve1", "os-1"+suffix, "version 1")
				r.Apply(document)
				want("afterStart:create")
				r.AddImage("pve1", "os-2"+suffix, "version 2")
				want("beforeStop:rebuild afterStart:rebuild")
				r.Do(api.VerbRestart, rig.On(ref))
				want("beforeStop:restart afterStart:restart")
				request := rig.On(ref)
				request.Recreate = true
				r.Do(api.VerbRebuild, request)
				want("beforeStop:recreate afterStart:recreate")
				r.Apply(document + "state: stopped\n")
				want("beforeStop:stop")
				r.Apply(document + "state: running\n")
				want("afterStart:resume")
				r.AddImage("pve1", "os-3"+suffix, "version 3")
				want("beforeStop:rebuild afterStart:rebuild")
				r.Do(api.VerbRollback, rig.On(ref))
				want("beforeStop:rollback afterStart:rollback")
				r.Do(api.VerbDelete, rig.On(ref))
				want("beforeStop:delete")
			})
		})
	}
}
