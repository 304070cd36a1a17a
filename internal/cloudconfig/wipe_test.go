package cloudconfig

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
)

const (
	dataDisk = "/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_drive-scsi1"
	formats  = "fs_setup: [{device: /dev/sdb, partition: none, filesystem: ext4}]\n"
	keeps    = "fs_setup: [{device: /dev/sdb, partition: auto, filesystem: ext4}]\n"
	safe     = ""
)

// expect checks that some wipe's words have want, or that there is none.
func expect(t *testing.T, user, vendor, want string) {
	t.Helper()
	var told []string
	for _, w := range Wipes(user, vendor) {
		told = append(told, fmt.Sprintf("%s %s: %s; %s", w.Snippet, w.Place, w.Cause, w.Change))
	}
	if got := strings.Join(told, "\n"); (got == safe) != (want == safe) || !strings.Contains(got, want) {
		t.Errorf("got %q, want %q, for:\n%.400s\n%s", got, want, user, vendor)
	}
}

func TestACommandAfterMoreLinesThanTheParserCountsIsStillJudged(t *testing.T) {
	blank := `&blank "` + strings.Repeat(`\n`, 300) + `"` + strings.Repeat(", *blank", 1000)
	expect(t, "#cloud-config\nruncmd: ["+blank+", mkfs.ext4 /dev/sdb]\n", "", "/dev/sdb")
}

func TestFSSetup(t *testing.T) {
	for entry, want := range map[string]string{
		"partition: none, overwrite: false":                   "line 3: fs_setup with partition: none formats /dev/sdb without looking at it, whatever overwrite says; write partition: auto",
		"partition: None":                                     "partition: none",
		"partition: ~":                                        "partition: none",
		"partition: ":                                         "partition: none",
		"partition: none, filesystem: xfs":                    "partition: none",
		"partition: ''":                                       "label or type",
		"partition: 1, label: www":                            "label or type is not exactly the entry's; write device: /dev/sdb1 and partition: auto",
		"partition: '2'":                                      "/dev/sdb2",
		"partition: 1, device: " + dataDisk:                   "write device: " + dataDisk + "-part1 and",
		"partition: 1, device: /dev/nvme0n1":                  "/dev/nvme0n1p1",
		"partition: 1, filesystem: xfs":                       safe,
		"partition: 1, filesystem: xfs, overwrite: 'no'":      `takes "no" for true`,
		"partition: 1, filesystem: xfs, extra_opts: [-f]":     "/dev/sdb1",
		"partition: none, device: /dev/sdb1":                  "formats /dev/sdb1",
		"partition: none, device: /dev/sdb1, filesystem: xfs": safe,
		"partition: 0":                                        safe,
		"partition: false":                                    safe,

		"label: www":                         safe,
		"partition: AUTO":                    safe,
		"partition: any, overwrite: true":    safe,
		"partition: auto, overwrite: true":   safe,
		"partition: auto, device: /dev/sdb1": safe,
		"replace_fs: ext4":                   "take replace_fs out",
		"replace_fs: ''":                     "take replace_fs out",
		"replace_fs: false":                  safe,
		"replace_fs: ext4, partition: auto":  safe,

		"device: data, partition: none":       "formats /dev/sdb",
		"device: data.1, partition: auto":     "write device: /dev/sdb1 and partition: auto",
		"device: data.none":                   "write device: /dev/sdb and partition: auto",
		"device: data.auto, partition: none":  safe,
		"device: ephemeral0, partition: none": safe,
		"device: /swapfile, partition: none":  safe,
		"device: /dev/zram0, partition: none": safe,

		"partition: none, cmd: 'mkfs -t %(filesystem)s -L %(label)s %(device)s'": "write partition: auto",
		"partition: auto, cmd: 'mkfs -t %(filesystem)s -L %(label)s %(device)s'": safe,
		"partition: none, cmd: 'blkid %(device)s || mkfs.ext4 %(device)s'":       safe,
		"partition: auto, cmd: 'mkfs.ext4 /dev/sdb'":                             safe,
		"partition: auto, cmd: 'mkfs.ext4 /dev/sdc'":                             "overwrites /dev/sdc",
	} {
		expect(t, header+"device_aliases: {data: /dev/sdb}\nfs_setup: [{device: /dev/sdb, filesystem: ext4, "+entry+"}]", "", want)
	}
}

