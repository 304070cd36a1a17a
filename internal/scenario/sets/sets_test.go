package sets

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
)

func TestWhatASetNoLongerNamesIsOrphanedAndThenPrunedWithItsDataKept(t *testing.T) {
	run(t, func(s site) {
		kept := "{kind: Image, name: os, match: os-*.raw}\n" + vm("web", "os")
		profiles := "---\n{kind: Profile, name: base}\n---\n{kind: Profile, name: big, profile: base}\n"
		s.apply(kept+images("old")+profiles+disk("pg")+vm("db", "old", "  scsi2: {disk: pg}", "profile: big")+container("dns", "old", "replicas: 1"), "shop")
		places := [][2]string{{"vm db", "scsi1"}, {"vm db", "scsi2"}, {"container dns-1", "mp0"}, {"container dns-1", "rootfs"}}
		for _, place := range places {
			s.Mark(place[0], place[1], fmt.Sprint(place))
		}

		s.wantPlan(kept, "shop", "orphan profile base, orphan profile big, orphan image old, orphan image old-root, orphan disk pg, orphan vm db, orphan container dns")
		writes := s.Writes()
		s.apply(kept, "shop")
		s.Restart()
		s.wantStored("profile base@shop?, profile big@shop?, image old@shop?, image old-root@shop?, image os@shop, disk pg@shop?, vm db@shop?, vm web@shop, container dns@shop?, container dns-1@shop")
		if s.wantPlan(kept, "shop", ""); len(writes()) > 0 {
			s.T.Errorf("an orphan was written to: %v", writes())
		}

		s.wantPlan(kept, "shop prune", "delete profile base, delete profile big, delete image old, delete image old-root, delete vm db, delete container dns, delete container dns-1")
		for range 2 {
			s.apply(kept, "shop prune")
			s.AwaitGone("vm db")
			s.wantStored("image os@shop, disk db-data@shop?, disk pg@shop?, vm web@shop")
		}
		s.wantPlan(kept, "shop prune", "")
		for _, place := range places {
			if len(s.Marked(fmt.Sprint(place))) != 1 {
				s.T.Errorf("the data of %v is gone", place)
			}
		}
		for _, ref := range []string{"vm db", "image old", "profile base", "container dns", "container dns-1"} {
			if history := s.History(ref); history[len(history)-1].Phase != status.Gone {
				s.T.Errorf("the last status of %s is %+v", ref, history[len(history)-1])
			}
		}
	})
}

func TestNothingIsPrunedByAccident(t *testing.T) {
	run(t, func(s site) {
		s.apply(images("os")+vm("web", "os")+vm("db", "os", "  protection: true"), "shop")
		s.apply(vm("blog", "os"), "")
		s.wantRefusal(s.try("# nothing\n", "shop prune"), api.CodeInvalid, "nothing is pruned")
		s.wantRefusal(s.try(vm("web", "os"), "prune"), api.CodeInvalid, "name the set")
		s.wantRefusal(s.try(vm("web", "os"), "Shop.* prune"), api.CodeInvalid, "cannot name a set")
		s.wantRefusal(s.try(vm("web", "os"), "shop prune"), api.CodeRefused, fmt.Sprintf("vm db: it cannot be removed: VM %d is protected", s.Guest("vm db").VMID))
		s.wantRefusal(s.try(vm("web", "os"), "store prune"), api.CodeRefused, "belongs to the set shop")
		s.wantStored("image os@shop, image os-root@shop, vm blog@, vm db@shop, vm web@shop")

		s.apply(vm("web", "os"), "store prune adopt")
		s.apply(vm("db", "os", "  protection: true"), "shop prune")
		s.wantStored("image os@shop?, vm blog@, vm db@shop, vm web@store")
	})
}

