package config

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/spec"
)

var yamlBlock = regexp.MustCompile("(?ms)^```yaml\n(.*?)^```")

// An example may name a document that it does not show, but Proxmox must be able to do what it says.
func TestNoDocumentInTheManualIsRefused(t *testing.T) {
	pages, _ := filepath.Glob("../../../docs/*.md")
	rig.Run(t, rig.Options{Cluster: pvesim.Options{Nodes: 3, Storages: pvesim.BlockStorages()}}, func(r *rig.Rig) {
		planned := 0
		for _, page := range append(pages, "../../../README.md") {
			text, err := os.ReadFile(page)
			r.Must(err)
			for _, block := range yamlBlock.FindAllSubmatch(text, -1) {
				source, _ := spec.NewSource(page, block[1], func(string) ([]byte, error) { return []byte("#cloud-config"), nil })
				_, err := rig.Call[api.PlanReply](r, api.VerbPlan, api.ApplyRequest{Sources: []spec.Source{source}})
				if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeRefused {
					t.Errorf("%s\n%s", refusal.Problems, block[1])
				} else if err == nil {
					planned++
				}
			}
		}
		if planned < 10 {
			t.Errorf("only %d examples were planned", planned)
		}
	})
}
