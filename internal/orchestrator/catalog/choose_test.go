package catalog_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

func byArrival(doc *spec.Image) { doc.Order = spec.OrderArrival }
func verified(doc *spec.Image)  { doc.Verify = spec.VerifyRequired }

func pinFile(name string) func(*spec.Image) {
	return func(doc *spec.Image) { doc.PinFile = name }
}

func pinDigest(content string) func(*spec.Image) {
	return func(doc *spec.Image) { doc.PinDigest = image.DigestPrefix(digest(content)) }
}

func TestTheRightFileWins(t *testing.T) {
	// The winner comes first, so that it also has to beat later arrivals.
	for name, c := range map[string]struct{ match, pattern, versions string }{
		"numbers, not text":      {"debian-12-standard_*", "debian-12-standard_%s_amd64.tar.zst", "12.12-1 12.2-1 12.7-1"},
		"a two-digit minor":      {"alpine-3.*", "alpine-%s_amd64.tar.xz", "3.10-default_20190626 3.9-default_20190224"},
		"within a major version": {"Rocky-9-*", "Rocky-%s.x86_64.qcow2", "9-GenericCloud-Base-9.8-20260525.0 10-GenericCloud-Base-10.2-20260525.0"},
		"across major versions":  {"Rocky-*", "Rocky-%s.x86_64.qcow2", "10-GenericCloud-Base-10.2-20260525.0 9-GenericCloud-Base-9.8-20260525.0"},
		"a revision":             {"debian-13-*", "debian-13-standard_%s_amd64.tar.zst", "13.1-2 13.1-1"},
		"leading zeros":          {"ubuntu-*", "ubuntu-%s_amd64.tar.zst", "25.04-standard_25.04-1.1 24.04-standard_24.04-2"},
		"a release over its rc":  {"haos_ova-*", "haos_ova-%s.qcow2.xz", "18.0 18.0.rc1"},
		"the stable stream":      {"fedora-coreos-*.*.3.*-proxmoxve.*", "fedora-coreos-%s-proxmoxve.x86_64.qcow2.xz", "44.20260707.3.1 44.20260720.2.1"},
		"another compression":    {"debian-11-standard_*_amd64.tar.gz", "debian-11-standard_%s", "11.3-1_amd64.tar.zst 11.0-1_amd64.tar.gz"},
		"a hash is no version":   {"talos-*", "talos-%s.raw", "787b79bb-v1.12.4 37656798-v1.10.3 99999999-v1.11.0"},
	} {
		t.Run(name, func(t *testing.T) {
			runSettled(t, func(_ *testing.T, s *fixture) {
				versions := strings.Fields(c.versions)
				for _, version := range versions {
					s.pve1.drop(fmt.Sprintf(c.pattern, version), version)
				}
				s.follow(c.match)
				s.wantChosen(versions[0])
			})
		})
	}
}

func TestTheSameBytesUnderTwoNamesAreOneImage(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("AlmaLinux-9-GenericCloud-*")
		s.pve1.drop("AlmaLinux-9-GenericCloud-9.7-20260414.x86_64.qcow2", "old")
		dated := s.pve1.drop("AlmaLinux-9-GenericCloud-9.8-20260526.x86_64.qcow2", "new")
		s.pve2.drop("AlmaLinux-9-GenericCloud-latest.x86_64.qcow2", "new")
		if choice := s.wantChosen("new"); len(choice.Candidates) != 2 || !slices.Equal(choice.Nodes, []string{"pve1", "pve2"}) {
			t.Errorf("got %+v", choice)
		}
		s.pve1.remove(dated)
		s.wantChosen("new")
	})
}

