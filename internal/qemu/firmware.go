package qemu

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// UEFI describes a VM's OVMF.
type UEFI struct {
	// Variables is the raw file that keeps the firmware's settings. A blank one is
	// filled from OVMF's template. Without one, the settings last for one start.
	Variables string
	// Large chooses the build for 4 MB of flash, and SecureBoot the template with Microsoft's keys.
	Large, SecureBoot bool
}

// ovmfFolders are where Debian and Ubuntu, Fedora, and Arch keep OVMF.
var ovmfFolders = []string{"/usr/share/OVMF", "/usr/share/edk2/ovmf", "/usr/share/edk2/x64"}

// builds lists the names of code and template that will do, the best first.
func (u UEFI) builds(q35 bool) [][2]string {
	small := [][2]string{{"OVMF_CODE.fd", "OVMF_VARS.fd"}}
	large := [][2]string{{"OVMF_CODE_4M.fd", "OVMF_VARS_4M.fd"}, {"OVMF_CODE.4m.fd", "OVMF_VARS.4m.fd"}}
	switch {
	case u.Large && u.SecureBoot && q35:
		return [][2]string{{"OVMF_CODE_4M.secboot.fd", "OVMF_VARS_4M.ms.fd"}}
	case u.Large && u.SecureBoot:
		return [][2]string{{"OVMF_CODE_4M.fd", "OVMF_VARS_4M.ms.fd"}}
	case u.Large || u.Variables == "":
		return append(large, small...)
	}
	return small
}

// efiDisk stands for the flash with the firmware's variables.
var efiDisk = Disk{Bus: "efidisk"}

// addFlash fills the variables if need be, and returns QEMU's options for the firmware.
func (m *Machine) addFlash(u UEFI) ([]string, error) {
	builds := u.builds(m.spec.Q35)
	for _, build := range builds {
		for _, folder := range ovmfFolders {
			template, err := os.ReadFile(filepath.Join(folder, build[1]))
			if err != nil {
				continue
			}
			d := efiDisk
			d.File = cmp.Or(u.Variables, filepath.Join(m.spec.Dir, "efivars"))
			if err := fillVariables(d.File, template, u.Variables == ""); err != nil {
				return nil, err
			}
			nodes := m.newNodes(d)
			nodes[topNode].properties["size"] = len(template) // A storage may round the volume up.
			m.plugged[d.id()], m.disks[d.id()] = nodes, d
			code := arguments{"if": "pflash", "unit": 0, "id": "pflash0", "format": "raw", "readonly": true, "file": filepath.Join(folder, build[0])}
			return slices.Concat(nodes[fileNode].option(), nodes[topNode].option(),
				[]string{"-drive", code.String(), "-machine", "pflash1=" + nodes[topNode].id}), nil
		}
	}
	advice := "install the package ovmf"
	if !u.Large {
		advice += ", or give efidisk0 efitype=4m"
	}
	return nil, fmt.Errorf("bios=ovmf needs %s in one of %v; %s", builds[0][1], ovmfFolders, advice)
}

func fillVariables(path string, template []byte, always bool) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	kept, err := io.ReadAll(io.LimitReader(file, int64(len(template))))
	if err == nil && (always || !slices.ContainsFunc(kept, func(b byte) bool { return b != 0 })) {
		_, err = file.WriteAt(template, 0)
	}
	return err
}
