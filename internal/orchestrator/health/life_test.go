package health

import (
	"testing"

	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
)

func TestOnlyARunningSystemIsASignOfLife(t *testing.T) {
	const kernel = 40 << 20
	disk := step.Life{Disks: []string{"scsi0"}, BootDisk: "scsi0", Connected: true}
	fallback, network, installer := disk, disk, disk
	fallback.NetworkFallback, network.NetworkFirst, installer.Installers = true, true, []string{"ide2"}
	on := func(slot string, read, written, sent, received int64) pve.Counters {
		return pve.Counters{Drives: map[string]pve.DriveCounters{slot: {Read: read, Written: written}}, Sent: sent, Received: received}
	}
	for name, test := range map[string]struct {
		life     step.Life
		counters pve.Counters
		want     bool
	}{
		"booted":                         {disk, on("scsi0", kernel, 8_700_000, 656, 0), true},
		"booted, with no network":        {disk, on("scsi0", kernel, 8_700_000, 0, 0), true},
		"a read-only system":             {fallback, on("scsi0", kernel, 0, 656, 0), true},
		"a panic":                        {disk, on("scsi0", kernel, 0, 0, 9<<20), false},
		"GRUB wrote its environment":     {disk, on("scsi0", kernel, 1024, 0, 0), false},
		"an initramfs grew a partition":  {disk, on("scsi0", kernel, 36<<10, 0, 0), false},
		"a blank disk":                   {disk, on("scsi0", 512, 0, 0, 0), false},
		"a blank disk, then the network": {fallback, on("scsi0", 512, 0, 4000, 9<<20), false},
		"the network, then a panic":      {network, on("scsi0", kernel, 0, 4000, 9<<20), false},
		"the network, with no server":    {network, on("scsi0", 512, 0, 4000, 2000), false},
		"booted from the network":        {network, on("scsi0", 512, 0, 4000, kernel), true},
		"an installer's menu":            {installer, on("ide2", 1<<20, 0, 0, 0), true},
		"a live ISO that panics":         {disk, on("ide2", kernel, 0, 0, 0), false},
	} {
		if got := isAlive(test.life, test.counters); got != test.want {
			t.Errorf("%s: alive is %t", name, got)
		}
	}
}
