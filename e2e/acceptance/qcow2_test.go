package acceptance

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A running VM has its qcow2 file open, so nothing here changes that file's tables.

// endOfClusters returns the offset in a qcow2 file at which the disk's last allocated
// clusters end. Proxmox allocates them all when it makes a volume, and a write
// to one is as safe as a write to a raw file.
func (s *scenario) endOfClusters(path string) int64 {
	s.Helper()
	var extents []struct {
		Offset, Length int64
		Data           bool
	}
	s.must(json.Unmarshal(s.qemuImg("map", "--output=json", path), &extents))
	for _, extent := range slices.Backward(extents) {
		if extent.Data && extent.Offset > 0 && extent.Length >= markerMargin {
			return extent.Offset + extent.Length
		}
	}
	s.Fatalf("%s has no cluster to hold a marker; set its storage's preallocation to metadata", path)
	return 0
}

// rawCopy returns a file with the bytes that a VM sees. The qcow2 file itself may hold others, in clusters that were freed.
func (s *scenario) rawCopy(path string) string {
	s.Helper()
	raw := filepath.Join(s.TempDir(), "disk.raw")
	s.qemuImg("convert", "-O", "raw", path, raw)
	return raw
}

func (s *scenario) qemuImg(verb string, args ...string) []byte {
	s.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(s.ctx, "qemu-img", append([]string{verb, "--force-share", "-f", "qcow2"}, args...)...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		s.Fatalf("%s: %v\n%s", command, err, &stderr)
	}
	return output
}
