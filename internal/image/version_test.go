package image_test

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"pve-operator/internal/image"
)

func TestVersionsSortAsPublishersMeanThem(t *testing.T) {
	for pattern, versions := range map[string][]string{
		"debian-12-standard_%s_amd64.tar.zst":            {"12.2-1", "12.7", "12.7-1", "12.7-2", "12.12-1"},
		"ubuntu-%s_amd64.tar.zst":                        {"24.04-standard_24.04-2", "24.10-standard_24.10-1", "25.04-standard_25.04-1", "25.04-standard_25.04-1.1"},
		"alpine-%s_amd64.tar.xz":                         {"3.9-default_20190224", "3.10-default_20190626", "3.24-default_20260714"},
		"haos_ova-%s.qcow2.xz":                           {"6.4", "10.1", "17.2.rc1", "17.2.rc2", "17.2", "17.3", "18.0.rc1", "18.0", "18.2", "18.3.dev20260818", "18.3"},
		"Rocky-%s.x86_64.qcow2":                          {"8-GenericCloud-Base-8.10-20240528.0", "9-GenericCloud.latest", "9-GenericCloud-9.0-20220706.0", "9-GenericCloud-Base-9.4-20240609.1", "10-GenericCloud-Base-10.2-20260525.0"},
		"Fedora-Cloud-Base-%s.qcow2":                     {"39-1.5.x86_64", "Generic.x86_64-40-1.14", "Generic-41_Beta-1.2.x86_64", "Generic-41-1.4.x86_64"},
		"fedora-coreos-%s-proxmoxve.x86_64.qcow2.xz":     {"44.20260621.3.1", "44.20260707.3.1", "44.20260720.2.1"},
		"nixos-image-lxc-proxmox-%s-x86_64-linux.tar.xz": {"25.11pre-git", "25.11.20251206.d9bc5c7", "25.11.20260417.c7f4703"},
		"app-x86_64-%s.qcow2":                            {"v1", "v2", "v3", "v3.1", "v12"},
		"app-%s.qcow2":                                   {"v1", "v2", "v10", "99999999999999999999998", "99999999999999999999999"},
	} {
		for i, older := range versions {
			for _, newer := range versions[i+1:] {
				a, b := fmt.Sprintf(pattern, older), fmt.Sprintf(pattern, newer)
				if image.VersionOf(a).Compare(image.VersionOf(b)) >= 0 {
					t.Errorf("%s does not sort below %s", a, b)
				}
			}
		}
	}
}

func TestWhatIsNoVersionDoesNotCount(t *testing.T) {
	for a, b := range map[string]string{
		"app-1.2-x86_64.qcow2":    "app-1.2-x86_64_v2.raw",
		"app-1.2-amd64.qcow2":     "APP-1.02-amd64v3.qcow2.bz2",
		"app-1.2-ext4.tar.gz":     "app-1.2.0.tar.zst",
		"noble-cloudimg-i386.img": "jammy-cloudimg-arm64.img",
	} {
		if order := image.VersionOf(a).Compare(image.VersionOf(b)); order != 0 {
			t.Errorf("%s against %s: %d, want 0", a, b, order)
		}
	}
}

func TestVersionOrderIsTotal(t *testing.T) {
	name := rapid.StringMatching(`app(-|\.|_|[0-2]{1,2}|rc|beta|a){0,7}\.qcow2`)
	rapid.Check(t, func(t *rapid.T) {
		a, b, c := image.VersionOf(name.Draw(t, "a")), image.VersionOf(name.Draw(t, "b")), image.VersionOf(name.Draw(t, "c"))
		if a.Compare(b) != -b.Compare(a) {
			t.Fatal("the order is not antisymmetric")
		}
		if a.Compare(b) <= 0 && b.Compare(c) <= 0 && a.Compare(c) > 0 {
			t.Fatal("the order is not transitive")
		}
	})
}

func TestFlavour(t *testing.T) {
	for name, want := range map[string]string{
		"debian-13-genericcloud-amd64-20250814-2204.qcow2":     "amd64 genericcloud",
		"debian-12-generic-amd64.qcow2.img":                    "amd64 generic",
		"ubuntu-26.04-server-cloudimg-amd64v3.img":             "amd64v3",
		"AlmaLinux-10-GenericCloud-10.2-1.0.x86_64_v2.qcow2":   "amd64v2 genericcloud",
		"nocloud_alpine-3.19.1-x86_64-uefi-cloudinit-r0.qcow2": "amd64 nocloud uefi",
		"app_1.2_bios_aarch64.raw":                             "arm64 bios",
		"AlmaLinux-9-GenericCloud-ext4-9.8-1.x86_64.qcow2":     "amd64 ext4 genericcloud",
		"web-x86_64-v2.qcow2":                                  "amd64",
		"web-1.4.qcow2":                                        "",
	} {
		if got := image.Flavour(name); got != want {
			t.Errorf("Flavour(%s) = %q, want %q", name, got, want)
		}
	}
}
