package sandboxtest

import "pve-operator/internal/pvesim"

// VM returns the one VM that has this name.
func (b *Box) VM(name string) pvesim.Guest {
	b.tb.Helper()
	var found []pvesim.Guest
	for _, g := range b.Cluster.Guests() {
		if g.Type == "qemu" && g.Name == name {
			found = append(found, g)
		}
	}
	if len(found) != 1 {
		b.tb.Fatalf("%d VMs are named %s, not one", len(found), name)
	}
	return found[0]
}

// Address returns 127.0.0.1:PORT for a TCP port of a booted VM, by its name. It stays the same through rebuilds.
// It always accepts, and hangs up if the VM does not; Cluster.Dial tells the two apart.
func (b *Box) Address(vm string, port uint16) string {
	b.tb.Helper()
	address, err := b.Forward(vm, port)
	b.check(err)
	return address
}

// SerialLog returns the file with all that a booted VM has written to serial0, over all its starts.
func (b *Box) SerialLog(vm string) string {
	b.tb.Helper()
	return b.Cluster.SerialLog(b.VM(vm).VMID)
}

// VolumeFile returns the file of the volume in a VM's slot, such as scsi1. With Boot it is raw, whatever its name says.
func (b *Box) VolumeFile(vm, slot string) string {
	b.tb.Helper()
	g := b.VM(vm)
	path, err := b.Cluster.VolumePath(g.Node, g.Volumes[slot])
	b.check(err)
	return path
}
