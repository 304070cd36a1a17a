package pmxcfs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/testkit/shared"
)

// noLocal keeps the built-in storage out of a test's way.
const noLocal = "dir: local\n\tdisable\n\n"

func TestParseStorages(t *testing.T) {
	imports := []Folder{{"import", "import"}}
	tests := map[string]struct {
		text    string
		want    []Storage
		warning string
	}{
		"no file": {"", []Storage{{ID: "local", Path: "/var/lib/vz", Folders: defaultFolders[1:]}}, ""},
		"local is on every node": {
			"dir: local\n\tcontent import\n\tnodes other\n", []Storage{{ID: "local", Path: "/var/lib/vz", Folders: imports}}, "",
		},
		"local has one path": {
			"dir: local\n\tpath /srv/vz\n\tcontent import\n", []Storage{{ID: "local", Path: "/var/lib/vz", Folders: defaultFolders[1:]}}, "",
		},
		"of no concern": {
			noLocal + "dir: a\n\tpath /a\n\tcontent import\n\tdisable 1\n\ndir: b\n\tpath /b\n\tcontent import\n\tnodes pve10,pve2\n\n" +
				"dir: c\n\tpath /c\n\tcontent images\n\nlvm: d\n\tcontent import\n", nil, "",
		},
		"enabled here": {
			noLocal + "dir: a\n\tpath /my disk/\n\tcontent images, import\n\tdisable 0\n\tnodes pve2,pve1\n\tshared 1\n\tis_mountpoint yes\n",
			[]Storage{{ID: "a", Path: "/my disk", Shared: true, Mountpoint: "/my disk/", Folders: imports}}, "",
		},
		"beneath a mount": {
			noLocal + "btrfs: a\n\tpath /m/a\n\tcontent import\n\tis_mountpoint /m\n", []Storage{{ID: "a", Path: "/m/a", Mountpoint: "/m", Folders: imports}}, "",
		},
		"a share": {
			noLocal + "nfs: nas\n\tcontent iso,import\n\tcontent-dirs iso=/a/b/,backup=c\n",
			[]Storage{{ID: "nas", Path: "/mnt/pve/nas", Shared: true, Mountpoint: "/mnt/pve/nas", Folders: []Folder{imports[0], {"iso", "a/b"}}}}, "",
		},
		"a folder outside":  {noLocal + "dir: a\n\tpath /a\n\tcontent import\n\tcontent-dirs import=../b\n", nil, "outside its path"},
		"one folder twice":  {noLocal + "dir: a\n\tpath /a\n\tcontent import,iso\n\tcontent-dirs iso=import\n", nil, "two content types"},
		"a relative path":   {noLocal + "dir: a\n\tpath a\n\tcontent import\n", nil, "not absolute"},
		"a mistyped header": {noLocal + "dir: a\n\tpath /a\ndir b\n\tcontent import\n", nil, "line 6"},
	}
	for name, test := range tests {
		for saved, text := range map[string]string{
			"clean":        test.text,
			"from Windows": "\ufeff" + strings.ReplaceAll(test.text, "\n", "\r\n"),
			"with spaces":  strings.TrimSuffix(strings.ReplaceAll(test.text, "\t", "    "), "\n"),
		} {
			got, warnings := ParseStorages([]byte(text), "pve1", false)
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("%s, %s (-want +got):\n%s", name, saved, diff)
			}
			if all := strings.Join(warnings, "\n"); !strings.Contains(all, test.warning) || test.warning == "" && all != "" {
				t.Errorf("%s, %s: warnings %q, want %q", name, saved, warnings, test.warning)
			}
		}
	}
}

func TestProxmoxsOwnStorageConfigs(t *testing.T) {
	want := map[string][]string{
		"docs--local-btrfs.cfg":          {"local-btrfs"},
		"docs--pve-storage-nfs.cfg":      {"local", "iso-templates"},
		"pve-storage--volume_access.cfg": {"local", "dir"},
	}
	paths, _ := filepath.Glob(filepath.Join(shared.Path(t, "proxmox", "configs", "storage"), "*.cfg"))
	if len(paths) == 0 {
		t.Fatal("no configs")
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		storages, warnings := ParseStorages(text, "pve1", false)
		var ids []string
		for _, storage := range storages {
			ids = append(ids, storage.ID)
		}
		expected := want[filepath.Base(path)]
		if expected == nil {
			expected = []string{"local"}
		}
		if !slices.Equal(ids, expected) || warnings != nil {
			t.Errorf("%s: storages %q with warnings %q, want %q", path, ids, warnings, expected)
		}
	}
}

func FuzzParseStorages(f *testing.F) {
	f.Add("dir: a\n\tpath /a\n\tcontent iso,import\n\tcontent-dirs iso=b/../c\n\tis_mountpoint 1\n\nnfs: local\n\tcontent snippets\n")
	f.Add("dir: a\n \u00a0\n\tnodes pve1\n#\ndir: a\n\tcontent")
	f.Fuzz(func(t *testing.T, text string) {
		storages, _ := ParseStorages([]byte(text), "pve1", false)
		seen := map[string]bool{}
		for _, s := range storages {
			if seen[s.ID] || s.ID != filepath.Base(s.ID) || strings.Contains(s.ID, ":") || !filepath.IsAbs(s.Path) || len(s.Folders) == 0 {
				t.Errorf("unusable storage %+v", s)
			}
			seen[s.ID] = true
			for _, folder := range s.Folders {
				if !filepath.IsLocal(folder.Dir) {
					t.Errorf("%+v leads outside", s)
				}
			}
		}
	})
}