func TestADocumentChangesItsSetOnlyOnPurpose(t *testing.T) {
	run(t, func(s site) {
		all, changed := images("os")+disk("pg")+vm("web", "os"), vm("web", "os", "  cores: 2")
		s.apply(all, "")
		s.wantRefusal(s.try(changed, "shop"), api.CodeRefused, "stored in no set")
		s.wantPlan(all, "shop", "update image os, update image os-root, update disk pg, update vm web")
		s.apply(all, "shop")
		s.wantRefusal(s.try(changed, ""), api.CodeRefused, "--set shop")
		s.wantRefusal(s.try("{kind: VM, name: web, state: absent}", "blog"), api.CodeRefused, "belongs to the set shop")
		s.apply(all, "")
		s.wantStored("image os@shop, image os-root@shop, disk pg@shop, vm web@shop")

		s.RestartEmpty()
		writes := s.Writes()
		for _, document := range []string{vm("web", "os"), disk("pg")} {
			s.wantRefusal(s.try(document, "blog"), api.CodeRefused, "belongs to the set shop")
		}
		s.apply(all, "")
		if s.wantStored("image os@, image os-root@, disk pg@shop, vm web@shop"); len(writes()) > 0 {
			s.T.Errorf("wrote %v", writes())
		}
		s.apply(all, "adopt")
		s.wantStored("image os@, image os-root@, disk pg@, vm web@")
	})
}

func TestAbsentDeletesAndKeepsTheData(t *testing.T) {
	run(t, func(s site) {
		s.apply(images("os")+vm("web", "os"), "")
		s.Mark("vm web", "scsi1", "rows")
		const absent = "{kind: VM, name: web, state: absent}"
		s.wantPlan(absent, "", "delete vm web")
		s.apply(absent, "")
		s.AwaitGone("vm web")
		s.wantPlan(absent, "", "")
		s.apply(vm("web", "os", "state: absent"), "")
		if s.wantStored("image os@, image os-root@, disk web-data@"); len(s.Marked("rows")) != 1 {
			s.T.Error("the data is gone")
		}
	})
}

func TestAnApplyIsRefusedOnceItsPlanHasMoved(t *testing.T) {
	before, after := images("os")+vm("web", "os")+vm("old", "os"), images("os")+vm("web", "os", "  onboot: true")+vm("new", "os")
	for name, c := range map[string]struct {
		move             func(site)
		documents, flags string
		stale            bool
	}{
		"nothing, but a restart": {func(s site) { s.Restart() }, "# a comment\n" + after, "shop prune", false},
		"a guest of another set": {func(s site) { s.apply(vm("blog", "os"), "blog") }, after, "shop prune", false},
		"the documents":          {func(site) {}, strings.Replace(after, "5s", "6s", 1), "shop prune", true},
		"the flags":              {func(site) {}, after, "shop", true},
		"a stored document":      {func(s site) { s.apply(strings.Replace(before, "5s", "6s", 1), "shop") }, after, "shop prune", true},
		"what would be pruned":   {func(s site) { s.apply(before+vm("more", "os"), "shop") }, after, "shop prune", true},
		"the guest": {func(s site) {
			s.AsRoot(http.MethodPut, fmt.Sprintf("/nodes/pve1/qemu/%d/config", s.Status("vm web").VMID), "onboot", "1")
		}, after, "shop prune", true},
		"the file that it boots": {func(s site) { s.AddImage("pve1", "os-2.raw", "system 2"); s.Settle() }, after, "shop prune", true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.apply(before, "shop")
				expecting := request(c.documents, c.flags)
				expecting.Expect, _ = s.plan(after, "shop prune")
				c.move(s)
				_, err := as[api.ApplyReply](s, "", api.VerbApply, expecting)
				if s.Settle(); c.stale {
					s.wantRefusal(err, api.CodeStale, "plan again")
				}
				if s.Has("vm new") == c.stale || s.Has("vm old") != c.stale {
					s.T.Errorf("%v:\n%s", err, s.Statuses())
				}
			})
		})
	}
}

func TestAFleetTakesNoGuestOutOfItsSet(t *testing.T) {
	run(t, func(s site) {
		s.apply(images("os")+vm("t-1", "os"), "shop")
		fleet := vm("t", "os", "replicas: 1")
		s.wantRefusal(s.try(fleet, ""), api.CodeRefused, "it belongs to the set shop")
		s.apply(images("os")+fleet, "shop")
		s.RestartEmpty()
		s.apply(images("os")+fleet, "")
		s.wantStored("image os@, image os-root@, vm t@shop, vm t-1@shop")
	})
}

func TestADiskThatASetAttachesAgainIsNoOrphan(t *testing.T) {
	run(t, func(s site) {
		s.apply(images("os")+disk("pg"), "shop")
		s.apply(images("os"), "shop")
		s.wantStored("image os@shop, image os-root@shop, disk pg@shop?")
		s.apply(images("os")+vm("db", "os", "  scsi2: {disk: pg}"), "shop prune")
		s.wantStored("image os@shop, image os-root@shop, disk pg@shop, vm db@shop")
	})
}
