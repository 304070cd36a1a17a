package rootonly_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/rootonly"
)

func TestAListIsReadAsPeopleSaveIt(t *testing.T) {
	const want = "[path /srv/Our films device /dev/dri feature keyctl feature mount=nfs feature mount=cifs hookscript local:snippets/Hook.sh]"
	for _, text := range []string{
		"path /srv/Our films\ndevice /dev/dri\nfeature keyctl mount=nfs mount=cifs\nhookscript local:snippets/Hook.sh",
		"\ufeff# Ours\r\n\r\nPATH: /srv/Our films/ # all of them\r\n\tDevice=/dev//dri\r\nFeature KeyCtl=1,mount=NFS;cifs\r\nHookScript local:snippets/Hook.sh \r\n",
		"path \"/srv/Our films\"\r\"device /dev/dri\"\rfeature keyctl\rfeature mount=nfs;cifs\rhookscript: 'local:snippets/Hook.sh'\r",
	} {
		if list, err := rootonly.ParseList(text); err != nil || fmt.Sprint(list) != want {
			t.Errorf("%q gives %v, %v", text, list, err)
		}
	}
}

func TestOneBadLineFailsTheList(t *testing.T) {
	for line, want := range map[string]string{
		"/srv/media":                   "line 2: \"/srv/media\" is not path, device",
		"paths /srv":                   "is not path, device",
		"path":                         "followed by a name",
		"path srv":                     "not a full path",
		"path /srv/../etc":             "not a full path",
		"path /srv/*":                  "wildcard",
		"path /srv, /tank":             "one path",
		"path /dev/sdb":                "begins with device",
		"device /srv":                  "not under /dev",
		"feature keyctl=0":             "not one of the features",
		"feature mount":                "mount=TYPE",
		"hookscript /root/hook.sh":     "no snippet's id",
		"hookscript a:snippets/../x":   "no snippet's id",
		"args -S":                      "is not path, device",
		"p\x00a\x00t\x00h\x00":         "not UTF-8",
		strings.Repeat("#", 64<<10-11): "larger than 64 KiB",
	} {
		if list, err := rootonly.ParseList("path /srv/a\n" + line); list != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, %v; want %q", line, list, err, want)
		}
	}
}

func TestWhatAListLacksIsWhatAllowsTheChange(t *testing.T) {
	const text = "path /srv/media\ndevice /dev/dri\nfeature keyctl mount=nfs\n"
	for _, c := range []struct {
		key, from, to string
		privileged    bool
		lacks         []string
	}{
		{key: "mp0", to: "/srv/media/,mp=/m"},
		{key: "mp0", from: "/etc,mp=/m", to: "/srv/media/films,mp=/m"},
		{key: "mp0", to: "/srv/media2,mp=/m", lacks: []string{"path /srv/media2"}},
		{key: "mp0", to: "/srv,mp=/m", lacks: []string{"path /srv"}},
		{key: "mp0", to: "/srv/media,mp=/m,idmap=passthrough", lacks: []string{"feature idmap"}},
		{key: "mp0", to: "/dev/sdb1,mp=/m", lacks: []string{"device /dev/sdb1"}},
		{key: "dev0", to: "/dev/dri/card0,gid=44"},
		{key: "dev0", from: "/dev/kvm", to: "/dev/drive", lacks: []string{"device /dev/drive", "device /dev/kvm"}},
		{key: "dev0", from: "/dev/kvm", lacks: []string{"device /dev/kvm"}},
		{key: "features", from: "fuse=1", to: "fuse=1,keyctl=1,nesting=1,mknod=0"},
		{key: "features", to: "nesting=1", privileged: true, lacks: []string{"feature nesting"}},
		{key: "features", from: "fuse=1", to: "mount=nfs;cifs", lacks: []string{"feature fuse mount=cifs"}},
		{key: "hookscript", from: "local:snippets/guard", lacks: []string{"hookscript local:snippets/guard"}},
	} {
		change := rootonly.Change{Guest: option.Container, Privileged: c.privileged, Key: c.key,
			From: cluster.ReadOption(option.Container, c.key, c.from), To: cluster.ReadOption(option.Container, c.key, c.to)}
		list, _ := rootonly.ParseList(text)
		if got := list.Lacks(change); !slices.Equal(got, c.lacks) {
			t.Errorf("%+v lacks %q", c, got)
		}
		if longer, err := rootonly.ParseList(text + strings.Join(c.lacks, "\n")); err != nil || len(longer.Lacks(change)) > 0 {
			t.Errorf("%+v is not allowed by its lines: %v", c, err)
		}
	}
}
