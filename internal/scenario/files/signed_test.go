package files

import (
	"fmt"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image/signature/gpgtest"
	"pve-operator/internal/rig"
)

func TestGuestsGetOnlyWhatIsSigned(t *testing.T) {
	key := gpgtest.New(t, "publisher")
	rig.Run(t, twoNodes, func(r *rig.Rig) {
		first := fmt.Appendf(nil, "%s  app-1.raw\n", r.AddImage("pve1", "app-1.raw", "system 1").Hex())
		put(r, "local:import/CHECKSUM", key.ClearSign(first))
		r.Converge(fmt.Sprintf("{kind: Image, name: app, match: 'app-*', key: {text: %q}}\n", key.Public()) + vm("a", "pve2"))

		second := fmt.Appendf(nil, "%s  app-2.raw\n", r.AddImage("pve1", "app-2.raw", "system 2").Hex())
		put(r, "local:import/CHECKSUM", second)
		r.Until("the next list is read", func() bool { return r.Status("image app").Detail.Candidates[0].Trust.Basis == api.TrustChecksum })
		r.Restart()
		r.Settle()
		signed := api.Trust{Basis: api.TrustSignature, Fingerprint: key.Fingerprint, UserID: key.UserID}
		if s := r.Await("image app", status.Converged); s.Detail.Candidates[1].Trust != signed || !r.Holds("vm a", "scsi0", "system 1") {
			t.Fatalf("got %+v", s.Detail)
		}

		put(r, "local:import/CHECKSUM.sig", key.Sign(second))
		awaitFile(r, "app-2.raw")
		if r.Settle(); !r.Holds("vm a", "scsi0", "system 2") {
			t.Errorf("the guest did not follow:\n%s", r.Statuses())
		}
	})
}
