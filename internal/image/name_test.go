package image_test

import (
	"strings"
	"testing"

	"pve-operator/internal/image"
)

func TestIsCandidate(t *testing.T) {
	for want, names := range map[bool]string{
		true: "a.qcow2 a.img talos.raw.xz.img a.tar.zst a.ISO a.ova vzdump-qemu-nixos.vma.zst template.tar a",
		false: "a.qcow2.tmp_dwnl.123 a.tar.tmp.123 .a.qcow2.Xy12ab a.qcow2.part a.qcow2.crdownload a.qcow2~ SHA256SUMS SHA512SUMS.sign " +
			"CHECKSUM Fedora-Cloud-41-1.4-x86_64-CHECKSUM a.qcow2.sha256 a.img.DIGESTS.asc a.img.sig sha256sum.txt a.json aplinfo.dat README",
	} {
		for name := range strings.FieldsSeq(names) {
			if image.IsCandidate(name) != want {
				t.Errorf("IsCandidate(%s) is not %t", name, want)
			}
		}
	}
}

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		glob, name string
		want       bool
	}{
		{"debian-11-standard_*_amd64.tar.gz", "debian-11-standard_11.3-1_amd64.tar.zst", true},
		{"debian-11-standard_*_amd64.tar.gz", "debian-12-standard_12.2-1_amd64.tar.zst", false},
		{"debian-13-generic-*", "debian-13-genericcloud-amd64.qcow2", false},
		{"*-amd64.img", "ubuntu-26.04-server-cloudimg-amd64v3.img", false},
		{"app-*.qcow2", "app-1.qcow2.xz", false},
		{"[", "[", false},
	} {
		if image.Matches(c.glob, c.name) != c.want {
			t.Errorf("Matches(%s, %s) is not %t", c.glob, c.name, c.want)
		}
	}
}

func TestUsableAs(t *testing.T) {
	qcow2, iso := image.Info{Format: image.FormatQCOW2}, image.Info{Format: image.FormatISO}
	template := image.Info{Format: image.FormatTar, Compression: image.CompressionZstd}
	for _, c := range []struct {
		info   image.Info
		folder image.Use
		name   string
		want   bool
	}{
		{qcow2, image.UseDisk, "a.qcow2", true},
		{qcow2, image.UseDisk, "a.raw", false},
		{qcow2, image.UseDisk, "a.img", false},
		{qcow2, image.UseDisk, "a.QCOW2", false},
		{qcow2, image.UseDisk, "a,format=raw.qcow2", false},
		{qcow2, image.UseISO, "a.img", false},
		{qcow2, image.UseTemplate, "a.qcow2", false},
		{image.Info{Format: image.FormatQCOW2, Compression: image.CompressionXZ}, image.UseDisk, "a.qcow2", false},
		{image.Info{Format: image.FormatOVA}, image.UseDisk, "a.vmdk", false},
		{iso, image.UseISO, "a.ISO", true},
		{iso, image.UseISO, "a.img", true},
		{iso, image.UseISO, "a,media=disk.iso", false},
		{template, image.UseTemplate, "a.tar.zst", true},
		{template, image.UseTemplate, "a.tar.gz", false},
	} {
		if c.info.UsableAs(c.folder, c.name) != c.want {
			t.Errorf("%s as %s/%s: usable is not %t", c.info.Format, c.folder, c.name, c.want)
		}
	}
}

func TestMisnamed(t *testing.T) {
	qcow2, raw := image.Info{Format: image.FormatQCOW2}, image.Info{Format: image.FormatRaw, Compression: image.CompressionGzip}
	for _, name := range []string{"a.img", "a.raw", "a.qcow2.xz", "a.qcow2.img"} {
		if note := qcow2.Misnamed(name); !strings.Contains(note, "is qcow2") {
			t.Errorf("%s: %q", name, note)
		}
	}
	if note := qcow2.Misnamed("a.QCOW2") + raw.Misnamed("a.img.gz") + raw.Misnamed("a.raw.gz"); note != "" {
		t.Error(note)
	}
}

func TestUseOf(t *testing.T) {
	for name, want := range map[string]image.Use{
		"a.qcow2.xz": image.UseDisk, "a.img": image.UseDisk, "a.ova": image.UseDisk,
		"a.ISO": image.UseISO, "a.iso.gz": image.UseISO, "a.tar.zst": image.UseTemplate, "a.tgz": image.UseTemplate,
	} {
		if got := image.UseOf(name); got != want {
			t.Errorf("UseOf(%s) = %s, want %s", name, got, want)
		}
	}
}
