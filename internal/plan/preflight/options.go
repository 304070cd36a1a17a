// Package preflight finds what would keep a guest from being made, started or moved,
// while that costs nothing yet.
package preflight

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// settings reads a VM's options as they are to be.
type settings struct{ *guest.Context }

func (s settings) scalar(key string) string { return s.Setting(key)[option.Scalar] }

// number returns an option's number, or 1, which is the default of those that count CPUs.
func (s settings) number(key string) int {
	n, _ := strconv.Atoi(s.scalar(key))
	return max(n, 1)
}

func (s settings) mebibytes() int {
	n, _ := strconv.Atoi(cmp.Or(s.Setting("memory")["current"], "512"))
	return n
}

// family returns the keys, such as net0 and net1, that the VM is to have.
func (s settings) family(name string) []string {
	keys := option.KeysOfFamily(s.Want.Settings, name)
	if s.Have != nil {
		keys = append(keys, option.KeysOfFamily(s.Have.Config, name)...)
	}
	slices.SortFunc(keys, option.CompareKeys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return key == name || s.Setting(key) == nil })
}

// Setting takes an option that the document has dropped for gone.
func (s settings) Setting(key string) option.Value {
	if s.Have != nil && !s.Names(key) && s.Have.Mark.Managed.Has(key) {
		return nil
	}
	return s.Context.Setting(key)
}

// conflict is a combination of options. The first of its keys that the document names is blamed.
type conflict struct {
	holds         bool
	keys          []string
	message, next string
}

// first judges only what the document has a say in.
func (s settings) first(conflicts []conflict, decide func(field string, c conflict) *step.Outcome) *step.Outcome {
	return step.Each(conflicts, func(c conflict) *step.Outcome {
		named := func(key string) bool { return s.Names(key) || (key == cluster.PasswordKey && s.Want.Password != nil) }
		if i := slices.IndexFunc(c.keys, named); c.holds && i >= 0 {
			return decide("config."+c.keys[i], c)
		}
		return nil
	})
}

// isJudged is false for a container, and for a copy whose other options are not known yet.
func isJudged(c *guest.Context) bool {
	return c.Want.Type() == option.VM && (c.Have != nil || !c.IsCopy())
}

// Unstartable refuses options that Proxmox stores, and with which it then starts no VM.
func Unstartable(c *guest.Context) *step.Outcome {
	if !isJudged(c) {
		return nil
	}
	s := settings{c}
	return s.first(slices.Concat(s.ofMemory(), s.ofProcessors(), s.ofDevices()), func(field string, c conflict) *step.Outcome {
		return step.Refuse(field, status.Unsupported, c.next, "Proxmox starts no VM %s", c.message)
	})
}

func (s settings) ofMemory() []conflict {
	hotplug, numa, nodes := slices.Contains(strings.Split(s.scalar("hotplug"), ","), "memory"), s.scalar("numa") == "1", s.family("numa")
	static := 1024
	if s.scalar("hugepages") == "1024" {
		static *= s.number("sockets")
	}
	shared, incomplete := 0, false
	for _, key := range nodes {
		n, _ := strconv.Atoi(s.Setting(key)["memory"])
		shared, incomplete = shared+n, incomplete || n == 0
	}
	return []conflict{
		{hotplug && !numa, []string{"hotplug", "numa"}, "that hot-plugs memory without NUMA", "add numa: true"},
		{hotplug && len(nodes) > 0, append(nodes, "hotplug"), "that hot-plugs memory and has NUMA nodes of its own", "take memory out of hotplug"},
		{hotplug && len(s.family("virtiofs")) > 0, append(s.family("virtiofs"), "hotplug"), "that hot-plugs memory and has a virtiofs folder", "take memory out of hotplug"},
		{hotplug && s.mebibytes() < static, []string{"memory", "hotplug"}, fmt.Sprintf("that hot-plugs memory and has less than %d MiB", static), "give it that much"},
		{hotplug && s.mebibytes()%512 != 0, []string{"memory", "hotplug"}, "that hot-plugs memory which is no multiple of 512 MiB", "round memory up"},
		{s.scalar("hugepages") != "" && !numa, []string{"hugepages", "numa"}, "that has huge pages without NUMA", "add numa: true"},
		{numa && len(nodes) > 0 && (incomplete || shared != s.mebibytes()), append(nodes, "memory"), "whose NUMA nodes do not share all of its memory", "give each its memory, so that they add up"},
	}
}

