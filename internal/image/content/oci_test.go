package content_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
)

func TestAnOCIArchiveIsDescribedByItsFirstImage(t *testing.T) {
	first := imagetest.OCI{
		Architecture: "arm64", Entrypoint: []string{"/entry"}, Cmd: []string{"serve"}, Env: []string{"TOKEN=hunter2"},
		User: "app", WorkingDir: "/app", StopSignal: "SIGQUIT", Volumes: []string{"/var/lib/app/", "data", "/data"},
	}
	info := inspect(t, imagetest.Archive(imagetest.OCIMembers(first, imagetest.OCI{})...), "app.tar")
	want := &image.OCI{Platform: "linux/arm64", Program: "/entry", User: "app", WorkingDir: "/app", StopSignal: "SIGQUIT", Volumes: []string{"/data", "/var/lib/app"}}
	if diff := cmp.Diff(want, info.OCI); diff != "" || !info.UsableAs(image.UseTemplate, "app.tar") {
		t.Errorf("%+v: %s", info, diff)
	}
}

func TestOnlyWhatProxmoxTakesForAnOCIArchiveIsOne(t *testing.T) {
	members := imagetest.OCIMembers(imagetest.OCI{})
	for name, archive := range map[string][]byte{"a template": imagetest.Tar(nil), "no oci-layout": imagetest.Archive(members[:len(members)-1]...)} {
		if info := inspect(t, archive, "a.tar"); info.OCI != nil || info.Rejection != nil {
			t.Errorf("%s: %+v", name, info)
		}
	}
}

func TestAnOCIArchiveThatMakesNoContainerIsRejected(t *testing.T) {
	sound := imagetest.OCI{}
	replacing := func(old, data []byte) []byte {
		members := imagetest.OCIMembers(sound)
		i := slices.IndexFunc(members, func(m imagetest.Member) bool { return bytes.Equal(m.Data, old) })
		if members[i].Data = data; data == nil {
			members = slices.Delete(members, i, i+1)
		}
		return imagetest.Archive(members...)
	}
	manifest, index := sound.Manifest().Data, imagetest.OCIIndex(sound).Data
	for words, archive := range map[string][]byte{
		"take the compression off": imagetest.Gzip(sound.Archive()),
		"is for windows/amd64":     imagetest.OCI{OS: "windows"}.Archive(),
		"line break":               imagetest.OCI{Env: []string{"A=1\nlxc.mount.entry: / host"}}.Archive(),
		"fewer volumes":            imagetest.OCI{Volumes: []string{strings.Repeat("/long", 300)}}.Archive(),
		"lacks":                    replacing(sound.LayerBlobs()[0].Data, nil),
		"is damaged":               replacing(sound.Config().Data, []byte("{")),
		"larger than 4 MiB":        replacing(index, make([]byte, 5<<20)),
		"leads to no image":        replacing(manifest, index),
		"does not take":            replacing(manifest, bytes.ReplaceAll(manifest, []byte("vnd.oci.image.layer"), []byte("vnd.docker.image.rootfs"))),
	} {
		if info := inspect(t, archive, "a.tar"); info.Rejection == nil || !strings.Contains(info.Rejection.Message, words) || info.OCI != nil {
			t.Errorf("want a rejection with %q, got %v", words, info.Rejection)
		}
	}
}
