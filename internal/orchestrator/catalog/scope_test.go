package catalog_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/spec"
)

// wantListed checks that app lists the file with this content as one that it will not take.
func (r *rig) wantListed(content string, words ...string) {
	r.t.Helper()
	listed := r.Choose("app").Candidates
	at := slices.IndexFunc(listed, func(c supply.Candidate) bool { return c.Digest == digest(content) })
	if at < 0 || listed[at].Usable {
		r.t.Fatalf("%q is not listed as unusable: %+v", content, listed)
	}
	wantWords(r.t, listed[at].Lost, words...)
}

func TestAnImageStaysWithTheStorageWhereItFirstResolved(t *testing.T) {
	for name, edit := range map[string]func(*spec.Image){"by version": keep(0), "by arrival": byArrival} {
		t.Run(name, func(t *testing.T) {
			runSettled(t, func(t *testing.T, s *fixture) {
				s.follow("app-*", edit)
				s.pve1.drop("app-1.qcow2", "v1")
				s.pve1.drop("nfs:app-9.qcow2", "uploaded")
				s.pve1.drop("nfs:app-1.qcow2", "under the same name")
				s.pve1.drop("nfs:app-99.qcow2", "v1")
				s.pve1.drop("nfs:app-8.qcow2", "half", truncated)
				s.pve2.drop("app-9.qcow2", "uploaded", madeBy(bus.MadeByCopy))
				wantWords(t, s.wantChosen("v1").Why, "passed over", "storage: nfs")
				s.wantListed("uploaded", "storage: nfs")

				s.pve1.remove("local:import/app-1.qcow2")
				s.restart()
				pass(silence)
				s.wantChosen("v1")
				s.pve3.drop("app-2.qcow2", "v2")
				s.wantChosen("v2")

				s.follow("app-9*", edit)
				wait := s.Choose("app").Wait
				wantWait(t, wait, status.ImageMissing, "on storage local")
				wantWords(t, wait.Next, "storage: nfs")
				s.follow("app-9.*", edit, onStorage("nfs"))
				s.wantChosen("uploaded")
			})
		})
	}
}

func TestANewImageDoesNotGuessAmongStorages(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve1.drop("app-1.qcow2", "v1")
		s.pve1.drop("nfs:app-1.qcow2", "v1")
		if got := s.Preview(spec.Image{Name: "app", Match: "app-*"}); got.Wait != nil {
			t.Errorf("both storages agree, yet: %+v", got.Wait)
		}
		s.pve1.drop("nfs:app-9.qcow2", "uploaded")
		s.follow("app-*")
		wait := s.Choose("app").Wait
		wantWait(t, wait, status.ImageConflict, "app-9.qcow2 on storage nfs", "app-1.qcow2 on storage local")
		wantWords(t, wait.Next, "storage: local")
		s.follow("app-*", onStorage("local"))
		s.wantChosen("v1")
		s.follow("app-*")
		s.wantChosen("v1")
	})
}

func TestACopyOfAnOverwrittenFileIsStillThereToFallBackOn(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app.qcow2")
		s.pve1.drop("app.qcow2", "v1")
		s.pve2.drop("nfs:app.qcow2", "v1", madeBy(bus.MadeByCopy))
		s.pve1.drop("app.qcow2", "v2")
		if got, _ := s.wantChosen("v2").Fallback(func(d image.Digest) bool { return d == digest("v2") }); got.Digest != digest("v1") {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAPushLandsOnTheImagesStorage(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve2.drop("app-1.qcow2", "v1")
		s.pve1.drop("nfs:app-2.qcow2", "v2")
		s.pve2.drop("app-2.qcow2", "v2")
		reply, err := s.Push(t.Context(), api.PushRequest{Name: "app-2.qcow2", Digest: digest("v2"), Size: 1})
		if err != nil || reply.Volume != "local:import/app-2.qcow2" || !slices.Equal(reply.Images, []string{"app"}) {
			t.Errorf("got %+v, %v", reply, err)
		}
	})
}

