package image_test

import (
	"fmt"
	"strings"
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
	name := rapid.StringMatching(`app(-|\.|_|[0-2]{1,2}|rc|beta|a|v|latest|20260101|37656798|787b79bb|31-12-2025){0,7}\.qcow2`)
	rapid.Check(t, func(t *rapid.T) {
		a, b, c := image.VersionOf(name.Draw(t, "a")), image.VersionOf(name.Draw(t, "b")), image.VersionOf(name.Draw(t, "c"))
		if a.Compare(b) != -b.Compare(a) {
			t.Fatal("the order is not antisymmetric")
		}
		if (a.Ambiguity(b) == "") != (b.Ambiguity(a) == "") {
			t.Fatal("the ambiguity is one-sided")
		}
		if a.Compare(b) <= 0 && b.Compare(c) <= 0 && a.Compare(c) > 0 {
			t.Fatal("the order is not transitive")
		}
	})
}

// Each list holds versions of one thing, oldest first.
func TestNamesThatTellTheirOrder(t *testing.T) {
	for pattern, versions := range map[string]string{
		"talos-%s.raw":                      "37656798-v1.10.3 99999999-v1.11.0 787b79bb-v1.12.4 00000001-v1.13.0 deadbeef-v2",
		"talos-%s-nocloud-amd64.raw.xz":     "v1.9.0-ffffffff v1.10.3-37656798 v1.12.4-787b79bb",
		"app-%s.qcow2":                      "1.2.0 1.2.0-3-g9876543 1.2.0-12-gabc1234 1.3.0a1 1.3.0b2 1.3.0rc1 1.3.0",
		"ci-%s.qcow2":                       "abc123-40 9f8e7d-41 3f2504e0-4f89-41d3-9a0c-0305e82c3301-42 0c5kx1hmq7vy9w2zrs8d4n6bjp3alf0g-43",
		"short-date-%s.qcow2":               "251231-2 260101-1",
		"run-%s.qcow2":                      "9876543210 9876543299 10000000001",
		"daily-%s.qcow2":                    "20251231-2359 20260101-0005 20260101-1200 20260102a 20260102b",
		"stamp-%s.qcow2":                    "20251231T2359Z 20260101T0005Z",
		"iso-date-%s.qcow2":                 "2025-12-31 2026-01-01 2026-02-01",
		"year-last-%s.qcow2":                "31-12-2025 01-01-2026",
		"ubuntu-24-04-%s.qcow2":             "2025-12-31 2026-01-01 2026-02-01",
		"web%s.qcow2":                       "1 2 10",
		"web-build%s.qcow2":                 "9 45 100",
		"openssl-%s.raw":                    "1.1.1 1.1.1a 1.1.1w 3.0",
		"win-%s.iso":                        "23H2 24H1 24H2",
		"FreeBSD-%s-amd64-zfs.raw.xz":       "14.3-RELEASE 15.0-BETA1 15.0-RC1 15.0-RELEASE 15.0-RELEASE-p1",
		"debian-%s_amd64.tar.zst":           "10.0-standard_10.0-1 10-standard_10.7-1 12-standard_12.2-1 12-standard_12.12-1",
		"debian-%s.qcow2":                   "12-genericcloud-amd64-20260712-2537 13-genericcloud-amd64-20250814-2204",
		"Rocky-%s.x86_64.qcow2":             "9-GenericCloud-Base.latest 10-GenericCloud-Base-10.2-20260525.0",
		"nocloud_alpine-%s.qcow2":           "3.19.1-x86_64-uefi-cloudinit-r0 3.19.1-x86_64-uefi-cloudinit-r1 3.21.7-x86_64-uefi-cloudinit-r0",
		"nixos-minimal-%s-x86_64-linux.iso": "21.05.3468.92609f3d9bc 21.05.3509.7daf35532d2 25.11.20251206.1234567 25.11.20260417.c7f4703",
		"haos_ova-%s.qcow2.xz":              "6.4 17.2.rc1 17.2 18.3.dev20260818 18.3",
	} {
		list := strings.Fields(versions)
		for i, older := range list {
			for _, newer := range list[i+1:] {
				a, b := fmt.Sprintf(pattern, older), fmt.Sprintf(pattern, newer)
				v, w := image.VersionOf(a), image.VersionOf(b)
				if v.Compare(w) >= 0 || v.Ambiguity(w) != "" || image.Flavour(a) != image.Flavour(b) {
					t.Errorf("%s (%s) against %s (%s): order %d, ambiguity %q", a, image.Flavour(a), b, image.Flavour(b), v.Compare(w), v.Ambiguity(w))
				}
			}
		}
	}
}

