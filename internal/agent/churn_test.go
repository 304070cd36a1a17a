package agent_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
)

// Whatever people do in a folder, and however that falls between the agent's
// steps, its events add up to what is there, and each names bytes that were whole.
func TestEventsAddUpToTheFolder(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			n := startNode(t)
			random := rand.New(rand.NewPCG(seed, 0))
			anyFile := func() string { return n.path(fmt.Sprintf("local/import/%d.raw", random.IntN(8))) }
			whole := map[image.Digest]bool{}
			for step := range 60 {
				// A step on a file that is missing fails, and is then no step.
				switch path := anyFile(); random.IntN(7) {
				case 0:
					_ = os.Remove(path)
				case 1:
					_ = os.Rename(path, anyFile())
				case 2:
					_ = os.Link(path, anyFile())
				case 3:
					_ = os.Chmod(path, 0o600)
				default:
					data := noise(byte(step), 8192)
					whole[imagetest.Digest(data)] = true
					file, err := os.Create(path)
					n.check(err)
					_, first := file.Write(data[:4096])
					time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
					_, second := file.Write(data[4096:])
					n.check(errors.Join(first, second, file.Close()))
				}
			}

			there := map[string]image.Digest{}
			for _, name := range n.names("local/import") {
				data, err := os.ReadFile(n.path("local/import/" + name))
				n.check(err)
				there["local:import/"+name] = imagetest.Digest(data)
			}
			must(n, bus.AgentInventory, struct{}{}) // a write through one hard link raises no event for the other
			n.eventually("the events to add up", func() bool {
				told := map[string]image.Digest{}
				for _, event := range n.heard() {
					switch file := event.File; {
					case file == nil:
					case !whole[file.Digest]:
						t.Fatalf("%s of %s names bytes that were never whole", event.Kind, file.Volume)
					case event.Kind == bus.ImageRemoved:
						delete(told, file.Volume)
					default:
						told[file.Volume] = file.Digest
					}
				}
				return maps.Equal(told, there)
			})
		})
	}
}