func TestFlavoursAreNotVersionsOfOneAnother(t *testing.T) {
	for mine, other := range map[string]string{
		"os-1-generic-amd64.qcow2": "os-2-genericcloud-amd64.qcow2",
		"os-1-amd64.img":           "os-2-amd64v3.img",
		"os-1.x86_64.qcow2":        "os-2.x86_64_v2.qcow2",
		"os-1-bios.qcow2":          "os-2-uefi.qcow2",
		"os-1-ufs.raw":             "os-2-zfs.raw",
		"os-1-secureboot.raw":      "os-2.raw",
		"os-1.raw":                 "os-2-secureboot.raw",
		"os-1-rpi4.img":            "os-2-rpi5.img",
		"os-1.qcow2":               "os-2.iso",
	} {
		runSettled(t, func(t *testing.T, s *fixture) {
			s.follow("os-*")
			s.pve1.drop(mine, "mine")
			s.pve1.drop(other, "other")
			if passed := s.wantChosen("mine").Candidates[0]; passed.Usable || !strings.Contains(passed.Note, "another kind") {
				t.Errorf("got %+v", passed)
			}
			wantWait(t, s.Preview(spec.Image{Name: "new", Match: "os-*"}).Wait, status.ImageConflict, mine, other)
			s.follow("os-2*")
			s.wantChosen("other")
		})
	}
}

func TestNewBytesUnderOneNameMoveOnlyTheFollower(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		const name = "noble-server-cloudimg-amd64.img"
		s.pve1.drop(name, "first")
		s.apply(
			spec.Image{Name: "app", Match: name},
			spec.Image{Name: "by-name", Match: name, PinFile: name},
			spec.Image{Name: "by-digest", Match: name, PinDigest: image.DigestPrefix(digest("first"))},
		)
		s.Provide(diskOn("pve2", "first"))
		pass(time.Second)
		s.pve1.drop(name, "second", aged(time.Hour))
		s.wantChosen("second")
		for _, pinned := range []string{"by-name", "by-digest"} {
			if got := s.Choose(pinned); got.Digest != digest("first") {
				t.Errorf("%s moved to %+v", pinned, got)
			}
		}
	})
}

func TestNothingButTheDocumentCausesADowngrade(t *testing.T) {
	for name, upset := range map[string]func(s *fixture, volume string){
		"an older version comes later": func(s *fixture, _ string) { s.pve3.drop("app-1.5.qcow2", "older") },
		"the file is deleted":          func(s *fixture, volume string) { s.pve2.remove(volume) },
		"the file is renamed":          func(s *fixture, volume string) { s.pve2.remove(volume); s.pve2.drop("app-0.qcow2", "v2") },
		"the file is damaged":          func(s *fixture, _ string) { s.pve2.drop("app-2.qcow2", "half", truncated) },
		"its node is silent":           func(s *fixture, _ string) { s.pve2.kill() },
		"its storage is unmounted": func(s *fixture, volume string) {
			s.pve2.do(func() { s.pve2.folder(volume).State = bus.StorageUnknown; s.pve2.list() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			runSettled(t, func(_ *testing.T, s *fixture) {
				s.follow("app-*")
				s.pve1.drop("app-1.qcow2", "v1")
				upset(s, s.pve2.drop("app-2.qcow2", "v2"))
				moment()
				s.wantChosen("v2")
				s.restart()
				s.wantChosen("v2")
				pass(silence)
				s.wantChosen("v2")
				s.follow("app-*", pinFile("app-1.qcow2"))
				s.wantChosen("v1")
			})
		})
	}
}

func TestTheChoiceNeverFalls(t *testing.T) {
	type action struct{ Kind, Node, Version int }
	actions := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) action {
		return action{rapid.IntRange(0, 6).Draw(t, "kind"), rapid.IntRange(0, 2).Draw(t, "node"), rapid.IntRange(1, 12).Draw(t, "version")}
	}), 25, 25)
	for seed := range 8 {
		runSettled(t, func(t *testing.T, s *fixture) {
			s.follow("app-*")
			s.pve1.drop("app-0.qcow2", "first")
			agents, highest, chosen := []*fakeAgent{s.pve1, s.pve2, s.pve3}, 0, 0
			for _, a := range actions.Example(seed) {
				p, name := agents[a.Node], fmt.Sprintf("app-%d.qcow2", a.Version)
				switch a.Kind {
				case 0:
					p.kill()
				case 1:
					p.restart()
				case 2:
					s.restart()
				case 3:
					p.remove(p.drop(name+".gz", name))
				case 4:
					p.drop("nfs:app-99.qcow2", name+" from elsewhere")
				default:
					p.drop(name, fmt.Sprintf("app-%d.qcow2", a.Version))
					highest = max(highest, a.Version)
				}
				now := 0
				_, _ = fmt.Sscanf(s.Choose("app").File, "app-%d.qcow2", &now)
				if now < chosen || now == 99 {
					t.Fatalf("seed %d: %+v took the choice from %d to %d", seed, a, chosen, now)
				}
				chosen = now
			}
			for _, p := range agents {
				p.restart()
			}
			pass(silence)
			if file := s.Choose("app").File; image.VersionOf(file).Compare(image.VersionOf(fmt.Sprint(highest))) < 0 {
				t.Errorf("seed %d: ended on %q, below %d, after %v", seed, file, highest, actions.Example(seed))
			}
		})
	}
}