func TestAnImageWithASourceMeansWhatThatSourceNowSays(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve1.drop("nfs:app-9.img", "there before")
		s.publish("v1")
		s.follow("app-*", from("app-2.img", time.Minute))
		wantWait(t, s.Choose("app").Wait, status.ImagePreparing, "app-2.img")
		pass(time.Second)
		s.pve2.drop("app-2.img", "under the same name")
		s.wantChosen("v1")
		s.wantListed("there before", "source")
		s.wantListed("under the same name", "source")

		s.pve2.drop("app-2.img", "v1", madeBy(bus.MadeByCopy))
		s.publish("v2")
		pass(2 * time.Minute)
		if got, _ := s.wantChosen("v2").Fallback(func(d image.Digest) bool { return d == digest("v2") }); got.Digest != digest("v1") {
			t.Errorf("it falls back on %+v", got)
		}
		s.publish("v3")
		pass(2 * time.Minute)
		if got, _ := s.wantChosen("v3").Fallback(func(d image.Digest) bool { return d != digest("v1") }); got.Digest != digest("v1") {
			t.Errorf("after two bad files it falls back on %+v", got)
		}
		s.publish("v1") // the publisher takes both back
		pass(2 * time.Minute)
		s.wantChosen("v1")

		s.publish("older")
		s.follow("app-*", from("app-1.img", 0))
		if got := s.Choose("app"); got.Digest != "" {
			t.Errorf("it still means %s", got.File)
		}
		pass(time.Second)
		s.wantChosen("older")
		s.follow("app-*", from("app-1.img", 0), pinDigest("there before"))
		s.wantChosen("there before")
	})
}

func TestTwoRealSourcesWithOneFileNameStayApart(t *testing.T) {
	c := newCluster(t)
	publisher := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(disk(r.URL.Path)))
	}))
	defer publisher.Close()
	var docs []spec.Image
	for _, name := range []string{"app", "other"} {
		path := fmt.Sprintf("/%s/nocloud-amd64.qcow2", name)
		want := imagetest.Digest(disk(path))
		docs = append(docs, spec.Image{Name: name, Match: "nocloud-amd64.qcow2", Source: &spec.ImageSource{URL: publisher.URL + path, Checksum: string(want)}})
		c.apply(docs...)
		c.await(name, func() bool { return c.Choose(name).Digest == want })
	}
	c.wantChosen(string(disk("/app/nocloud-amd64.qcow2")))
}

func TestAnImageIsNotReadyWhileItsSourceFails(t *testing.T) {
	for _, code := range []bus.AgentErrorCode{bus.AgentNotFound, bus.AgentBadImage, bus.AgentUnavailable, bus.AgentNoSpace} {
		runSettled(t, func(t *testing.T, s *fixture) {
			s.publish("v1")
			s.follow("app.img", from("app.img", time.Minute))
			pass(time.Second)
			s.pve1.do(func() { s.pve1.jobError = &bus.AgentError{Code: code, Message: "the cause"} })
			pass(2 * time.Minute)
			s.pve1.do(func() { s.pve1.jobTakes = 20 * time.Second })
			for range 12 {
				choice := s.Choose("app")
				wantWait(t, choice.Wait, status.SourceFailing, "the cause")
				if got, _ := choice.Fallback(func(image.Digest) bool { return false }); got.Digest != digest("v1") {
					t.Fatalf("%s: guests can use %+v", code, got)
				}
				pass(10 * time.Second)
			}
			s.follow("app.img", from("app.img", 0))
			pass(time.Minute)
			s.wantChosen("v1")
		})
	}
}

func TestARealListIsKnownByItsContent(t *testing.T) {
	c := newCluster(t)
	const list = "pve1/local/import/CHECKSUM.SHA256-FreeBSD-15.0-RELEASE-amd64"
	c.follow("*FreeBSD*")
	c.write(list, fmt.Appendf(nil, "SHA256 (FreeBSD-15.0.qcow2) = %s\n", digest("other").Hex()))
	c.write("pve1/local/import/FreeBSD-15.0.qcow2", disk("v1"))
	c.await("the mismatch", func() bool { return c.Choose("app").Wait.Reason == status.ImageUnverified })
	c.write(list, fmt.Appendf(nil, "SHA256 (FreeBSD-15.0.qcow2) = %s\n", imagetest.Digest(disk("v1")).Hex()))
	c.awaitChosen(disk("v1"))
	if files := c.Files(); len(files) != 1 || files[0].Checksum != string(image.Verified) {
		t.Errorf("got %+v", files)
	}
}
