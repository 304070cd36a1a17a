package api_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/rig"
)

// The file is what version 1 stores. It never changes: every later release must open it.
func TestStateOfVersion1OpensWhole(t *testing.T) {
	text, err := os.ReadFile("testdata/state-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	_, content := rig.Image("os-1.raw", "v1")
	var tables map[string]map[string]json.RawMessage
	if err := json.Unmarshal([]byte(strings.Replace(string(text), "DIGEST", fmt.Sprintf("sha256:%x", sha256.Sum256(content)), 1)), &tables); err != nil {
		t.Fatal(err)
	}

	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Crash()
		st, err := store.Open(r.T.Context(), r.Conn, store.Options{})
		r.Must(err)
		for name, records := range tables {
			r.Must(store.NewTable[json.RawMessage](st, name, 1).PutAll(r.T.Context(), records))
		}
		r.Restart()

		if !r.Get("").Paused {
			t.Error("the pause of everything is forgotten")
		}
		r.Do(api.VerbResume, api.ActionRequest{All: true})
		r.AwaitGone("vm leaving")
		r.Await("vm again", status.Converged)
		r.Await("vm gone", status.GuestGone)
		if image := r.Await("image os", status.RolledBack); !image.Paused || !strings.Contains(image.Message, "vm web") {
			t.Errorf("the image is %+v", image)
		}
	})
}