func TestArrivalOrderIsKeptPerDigest(t *testing.T) {
	runFixture(t, func(_ *testing.T, s *fixture) {
		s.pve1.drop("app-fe4c0de.qcow2", "old", aged(2*time.Hour))
		s.pve2.drop("app-a11ce07.qcow2", "young", aged(time.Hour))
		s.pve3.drop("app-9.qcow2", "ancient", aged(9*time.Hour))
		s.pve3.kill()
		s.restart()
		s.follow("app-*", byArrival)
		pass(silence)
		s.wantChosen("young")

		s.pve3.restart() // a node's old files are no news
		s.pve2.drop("app-c0ffee1.qcow2", "old")
		s.wantChosen("young")

		s.stop()
		s.pve1.drop("app-0.qcow2", "dropped unseen", aged(99*time.Hour))
		s.restart()
		pass(time.Second)
		s.wantChosen("dropped unseen")
	})
}

func TestOneNameWithDifferentBytesIsAConflict(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve1.drop("app-0.qcow2", "v0")
		s.pve1.drop("app-1.qcow2", "mine")
		s.pve2.drop("app-1.qcow2", "theirs")
		wantWait(t, s.Choose("app").Wait, status.ImageConflict, "pve1", "pve2", digest("mine").Short(), digest("theirs").Short())
		if got := s.Preview(spec.Image{Name: "app", Match: "app-*", PinDigest: image.DigestPrefix(digest("theirs"))}); got.Digest != digest("theirs") {
			t.Errorf("a pin does not settle it: %+v", got.Wait)
		}
		s.pve1.drop("app-1.qcow2", "theirs")
		s.wantChosen("theirs")
	})
}

func TestARequiredChecksumIsAwaited(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app.qcow2", verified)
		s.pve1.drop("app.qcow2", "v1")
		wantWait(t, s.Choose("app").Wait, status.ImageUnverified, "no checksum")
		s.pve1.drop("app.qcow2", "v1", checksum(image.Verified))
		s.wantChosen("v1")

		s.pve1.drop("app.qcow2", "v1", checksum(image.Mismatch)) // the next list has come first
		s.wantChosen("v1")
		s.pve1.drop("app.qcow2", "v2", checksum(image.Mismatch))
		wantWait(t, s.Choose("app").Wait, status.ImageUnverified, "fails its checksum")
		s.pve1.drop("app.qcow2", "v2", checksum(image.Verified))
		s.wantChosen("v2")
		s.pve2.drop("app.qcow2", "v2", madeBy(bus.MadeByCopy))
		if copied := s.Files()[1]; copied.Checksum != string(image.Verified) {
			t.Errorf("got %+v", copied)
		}
	})
}

func TestALateMismatchStopsTheImageAndItsCopies(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve1.drop("app-1.qcow2", "v1")
		s.pve1.drop("app-2.qcow2", "damaged")
		s.pve2.drop("app-2.qcow2", "damaged", madeBy(bus.MadeByCopy))
		s.pve1.remove(s.pve1.drop("app-2.qcow2", "damaged", checksum(image.Mismatch)))
		wantWait(t, s.Choose("app").Wait, status.ImageUnverified, "app-2.qcow2")
		s.pve1.drop("app-2.qcow2", "v2", checksum(image.Verified))
		s.wantChosen("v2")
	})
}

