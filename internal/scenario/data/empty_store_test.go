package data_test

import (
	"slices"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/rig"
)

func TestALostStoreDowngradesNoContainerWhoseTemplateChangedItsCompression(t *testing.T) {
	run(t, func(s site) {
		documents := "{kind: Image, name: distro, match: distro-*.tar.gz}\n" +
			container("c", "^onNewImage: replace", "rootfs: {image: distro, storage: local-lvm, size: 1G}")
		s.AddImage("pve1", "distro-1.tar.gz", "older")
		newer := s.AddImage("pve1", "distro-2.tar.zst", "newer")
		s.Converge(documents)

		s.RemoveFile("pve1", "local:vztmpl/distro-2.tar.zst")
		s.Until("the file is missed", func() bool { return len(s.Get("file distro-2.tar.zst").Files) == 0 })
		s.RestartEmpty()
		s.Apply(documents)
		s.Settle()
		got := s.Status("container c")
		s.expect(got.Digest == newer, "the container went back to %s", got.File)
	})
}

func TestAnExportSaysThatAnotherInstallationManagesAGuest(t *testing.T) {
	installation, renamed := "work", options(1)
	renamed.Configure = func(config *orchestrator.Config) { config.Installation = installation }
	rig.Run(t, renamed, func(r *rig.Rig) {
		s := newSite(r)
		s.Converge(vm("a"))
		installation = "home"
		s.RestartEmpty()
		reply, err := rig.Call[api.DocumentsReply](r, api.VerbExport, api.ExportRequest{All: true})
		s.Must(err)
		told := slices.ContainsFunc(reply.Notes, func(note string) bool { return strings.Contains(note, `another installation manages it ("work")`) })
		s.expect(told, "the notes are %q", reply.Notes)
	})
}
