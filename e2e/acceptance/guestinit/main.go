// Command guestinit is the whole system of the acceptance tests' containers.
// It leaves a marker on each mount point under /mnt that has none, since only
// the container can safely write to a file system that it has mounted.
package main

import (
	"crypto/rand"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// sigHalt is SIGRTMIN+3, which LXC sends in place of SIGPWR to an init that blocks it.
const sigHalt = syscall.Signal(37)

func main() {
	if marker, err := os.ReadFile("/etc/migrating"); err == nil {
		// In place, so that the volume's bytes keep no copy of the old marker.
		write("/mnt/data", 0, string(marker))
	}
	if _, err := os.Stat("/etc/broken"); err == nil {
		time.Sleep(time.Second) // Proxmox is to report a good start.
		os.Exit(1)
	}
	halt := make(chan os.Signal, 1)
	signal.Notify(halt, syscall.SIGPWR, syscall.SIGTERM, sigHalt)
	for tick := time.Tick(200 * time.Millisecond); ; {
		folders, _ := filepath.Glob("/mnt/*")
		for _, folder := range folders {
			if device(folder) != device("/") {
				write(folder, os.O_CREATE|os.O_EXCL, "<marker "+rand.Text()+">")
			}
		}
		select {
		case <-halt:
			return
		case <-tick:
		}
	}
}

func device(path string) uint64 {
	var info syscall.Stat_t
	_ = syscall.Stat(path, &info)
	return info.Dev
}

// write ignores errors: the test misses the marker, and says so.
func write(folder string, flags int, marker string) {
	file, err := os.OpenFile(filepath.Join(folder, "marker"), os.O_WRONLY|os.O_SYNC|flags, 0o644)
	if err == nil {
		_, _ = file.WriteString(marker)
		_ = file.Close()
	}
}