func TestATypoWinsOpenlyAndCanBeGotPast(t *testing.T) {
	const typo, right = "debian-12-genericcloud-amd64-2023230723-1450.qcow2", "debian-12-genericcloud-amd64-20260712-2537.qcow2"
	for _, past := range []func(*spec.Image){pinFile(right), pinDigest("right"), func(doc *spec.Image) { doc.Match = "debian-12-*-????????-*" }} {
		runSettled(t, func(t *testing.T, s *fixture) {
			s.follow("debian-12-*")
			s.pve1.drop(typo, "typo")
			s.pve1.drop(right, "right")
			wantWords(t, s.wantChosen("typo").Why, "highest version", right)
			s.follow("debian-12-*", past)
			s.wantChosen("right")
		})
	}
}

func TestARejectedFileIsNeverPassedOverInSilence(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		wantWait(t, s.Choose("app").Wait, status.ImageMissing, "app-*")
		s.pve1.drop("app-2.qcow2", "half", truncated)
		wantWait(t, s.Choose("app").Wait, status.ImageRejected, "app-2.qcow2 on pve1", "cut short")
		s.pve1.drop("app-1.qcow2", "v1")
		choice := s.wantChosen("v1")
		wantWords(t, choice.Why, "app-2.qcow2", "cut short")
		if !choice.Candidates[0].Rejected || s.Files()[1].Rejected == "" {
			t.Errorf("candidates %+v, files %+v", choice.Candidates, s.Files())
		}
	})
}

func TestFallbackSkipsWhatIsBlockedOrUnusable(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve1.drop("app-1.qcow2", "v1")
		s.pve1.drop("app-2.qcow2", "v2", checksum(image.Mismatch))
		s.pve1.drop("app-3.qcow2", "v3")
		blocked := func(d image.Digest) bool { return d == digest("v3") }
		if got, ok := s.wantChosen("v3").Fallback(blocked); !ok || got.Digest != digest("v1") {
			t.Errorf("got %+v", got)
		}
		s.follow("app-*", pinFile("app-3.qcow2"))
		if got, ok := s.wantChosen("v3").Fallback(blocked); ok {
			t.Errorf("a pinned Image fell back to %+v", got)
		}
	})
}

func TestACopyDoesNotCarryAFileIntoATrustedStorage(t *testing.T) {
	runSettled(t, func(_ *testing.T, s *fixture) {
		s.follow("app-*", func(doc *spec.Image) { doc.Storage = "local" })
		s.pve1.drop("app-1.qcow2", "approved")
		s.pve1.drop("nfs:app-2.qcow2", "on trial")
		s.pve2.drop("app-2.qcow2", "on trial", madeBy(bus.MadeByCopy))
		s.wantChosen("approved")
	})
}

func TestANewImageWaitsForABetterFileThatIsStillBeingRead(t *testing.T) {
	runFixture(t, func(t *testing.T, s *fixture) {
		s.pve1.drop("app-1.qcow2", "v1")
		s.pve1.do(func() { s.pve1.folders[0].pending = []string{"local:import/app-2.qcow2"} })
		s.restart()
		s.follow("app-*")
		wantWait(t, s.Choose("app").Wait, status.ImagePreparing, "agents")
		pass(silence)
		wantWait(t, s.Choose("app").Wait, status.ImagePreparing, "app-2.qcow2")
		s.pve1.drop("app-2.qcow2", "v2")
		s.wantChosen("v2")
	})
}

func TestOnlyTheImagesConcernedAreNamed(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.apply(spec.Image{Name: "app", Match: "app-*"}, spec.Image{Name: "db", Match: "db-*"})
		moment()
		s.takeChanged()
		s.pve1.drop("app-1.qcow2", "v1")
		if got := s.takeChanged(); !slices.Equal(got, []string{"app"}) {
			t.Errorf("a new file named %v", got)
		}
		s.apply(s.docs...)
		s.pve1.do(s.pve1.list)
		pass(time.Minute)
		if got := s.takeChanged(); len(got) > 0 {
			t.Errorf("no change named %v", got)
		}
	})
}
