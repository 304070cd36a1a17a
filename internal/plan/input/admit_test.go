package input_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// Whatever a guest has, and whichever of its volumes come with a proof, no step passes
// that frees one without.
func TestNoStepFreesAVolumeWithoutItsProof(t *testing.T) {
	example, g := plantest.Example(t)
	in := example.Live(t)
	rapid.Check(t, func(t *rapid.T) {
		g.Config, g.Pending = map[string]string{}, map[string]string{}
		keys := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"scsi0", "virtio1", "tpmstate0", "efidisk0", "unused0", "unused7"}), 1, -1, rapid.ID).Draw(t, "keys")
		var proofs []proof.Disposable
		unproven := map[string]bool{}
		for i, key := range keys {
			id := fmt.Sprintf(rapid.SampledFrom([]string{"data:vm-100-disk-%d", "linstor:pm-5f0e%d"}).Draw(t, "name"), i)
			if g.Config[key] = id; !cluster.IsUnusedKey(key) && rapid.Bool().Draw(t, "pending") {
				g.Pending[key] = id
				delete(g.Config, key)
			}
			if unproven[key] = rapid.Bool().Draw(t, "unproven"); !unproven[key] {
				proofs = append(proofs, proof.Named(id))
			}
		}
		on := step.On{Guest: g}
		check := func(action step.Action, freed ...string) {
			o := in.Admit(step.Run(action, "free").Freeing(proofs...))
			if barred := slices.ContainsFunc(freed, func(key string) bool { return unproven[key] }); o.Runs() == barred {
				t.Fatalf("%s of %v, with %v pending and %v unproven: %s", action.Name(), g.Config, g.Pending, unproven, plantest.Says(o))
			}
		}
		check(step.Destroy{On: on}, keys...)
		for key := range g.Config {
			if check(step.Move{On: on, Slot: key}, key); cluster.IsUnusedKey(key) {
				check(step.Update{On: on, Delete: []string{key}}, key)
			}
		}
	})
}

func TestAProofIsNotEnough(t *testing.T) {
	const spare = "data:vm-100-disk-5"
	for words, change := range map[string]func(*plantest.Input, *cluster.Guest){
		"free it": func(*plantest.Input, *cluster.Guest) {},
		"VM 200 uses " + spare: func(in *plantest.Input, _ *cluster.Guest) {
			in.Cluster.Guests[200] = &cluster.Guest{VMID: 200, Type: option.VM, Config: map[string]string{"scsi3": spare}}
		},
		"is pending": func(_ *plantest.Input, g *cluster.Guest) {
			g.Pending = map[string]string{"unused0": "data:vm-100-disk-6"}
		},
		"backup":          func(_ *plantest.Input, g *cluster.Guest) { g.Config["lock"] = "backup" },
		"does not answer": func(in *plantest.Input, _ *cluster.Guest) { in.Cluster.Nodes["pve1"] = false },
		"paused":          func(in *plantest.Input, _ *cluster.Guest) { in.Paused = true },
	} {
		example, g := plantest.Example(t)
		g.Config["unused0"] = spare
		change(example, g)
		in := example.Live(t)
		plantest.Want(t, in.Admit(step.Remove(g, "unused0", "free it").Freeing(proof.Named(spare))), words)
	}
}

func TestAGuestStaysProtectedUntilItsDestroyWouldPass(t *testing.T) {
	example, g := plantest.Example(t)
	g.Config["protection"] = "1"
	in := example.Live(t)
	plantest.Want(t, in.Destroy(g, []proof.Disposable{proof.Named(plantest.Boot)}, "as asked"), "nothing shows that "+plantest.Data)
	plantest.Want(t, in.Destroy(g, []proof.Disposable{proof.Named(plantest.Boot), proof.Named(plantest.Data)}, "as asked"), "protection")
}