func (s settings) ofProcessors() []conflict {
	uefi := s.scalar("bios") == "ovmf"
	narrow := slices.Contains(strings.Fields("486 pentium pentium2 pentium3 coreduo athlon kvm32 qemu32"), s.Setting("cpu")["cputype"])
	return []conflict{
		{s.number("vcpus") > s.cpus(), []string{"vcpus", "cores", "sockets"}, "with more vcpus than cores times sockets", "lower vcpus"},
		{uefi && narrow, []string{"cpu", "bios"}, "with UEFI and a 32-bit CPU", "name a 64-bit CPU"},
		{!uefi && (s.Setting("amd-sev") != nil || s.Setting("intel-tdx") != nil), []string{"amd-sev", "intel-tdx", "bios"}, "with encrypted memory and no UEFI", "add bios: ovmf"},
	}
}

func (s settings) cpus() int { return s.number("cores") * s.number("sockets") }

func (s settings) ofDevices() (conflicts []conflict) {
	q35, ostype := strings.Contains(s.Setting("machine")["type"], "q35"), s.scalar("ostype")
	for _, key := range s.family("hostpci") {
		device := s.Setting(key)
		fitsIGD := !q35 && s.Setting("vga")["type"] == "none" && device["rombar"] != "0" && device["x-vga"] != "1" && device["mdev"] == ""
		conflicts = append(conflicts,
			conflict{device["pcie"] == "1" && !q35 && !s.IsARM(), []string{key, "machine"}, "with a PCI Express device unless its machine is q35", "add machine: q35, or leave pcie out"},
			conflict{device["legacy-igd"] == "1" && !fitsIGD, []string{key}, "with legacy-igd and q35, a display, x-vga, mdev or no ROM", "set machine: pc and vga: none, or leave legacy-igd out"})
	}
	for _, key := range s.family("usb") {
		_, index, _ := option.SplitKey(key)
		conflicts = append(conflicts, conflict{index >= 5 && !slices.Contains([]string{"l26", "win8", "win10", "win11"}, ostype), []string{key, "ostype"},
			"with " + key + " unless its ostype is l26, or win8 or later", "name its ostype, or use usb0 to usb4"})
	}
	return conflicts
}

// Ignored waits for cloud-init options that Proxmox stores, and never passes on to the guest.
func Ignored(c *guest.Context) *step.Outcome {
	if !isJudged(c) || c.Want.State == spec.Template {
		return nil
	}
	s := settings{c}
	replaces := func(part string) bool { return c.Want.Snippets[part] != "" || s.Setting("cicustom")[part] != "" }
	hasDrive := c.Want.HasCloudInit() || (c.Have != nil && slices.ContainsFunc(c.Have.Drives(), func(d cluster.Drive) bool {
		return d.IsCloudInit() && !c.Have.Mark.Managed.Has(d.Key)
	}))
	login, addresses := []string{"ciuser", cluster.PasswordKey, "sshkeys"}, option.KeysOfFamily(c.Want.Settings, "ipconfig")
	network := append(slices.Clip(addresses), "nameserver", "searchdomain")
	conflicts := []conflict{
		{!hasDrive, slices.Concat(login, network, []string{"cicustom"}), "without a cloud-init drive", "add one, as ide2: {cloudinit: STORAGE}; or take that out"},
		{replaces("user"), login, "beside cicustom.user, which takes its place", "give that snippet as cicustom.vendor; or put the login in it, and take that out"},
		{replaces("network"), network, "beside cicustom.network, which takes its place", "take one of the two out"},
	}
	for _, key := range addresses {
		nic := "net" + strings.TrimPrefix(key, "ipconfig")
		conflicts = append(conflicts, conflict{s.Setting(nic) == nil, []string{key}, "without " + nic, "add that NIC, or take that out"})
	}
	return s.first(conflicts, func(field string, k conflict) *step.Outcome {
		key := strings.TrimPrefix(field, "config.")
		return step.Refuse(field, status.Unsupported, strings.Replace(k.next, "take that out", "take "+key+" out", 1), "%s never reaches the guest %s", key, k.message)
	})
}

// TooManyCPUs waits for a VM that its node would not start.
func TooManyCPUs(c *guest.Context, name string) *step.Outcome {
	node, _ := c.Cluster.Node(name)
	cpus := settings{c}.cpus()
	return step.Wait(status.Unsupported, "lower cores or sockets, or name another node", "Proxmox starts no VM with %d CPUs on %s, which has %d", cpus, name, node.CPUs).
		If(c.Want.Type() == option.VM && c.MayRun() && node.CPUs != 0 && cpus > node.CPUs)
}

// MemoryNote points out a VM with more memory than its node, or is "".
func MemoryNote(c *guest.Context, name string) string {
	node, _ := c.Cluster.Node(name)
	memory := option.Size(settings{c}.mebibytes()) * option.MiB
	if c.Want.Type() != option.VM || node.Memory == 0 || memory <= node.Memory {
		return ""
	}
	return fmt.Sprintf("its memory of %s is more than %s has, so it may not start, or be killed once it uses that", memory, name)
}
