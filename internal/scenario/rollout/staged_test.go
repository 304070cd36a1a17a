package rollout

import (
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
)

// stageForTheWindow leaves a guest waiting with its next boot disk copied, and returns its documents.
func (f *fleet) stageForTheWindow(s shape) string {
	documents := replaceAll(s.document, "rollout: {}", `rollout: {window: "12:00-12:05"}`)
	f.converge(documents)
	f.publish(2)
	f.want(s.ref, status.WindowClosed)
	f.wantTidy(1)
	return documents
}

func TestAStagedDiskIsKeptWhileItsImageIsUnknown(t *testing.T) {
	for name, silence := range map[string]func(*fleet){
		"no file is reported":            func(f *fleet) { f.StopAgent("pve1") },
		"only an older file is reported": func(f *fleet) { f.withdraw(2) },
	} {
		t.Run(name, func(t *testing.T) {
			eachShape(t, nil, func(f *fleet, s shape) {
				documents := f.stageForTheWindow(s)
				writes := f.Writes()
				silence(f)
				f.RestartEmpty()
				f.Apply(documents)
				time.Sleep(time.Minute)
				f.wantWords(f.Status(s.ref), "keeps the disk made from os-2")

				f.StartAgent("pve1")
				digest := f.publish(2)
				f.want(s.ref, status.WindowClosed)
				if wrote := writes(); len(wrote) > 0 {
					f.T.Errorf("wrote %q", wrote)
				}
				f.do(api.VerbRebuild, s.ref)
				f.rolledOut(digest)
				f.wantServing(2, s.ref)
				f.wantTidy(1)
			})
		})
	}
}

func TestAStagedDiskOfAnUnknownImageGoesOnceItCannotBeWanted(t *testing.T) {
	for name, supersede := range map[string]func(f *fleet, ref, documents string) (helpers int){
		"a newer file comes": func(f *fleet, ref, _ string) int {
			f.publish(3)
			f.want(ref, status.WindowClosed)
			return 1
		},
		"the older file is pinned": func(f *fleet, _, documents string) int {
			f.converge(replaceAll(documents, "match: os-*\n", "match: os-*\npin: os-1"+f.suffix+"\n"))
			return 0
		},
		"the guest stops following": func(f *fleet, _, documents string) int {
			f.converge(replaceAll(documents, "onNewImage: replace\n", "", "onNewImage: recreate\n", ""))
			return 0
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachShape(t, nil, func(f *fleet, s shape) {
				documents := f.stageForTheWindow(s)
				f.withdraw(2)
				f.RestartEmpty()
				f.Apply(documents)
				f.want(s.ref, s.atRest(), "keeps the disk made from os-2")
				f.wantTidy(supersede(f, s.ref, documents))
				f.wantServing(1, s.ref)
			})
		})
	}
}
