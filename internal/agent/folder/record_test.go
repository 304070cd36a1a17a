package folder

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pve-operator/internal/bus"
)

// The text and its place are those of version 1. Every later release must find it.
func TestARecordOfVersion1OpensAndALaterOneMakesTheFileAPersons(t *testing.T) {
	const text = `{"version":1,"by":"push","digest":"sha256:aa","verified":true,"size":3,"mtime":7}`
	f, path := newFolder(t)
	place := path("../.pveop/import/a.qcow2")
	check(t, os.MkdirAll(filepath.Dir(place), 0o755))
	read := func(text string) *Record {
		check(t, os.WriteFile(place, []byte(text), 0o644))
		return f.Record("a.qcow2", Stamp{Size: 3, Modified: 7})
	}
	want := Record{Version: 1, By: bus.MadeByPush, Digest: "sha256:aa", Verified: true, Size: 3, Modified: 7}
	if got := read(text); got == nil || *got != want {
		t.Errorf("version 1 reads as %+v", got)
	}
	if got := read(strings.Replace(text, `"version":1`, `"version":2`, 1)); got != nil {
		t.Errorf("version 2 reads as %+v", got)
	}
}