func TestDiskSetup(t *testing.T) {
	disk := func(fields string) string {
		return header + "device_aliases: {data: /dev/sdb}\ndisk_setup: {data: {" + fields + "}}"
	}
	for yes := range strings.FieldsSeq(`true True yes ON 1 -1 0.5 y n 'false' "no" '0' fAlse [a]`) {
		expect(t, disk("layout: true, overwrite: "+yes), "", "partitions /dev/sdb anew")
	}
	for no := range strings.FieldsSeq(`false FALSE no Off 0 0.0 0x0 null ~ '' [] {}`) {
		expect(t, disk("layout: [50, 50], overwrite: "+no), "", safe)
	}
	expect(t, disk("layout: Remove"), "", "layout: remove wipes /dev/sdb")
	expect(t, disk("layout: false, overwrite: true"), "", safe)
	expect(t, disk("overwrite: true"), "", safe)
	expect(t, header+"disk_setup: [a]\nfs_setup: {a: b}\nruncmd: a\nbootcmd: [~, {a: b}, []]", "", safe)
}

func TestSwap(t *testing.T) {
	expect(t, header+"swap: {filename: /swap.img, size: auto}", "", safe)
	expect(t, header+"swap: {filename: /dev/sdb, size: 1G}", "", "swap overwrites /dev/sdb")
}

func packed(text string) string {
	var data bytes.Buffer
	w := gzip.NewWriter(&data)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return base64.StdEncoding.EncodeToString(data.Bytes())
}

