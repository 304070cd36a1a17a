package spec_test

import (
	"strings"
	"testing"

	"pve-operator/internal/spec"
)

func parseVM(lines string) ([]*spec.Document, spec.Problems) {
	return spec.Parse(spec.Source{Name: "vm.yaml", Text: "kind: VM\nname: db\nnode: pve1\n" + lines + "\n"})
}

const mountedVM = "config:\n  ide2: {cloudinit: data}\n  scsi1: {storage: data, size: 1G, mp: /srv}\n"

func TestMountsAreReadHoweverTheyAreSpelled(t *testing.T) {
	want, problems := parseVM("persist: [/etc/a, /opt/b c]\nconfig:\n  ide2: {cloudinit: data}\n  scsi1: {storage: data, size: 1G, mp: /srv, fs: xfs}")
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	for _, lines := range []string{
		"Persist: [/opt/b c/, /etc//a, /etc/a]\r\nconfig:\r\n  ide2: data:cloudinit\r\n  scsi1: data:1,MP=/srv/,fs=XFS",
		strings.SplitN(spec.YAML(want...), "\n", 4)[3],
	} {
		if got, problems := parseVM(lines); len(problems) > 0 || !got[0].Equal(want[0]) {
			t.Errorf("%q gives %v, %s", lines, problems, spec.YAML(got...))
		}
	}
}

func TestMountsThatCannotWorkAreRefused(t *testing.T) {
	for lines, want := range map[string]string{
		"config:\n  scsi1: {storage: data, size: 1G, mp: /srv}":                                  "has no cloud-init drive",
		mountedVM + "  ostype: win11":                                                            "Windows",
		mountedVM + "  citype: configdrive2":                                                     "configdrive2",
		mountedVM + "  cicustom: vendor=local:snippets/a.yaml":                                   "give cicustom.vendor as {file: PATH}",
		mountedVM + `  cicustom: {user: {text: '{"ignition": {"version": "3.4.0"}}'}}`:           "Ignition",
		mountedVM + `  cicustom: {user: {text: "#cloud-config\nvendor_data: {enabled: false}"}}`: "turns off the vendor data",
		mountedVM + "  scsi2: {storage: data, size: 1G, mp: /srv/}":                              "scsi1 is mounted there too",
		mountedVM + "  scsi2: {storage: data, size: 1G, mp: srv}":                                "not an absolute path",
		mountedVM + "  scsi2: {storage: data, size: 1G, mp: /srv/../etc}":                        "shortest form",
		mountedVM + "  scsi2: {storage: data, size: 1G, mp: /etc}":                               "cannot be kept",
		mountedVM + "  scsi2: {storage: data, size: 1G, mp: /a, fs: btrfs}":                      "ext4",
		mountedVM + "  scsi2: {storage: data, size: 1G, fs: xfs}":                                "only a volume with mp",
		mountedVM + "  scsi2: {storage: data, size: 1G, mp: /a, ro: true}":                       "keeps nothing",
		mountedVM + "  scsi2: {storage: data, size: 1G, mp: /a, serial: a%20b}":                  "finds the volume by it",
		mountedVM + "  scsi2: {volume: data:vm-1-disk-0, mp: /a}":                                "make a Disk of it",
		mountedVM + "  scsi0: {image: os, storage: data, mp: /a}":                                "only a data volume or a Disk",
		"persist: /etc/a\nconfig:\n  ide2: {cloudinit: data}\n  scsi1: {disk: d, mp: /srv}":      "never on a Disk",
		"persist: [/srv/a]\n" + mountedVM:                                                        "is on scsi1",
		"persist: [/opt, /opt/a]\n" + mountedVM:                                                  "kept already",
		"persist: [/opt]\n" + mountedVM + "  scsi2: {storage: data, size: 1G, mp: /opt/a}":       "where scsi2 is mounted",
		"persist: /a, /b\n" + mountedVM:                                                          "looks like several paths",
		"persist: [/etc/*.conf]\n" + mountedVM:                                                   "not taken as a pattern",
		"persist: []\n" + mountedVM:                                                              "the list is empty",
		"persist: [" + strings.Repeat("/a,", spec.MaxPersist+1) + "]\n" + mountedVM:              "more than 64 paths",
	} {
		if _, problems := parseVM(lines); len(problems) != 1 || !strings.Contains(problems[0].Message, want) {
			t.Errorf("%s\ngives %v, want %q", lines, problems, want)
		}
	}
}
