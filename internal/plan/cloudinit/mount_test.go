package cloudinit_test

import (
	"strings"
	"testing"

	"pve-operator/internal/plan/cloudinit"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
)

func mountsOf(t *testing.T, in *plantest.Input) []step.Mount {
	return cloudinit.Of(volume.Track(in.Context(t).WithNext()).Context).Mounting.Mounts
}

func TestAVolumeIsMountedByTheSerialThatItHasOrElseByItsName(t *testing.T) {
	for serial, want := range map[string]string{"": "pgdata", ",serial=byhand": "byhand"} {
		in, g := plantest.Example(t)
		in.Apply(t, strings.Replace(plantest.Document, "name: pgdata,", "name: pgdata, mp: /srv,", 1)+"  ide2: {cloudinit: data}\n")
		g.Config["scsi1"] += serial
		if mounts := mountsOf(t, in); len(mounts) != 1 || mounts[0].Serial != want || mounts[0].Format {
			t.Errorf("with %q, the mounts are %+v", serial, mounts)
		}
	}
}

func TestOnlyAVolumeThatWeMadeAndNeverSawMountedMayBeFormatted(t *testing.T) {
	for _, c := range []struct{ made, mounted, want bool }{{true, false, true}, {true, true, false}, {false, false, false}} {
		in, g := plantest.Example(t)
		in.Apply(t, strings.Replace(plantest.Document, "name: pgdata,", "name: pgdata, mp: /srv,", 1)+"  ide2: {cloudinit: data}\n")
		record := g.Mark.Record("pgdata")
		record.Made, record.Mounted = c.made, c.mounted
		if got := mountsOf(t, in)[0].Format; got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