func TestNamesThatLeaveTheirOrderAmbiguous(t *testing.T) {
	for a, b := range map[string]string{
		"app-787b79bb":                 "app-c0ffee12",
		"app-37656798":                 "app-787b79bb",
		"app-12342025":                 "app-12341999",
		"app-376567-v1.10":             "app-100000-v1.12",
		"app-20260712":                 "app-787b79bb",
		"app-1.2-1234567":              "app-1.2-787b79b",
		"talos-37656798-v1.12.4":       "talos-98765432-v1.12.4",
		"talos-37656798-12":            "talos-98765432-10",
		"app-20260101-2.0":             "app-20260301-1.9",
		"app-20260101":                 "app-1.4.0",
		"app-2026.01":                  "app-3",
		"ubuntu-2404":                  "ubuntu-24.10",
		"app-01-02-2026":               "app-02-01-2026",
		"app-01022026":                 "app-02012026",
		"app":                          "app-1",
		"AlmaLinux-9-latest.x86_64":    "AlmaLinux-9-9.8-20260526.x86_64",
		"debian-12-genericcloud-amd64": "debian-12-genericcloud-amd64-20230612-1409",
		"latest-nixos-minimal-x86_64":  "nixos-minimal-21.05.3468.92609f3d9bc-x86_64",
	} {
		v, w := image.VersionOf(a+".qcow2"), image.VersionOf(b+".qcow2")
		if v.Ambiguity(w) == "" || w.Ambiguity(v) == "" || v.Ambiguity(v) != "" || image.Flavour(a) != image.Flavour(b) {
			t.Errorf("%s (%s) against %s (%s): ambiguities %q and %q", a, image.Flavour(a), b, image.Flavour(b), v.Ambiguity(w), w.Ambiguity(v))
		}
	}
}

func TestAWordThatDiffersIsAnotherFlavour(t *testing.T) {
	for pattern, words := range map[string]string{
		"FreeBSD-15.0-RELEASE-amd64%s.raw": "-ufs -zfs -BASIC-CLOUDINIT-zfs .",
		"talos-v1.12.4-metal%s.raw":        "-amd64 -amd64-secureboot -arm64 -amd64v3 -riscv64 -s390x -ppc64le",
		"os-1.2%s.qcow2":                   ". .x86_64 .x86_64_v2 -x86-64-v3 -i386 -i686 -armv6 -armv7 -rpi4 -rpi5 -ext3 -ext4 -4k -32bit -64bit -k8s -k3s -pg16 -pg17 -größer",
		"%s-server-cloudimg-amd64.img":     "jammy noble",
		"debian-13-%s-amd64.qcow2":         "generic genericcloud nocloud genericcloud-daily",
	} {
		seen := map[string]string{}
		for word := range strings.FieldsSeq(words) {
			name := fmt.Sprintf(pattern, word)
			if other := seen[image.Flavour(name)]; other != "" {
				t.Errorf("%s and %s are both %q", name, other, image.Flavour(name))
			}
			seen[image.Flavour(name)] = name
		}
	}
}

func TestTheSameWordsAreOneFlavourHoweverTheyAreWritten(t *testing.T) {
	for a, b := range map[string]string{
		"Fedora-Cloud-Base-Generic.x86_64-40-1.14.qcow2": "Fedora-Cloud-Base-Generic-41_Beta-1.2.x86_64.qcow2",
		"app_1.2_bios_aarch64.raw":                       "APP-1.3-BIOS-arm64.qcow2.xz",
		"app-1-x86_64.tar.gz":                            "app-2-amd64.tar.zst",
	} {
		if image.Flavour(a) != image.Flavour(b) {
			t.Errorf("%s is %q, but %s is %q", a, image.Flavour(a), b, image.Flavour(b))
		}
	}
}
