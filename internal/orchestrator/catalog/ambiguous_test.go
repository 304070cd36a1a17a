package catalog_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

// wantHeld checks that app waits and stays with this content, and returns the first pin that it advises.
func (r *rig) wantHeld(content string, words ...string) func(*spec.Image) {
	r.t.Helper()
	choice := r.Choose("app")
	wantWait(r.t, choice.Wait, status.ImageConflict, words...)
	if got, _ := choice.Fallback(func(image.Digest) bool { return false }); (got.Digest != "" || content != "") && got.Digest != digest(content) {
		r.t.Fatalf("guests get %+v, and not %q", got, content)
	}
	pin, err := image.ParseDigestPrefix(regexp.MustCompile(`pin: (\w*)|$`).FindStringSubmatch(choice.Wait.Next)[1])
	if err != nil {
		r.t.Fatalf("%s: %v", choice.Wait.Next, err)
	}
	return func(doc *spec.Image) { doc.PinDigest = pin }
}

func TestAnImageWaitsWhereTheOrderIsAmbiguous(t *testing.T) {
	for first, second := range map[string]string{
		"app-787b79bb.raw":   "app-c0ffee12.raw",
		"app-787b79bb-1.raw": "app-37656798-1.raw",
		"app-9-latest.raw":   "app-9-9.7-20251118.raw",
		"app-9-9.7.raw":      "app-9-latest.raw",
		"app-1.4.0.raw":      "app-20200101.raw",
	} {
		t.Run(first, func(t *testing.T) {
			runSettled(t, func(t *testing.T, s *fixture) {
				s.follow("app-*")
				s.pve1.drop(first, "first")
				s.pve1.drop(second, "second")
				advised := s.wantHeld("first", first, second)
				s.wantListed("second", "which is newer")
				if got := s.Preview(spec.Image{Name: "new", Match: "app-*"}); got.Digest != "" {
					t.Errorf("a new Image takes %s", got.File)
				}
				if got := s.Preview(spec.Image{Name: "app", Match: "app-*", Order: spec.OrderArrival}); got.Digest != digest("second") || got.Wait != nil {
					t.Errorf("by arrival: %+v", got)
				}
				s.follow("app-*", advised)
				s.wantChosen("second")
				s.follow("app-*")
				s.wantChosen("second")
			})
		})
	}
}

func TestAVersionThatIsClearlyNewerEndsAnAmbiguity(t *testing.T) {
	runSettled(t, func(_ *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve1.drop("app-1.0-787b79b.raw", "first")
		s.pve1.drop("app-1.0-c0ffee1.raw", "second")
		s.wantHeld("first", "hash")
		s.pve1.drop("app-1.1-0a1b2c3.raw", "third")
		s.wantChosen("third")
	})
}

func TestAnotherNameForTheChosenBytesDoesNotChangeTheFlavour(t *testing.T) {
	runSettled(t, func(_ *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve1.drop("app-1.raw", "v1")
		s.pve1.drop("app-1-backup-2.raw", "v1")
		s.pve1.drop("app-2.raw", "v2")
		s.wantChosen("v2")
	})
}

// upgrade restarts on a record for app as the first release wrote it, which chose this file.
func (s *fixture) upgrade(name, content string) {
	s.t.Helper()
	s.stop()
	var stored struct {
		Image struct{ Download json.RawMessage }
	}
	if err := json.Unmarshal(s.store.records["image.app"], &stored); err != nil {
		s.t.Fatal(err)
	}
	var seen struct{ Arrival struct{ Time string } }
	if err := json.Unmarshal(s.store.records["seen."+digest(content).Hex()], &seen); err != nil {
		s.t.Fatal(err)
	}
	record := `{"version":1,"image":{"name":"app","chosen":{"digest":"` + string(digest(content)) + `","file":"` + name +
		`","use":"import","virtualSize":5000,"arrived":"` + seen.Arrival.Time + `"}`
	if stored.Image.Download != nil {
		record += `,"download":` + string(stored.Image.Download)
	}
	s.store.records["image.app"] = []byte(record + "}}")
	for key, value := range s.store.records {
		if strings.HasPrefix(key, "seen.") {
			s.store.records[key] = regexp.MustCompile(`,"storage":"\w+"`).ReplaceAll(value, nil)
		}
	}
	s.restart()
	pass(silence)
}

func TestAnUpgradeMovesNoImage(t *testing.T) {
	const right, wrong = "talos-787b79bb-v1.12.4.raw", "talos-37656798-v1.10.3.raw"
	t.Run("the same choice", func(t *testing.T) {
		runSettled(t, func(_ *testing.T, s *fixture) {
			s.follow("talos-*")
			s.pve1.drop(right, "right")
			s.upgrade(right, "right")
			s.pve1.drop("nfs:talos-v2.0.raw", "uploaded")
			s.wantChosen("right")
			s.pve1.drop("talos-v1.13.0.raw", "newer")
			s.wantChosen("newer")
		})
	})
	t.Run("another order", func(t *testing.T) {
		runSettled(t, func(_ *testing.T, s *fixture) {
			s.follow("talos-*")
			s.pve1.drop(right, "right")
			s.pve1.drop(wrong, "wrong")
			s.upgrade(wrong, "wrong")
			s.restart()
			pass(silence)
			s.follow("talos-*", keep(3))
			s.follow("talos-*", s.wantHeld("wrong", right, wrong))
			s.follow("talos-*")
			s.wantChosen("right")
		})
	})
	t.Run("another Image's download", func(t *testing.T) {
		runSettled(t, func(_ *testing.T, s *fixture) {
			s.publish("right")
			s.follow("app.img", from("app.img", 0))
			pass(time.Second)
			s.pve2.drop("app.img", "wrong")
			s.upgrade("app.img", "wrong")
			s.follow("app.img", from("app.img", 0), s.wantHeld("", digest("right").Short()))
			s.follow("app.img", from("app.img", 0))
			s.wantChosen("right")
		})
	})
	t.Run("a file that is gone", func(t *testing.T) {
		runSettled(t, func(t *testing.T, s *fixture) {
			s.follow("talos-*")
			s.pve1.remove(s.pve1.drop(wrong, "gone"))
			s.upgrade(wrong, "gone")
			s.wantChosen("gone")
			s.pve1.drop("nfs:"+right, "right")
			wantWait(t, s.Choose("app").Wait, status.ImageConflict, "storage nfs")
			s.follow("talos-*", onStorage("nfs"))
			s.wantChosen("right")
		})
	})
}