func TestEveryFormOfSnippet(t *testing.T) {
	const jinja, gzipPart = "## template: jinja\n" + header, "Content-Type: application/x-gzip\nContent-Transfer-Encoding: base64\n\n"
	nested := header + keeps
	for i := range maxNesting + 1 {
		nested = fmt.Sprintf("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b%d\n\n--b%[1]d\n%s\n--b%[1]d--", i, nested)
	}
	laughs := bytes.NewBufferString(header + "a0: &a0 [x, x]\n")
	for i := range 60 {
		fmt.Fprintf(laughs, "a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range [][2]string{
		{"\uFEFF\r\n#Cloud-Config\r\n" + strings.ReplaceAll(formats, "\n", "\r\n"), "line 3:"},
		{formats, safe},
		{header + "# " + formats, safe},
		{header + keeps + formats, "line 3:"},
		{header + formats + keeps, safe},
		{header + "x: &x {partition: none}\nfs_setup: [{<<: *x, device: /dev/sdb}]", "line 2:"},
		{header + "x: &x {partition: none}\nfs_setup: [{partition: auto, <<: *x, device: /dev/sdb}]", safe},
		{header + "fs_setup: [{<<: [{partition: none}, {partition: auto}], device: /dev/sdb}]", "partition: none"},
		{header + "x: &x [*x]\n", "over 8 MiB"},
		{laughs.String() + "runcmd: *a60\n", "over 8 MiB"},
		{header + "a: [\n" + keeps, "line 3: the text around fs_setup cannot be read"},
		{header + "a: [\n", safe},
		{header + "write_files: [{path: /a, content: 'MIME-Version: 1.0'}]\n" + formats, "line 3:"},

		{multipart(configPart+"packages: [a]", configPart+formats), "line 12:"},
		{multipart(configPart+formats, configPart+keeps), safe},
		{multipart(configPart+formats, "Merge-Type: list(append)+dict(recurse_array)\n"+configPart+keeps), "line 8:"},
		{multipart(configPart+formats, configPart+keeps+"merge_how: list(append)"), "line 8:"},
		{multipart("Content-Type: text/x-shellscript\n\n" + header + formats), "line 9:"},
		{multipart("Content-Type: text/markdown\n\n" + header + formats), safe},
		{strings.TrimSuffix(multipart("\n"+header+formats), "--==B==--\n"), "line 8:"},
		{multipart("Content-Transfer-Encoding: BASE64\n" + configPart + base64.StdEncoding.EncodeToString([]byte(formats))), "begins on line 9"},
		{multipart("Content-Transfer-Encoding: quoted-printable\n" + configPart + strings.Replace(formats, "none", "no=\nne", 1)), "partition: none"},
		{multipart(gzipPart + packed(header+formats)), "partition: none"},
		{multipart(gzipPart + packed(strings.Repeat(" ", maxUnpacked+1))), "over 8 MiB"},
		{nested, "over 8 levels"},

		{"#cloud-config-archive\n- type: text/cloud-config\n  content: |\n    a: b\n    " + formats, "line 5:"},
		{"#cloud-config-archive\n- \"#!/bin/sh\\nmkfs.ext4 /dev/sdb\"", "mkfs.ext4"},
		{"#cloud-config-jsonp\n" + `[{"op": "add", "path": "/fs_setup/-", "value": {"device": "/dev/sdb", "partition": "none"}}]`, "partition: none"},

		{jinja + "hostname: {{ v1.name }}\n{# a\nb #}\n" + formats, "line 6:"},
		{jinja + "hostname: {{ v1.name }}\n" + keeps, safe},
		{jinja + "{% if a %}\n" + keeps + "{% elif b %}\n" + formats + "{% else %}\n" + keeps + "{% endif %}", "line 6:"},
		{jinja + "fs_setup:\n{% for d in disks %}\n- device: {{ d }}\n  partition: none\n{% endfor %}", "line 6:"},
	} {
		expect(t, c[0], "", c[1])
	}
}

func TestUserDataGoesBeforeVendorData(t *testing.T) {
	expect(t, "", header+formats, "vendor line 2:")
	expect(t, header+keeps, header+formats, safe)
	expect(t, header+"vendor_data: {enabled: false}", header+formats, safe)
	expect(t, header+"device_aliases: {data: /dev/sdc}", header+"fs_setup: [{device: data, partition: none}]", "/dev/sdc")
	expect(t, header+"disk_setup: {/dev/sdb: {layout: true}}", header+"disk_setup: {/dev/sdb: {overwrite: true}}", "vendor line 2:")
	expect(t, header+"runcmd: [date]", "#!/bin/sh\nmkfs.ext4 /dev/sdb", "vendor line 2:")
}

func TestScriptsThatWipe(t *testing.T) {
	for _, text := range []string{
		"mkfs.ext4 -L data /dev/sdb", "/sbin/mkfs -t ext4 /dev/sdb", "mkfs.xfs -f /dev/sdb", "mkfs -txfs -f /dev/sdb", "mke2fs /dev/sdb", "mkswap /dev/sdb",
		"wipefs -af /dev/sdb", "sgdisk --zap-all /dev/sdb", "parted -s /dev/sdb mklabel gpt", "echo , | sfdisk /dev/sdb", "blkdiscard /dev/sdb",
		"dd if=/dev/zero of=/dev/sdb", "cat key | cryptsetup luksFormat /dev/sdb -", "pvcreate -ff -y /dev/sdb", "zpool create -f tank /dev/sdb",
		"sudo -n env A=b timeout 60 mkfs.ext4 /dev/sdb", "cloud-init-per once format mkfs.ext4 /dev/sdb", "yes | mkfs.ext4 /dev/sdb || true",
		"bash -ec 'mkfs.ext4 $1' - /dev/sdb", "sh <<EOF\nmkfs.ext4 /dev/sdb\nEOF", `eval "mkfs.ext4 /dev/sdb"`,
		`D=sdb; export DEV=$(readlink -f /dev/$D); mkfs.ext4 "${DEV}"`, `mkfs.ext4 ${1:-/dev/sdb}`,
		"for d in /dev/sda /dev/sdb; do mkfs.ext4 $d; done", `format() { local d=$1; mkfs.ext4 "$d"; }; format /dev/sdb`,
		"apt-get install -y e2fsprogs && mkfs.ext4 /dev/sdb",
		"lsblk; mkfs.ext4 /dev/sdb", "set -e; lsblk | tee /log; echo go; mkfs.ext4 /dev/sdb",
		"[ -b /dev/sdb ] && mkfs.ext4 /dev/sdb", "[ -b /dev/sdb ] || exit 1; mkfs.ext4 /dev/sdb",
		"if [ ! -f /var/lib/formatted ]; then mkfs.ext4 /dev/sdb; touch /var/lib/formatted; fi",
		"mountpoint -q /data || mkfs.ext4 /dev/sdb", "grep -q /dev/sdb /etc/fstab || mkfs.ext4 /dev/sdb",
		"until [ -e /dev/sdb ]; do sleep 1; done; mkfs.ext4 /dev/sdb",
		"blkid /dev/sdc || mkfs.ext4 /dev/sdc; mkfs.ext4 /dev/sdb",
		"mkfs.ext4 /dev/sdb\nif then",
	} {
		expect(t, "#!/bin/bash\n"+text, "", "overwrites /dev/sdb")
	}
}

func TestScriptsThatAreGuardedOrHarmless(t *testing.T) {
	for _, text := range []string{
		"blkid -p /dev/sdb || [ $? != 2 ] || mkfs.ext4 /dev/sdb",
		"blkid -p /dev/sdb || [ $? != 2 ] || echo , | sfdisk /dev/sdb",
		"if ! blkid /dev/sdb; then wipefs -a /dev/sdb; mkfs.ext4 /dev/sdb; fi",
		"if blkid /dev/sdb; then echo kept; else mkfs.ext4 /dev/sdb; fi",
		`[[ -z $(lsblk -no FSTYPE /dev/sdb) ]] && mkfs.ext4 /dev/sdb`,
		`T=$(blkid -o value -s TYPE /dev/sdb); case $T in "") mkfs.ext4 /dev/sdb;; esac`,
		"blkid /dev/sdb; if [ $? -eq 2 ]; then mkfs.ext4 /dev/sdb; fi",
		"file -sL /dev/sdb | grep -q ext4 || mkfs.ext4 /dev/sdb",
		"blkid /dev/sdb && exit 0; mkfs.ext4 /dev/sdb",
		`die() { exit 1; }; blkid /dev/sdb && die; mkfs.ext4 /dev/sdb`,
		`set -eu; test -z "$(wipefs /dev/sdb)"; mkfs.ext4 /dev/sdb`,
		`blank() { ! blkid "$1"; }; blank /dev/sdb && mkfs.ext4 /dev/sdb`,
		"for d in /dev/sdb /dev/sdc; do blkid $d && continue; mkfs.ext4 $d; done",
		"mount /dev/sdb /data || { mkfs.ext4 /dev/sdb; mount /dev/sdb /data; }",
		"[ -e /dev/disk/by-label/data ] || mkfs.ext4 -L data /dev/sdb", "[ -b /dev/sdb1 ] || parted -s /dev/sdb mklabel gpt",
		"if /opt/is-blank /dev/sdb; then mkfs.ext4 /dev/sdb; fi", "/opt/is-blank /dev/sdb && mkfs.ext4 /dev/sdb",
		"lvcreate -n data -l 100%FREE vg && mkfs.ext4 /dev/vg/data",
		"set -e; pvcreate /dev/sdb; vgcreate vg /dev/sdb; lvcreate -n data -L 1G vg; mkfs.ext4 /dev/vg/data",
		"mkfs.xfs /dev/sdb", "mkfs -t btrfs /dev/sdb", "mke2fs -n /dev/sdb", "wipefs /dev/sdb", "sgdisk -e /dev/sda", "sfdisk -d /dev/sdb",
		"parted /dev/sda resizepart 1 100%", "pvcreate /dev/sdb", "dd if=/dev/sdb of=/dev/null",
		"dd if=/dev/zero of=/swapfile bs=1M count=1; mkswap /swapfile", "mkfs.ext4 /var/loop.img", "mkswap /dev/zram0", "mkfs.ext4 $(losetup -f --show /a)",
		"echo mkfs.ext4 /dev/sdb # mkfs.ext4 /dev/sdb", "cat >/root/notes <<EOF\nmkfs.ext4 /dev/sdb\nEOF", "never() { mkfs.ext4 /dev/sdb; }",
		"f() { f; f; f; f; }; f", "a=aa; for i in" + strings.Repeat(" 1", 99) + "; do a=$a$a; done",
	} {
		expect(t, "#!/bin/bash\n"+text, "", safe)
	}
	expect(t, "#!/usr/bin/env python3\nmkfs /dev/sdb", "", safe)
}

func TestWhereScriptsStand(t *testing.T) {
	const file = "write_files:\n- path: /opt/setup\n  content: |\n    #!/bin/sh\n    mkfs.ext4 /dev/sdb\n"
	for _, c := range [][2]string{
		{header + "runcmd:\n- date\n- [mkfs.ext4, /dev/sdb]", "line 4: mkfs.ext4 overwrites /dev/sdb, and nothing checks first that it is blank; write it as a line of shell that begins `blkid -p /dev/sdb || [ $? != 2 ] || `"},
		{header + "bootcmd:\n- |\n  date\n  mkfs.ext4 /dev/sdb\n", "line 5:"},
		{header + "runcmd:\n- if ! blkid /dev/sdb; then\n- [mkfs.ext4, /dev/sdb]\n- fi", safe},
		{header + "mounts: [[sdb, /data]]\nruncmd: [mountpoint /data || mkfs.ext4 /dev/sdb]", safe},
		{header + "mounts: [[sdb, /data]]\nbootcmd: [mountpoint /data || mkfs.ext4 /dev/sdb]", "line 3:"},
		{header + file, safe},
		{header + file + "runcmd: [/opt/setup]", "line 6:"},
		{header + file + "runcmd: [[bash, -x, /opt/setup]]", "line 6:"},
		{header + file + "runcmd: [blkid /dev/sdb || /opt/setup]", safe},
		{header + "write_files: [{path: /var/lib/cloud/scripts/per-once/a, encoding: gz+b64, content: " + packed("mkfs /dev/sdb") + "}]", "mkfs"},
		{"#cloud-boothook\n#!/bin/sh\nmkfs.ext4 /dev/sdb", "line 3:"},
	} {
		expect(t, c[0], "", c[1])
	}
}

func TestIgnition(t *testing.T) {
	config := func(storage string) string {
		return `{"ignition": {"version": "3.4.0"},` + "\n\t" + `"storage": {` + storage + `}}`
	}
	for storage, want := range map[string]string{
		`"filesystems": [{"device": "\/dev\/sdb", "wipeFilesystem": true}]`:              "line 2: wipeFilesystem formats /dev/sdb, whatever it holds; set wipeFilesystem to false",
		`"filesystems": [{"device": "/dev/sdb", "WIPEFILESYSTEM": true}]`:                "formats /dev/sdb",
		`"filesystems": [{"mount": {"device": "/dev/sdb", "create": {"force": true}}}]`:  "set force to false",
		`"disks": [{"device": "/dev/sdb", "wipeTable": true}]`:                           "set wipeTable to false",
		`"luks": [{"name": "a", "device": "/dev/sdb", "wipeVolume": true}]`:              "set wipeVolume to false",
		`"filesystems": [{"device": "/dev/sdb", "wipeFilesystem": false}]`:               safe,
		`"filesystems": [{"device": "/dev/disk/by-label/root", "wipeFilesystem": true}]`: safe,

		`"disks": [{"device": "/dev/disk/by-id/coreos-boot-disk", "partitions": [{"label": "var"}]}], "filesystems": [{"device": "/dev/disk/by-partlabel/var", "wipeFilesystem": true}]`: safe,
		`"disks": [{"device": "/dev/sdb", "partitions": [{"label": "root"}]}], "filesystems": [{"device": "/dev/disk/by-partlabel/root", "wipeFilesystem": true}]`:                       "formats /dev/sdb",
	} {
		expect(t, config(storage), "", want)
	}
	expect(t, "variant: fcos\nversion: 1.5.0\nstorage:\n  disks:\n  - device: /dev/sdb\n    wipe_table: true", "", "line 6: wipe_table erases")
}

func FuzzWipes(f *testing.F) {
	f.Add(header+formats+"runcmd: [[sh, -c, 'a=$(b) && mkfs /dev/sdb']]", multipart(configPart+keeps))
	f.Add("## template: jinja\n#!/bin/sh\n{% if a %}f() { mkfs $1; }{% else %}[[ a ]]{% endif %}; sh <<E\nf /dev/sdb\nE", "#cloud-config-archive\n- a")
	f.Fuzz(func(t *testing.T, user, vendor string) {
		for _, w := range Wipes(user, vendor) {
			if w.Line < 1 || w.Snippet == "" || w.Cause == "" || w.Change == "" {
				t.Errorf("%+v does not say where, why and what to change", w)
			}
		}
	})
}
