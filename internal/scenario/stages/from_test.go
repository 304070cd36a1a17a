package stages

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

// staged makes the guest stage on os, and db on the Image prod, which takes from os.
func (s site) staged(from string) string {
	documents := osImage() + imageOf("prod", "from: "+from) + s.guest("stage") + s.document(s.word, "db", "prod")
	s.Apply(documents)
	s.Await(s.ref("db"), status.AwaitingPromotion)
	s.Await(s.ref("stage"), status.Converged)
	s.Do(api.VerbPromote, rig.On("image prod"))
	s.Await(s.ref("db"), status.Converged)
	return documents
}

func (s site) publishToStage(version int) {
	digest := s.publish(version)
	s.Until("the stage has it", func() bool { return s.Status(s.ref("stage")).Digest == digest })
	s.Settle()
}

func TestAFileIsPromotedWhenItsTimeIsUp(t *testing.T) {
	forBoth(t, func(s site) {
		s.staged("{image: os, after: 1h}")
		s.publishToStage(2)
		s.pass(30 * time.Minute)
		s.Restart()
		s.pass(28 * time.Minute)
		if s.wantRunning(1, "db"); s.Status("image prod").Detail.Promotion.EarnedSeconds < 55*60 {
			s.T.Errorf("it has earned %+v", s.Status("image prod").Detail.Promotion)
		}
		s.pass(4 * time.Minute)
		s.wantRunning(2, "db")
		s.want("where its file is", fmt.Sprint(s.Status("image prod").Detail.Candidates[0].Nodes), "pve1")
	})
}

func TestTimeCountsOnlyWhileTheStageRuns(t *testing.T) {
	run(t, vm, func(s site) {
		s.staged("{image: os, after: 1h}")
		s.publishToStage(2)
		s.pass(40 * time.Minute)
		s.AsRoot(http.MethodPost, s.path("stage", "status/stop"))
		s.pass(3 * time.Hour)
		s.want("the hold", s.Status("image prod").Detail.Promotion.Held, "no guest of image os runs")
		s.AsRoot(http.MethodPost, s.path("stage", "status/start"))
		s.pass(15 * time.Minute)
		s.wantRunning(1, "db")
		s.pass(8 * time.Minute)
		s.wantRunning(2, "db")
	})
}

func TestASupersededFileKeepsWhatItEarnedAndARolledBackOneIsHeld(t *testing.T) {
	run(t, vm, func(s site) {
		s.staged("{image: os, after: 1h}")
		s.publishToStage(2)
		s.pass(50 * time.Minute)
		s.publishToStage(3)
		s.pass(20 * time.Minute)
		s.Do(api.VerbRollback, rig.On("vm stage"))
		s.pass(5 * time.Minute)
		s.wantRunning(1, "db")
		s.pass(8 * time.Minute)
		s.wantRunning(2, "db")
		s.pass(5 * time.Hour)
		s.wantRunning(2, "db")
		_, err := s.TryDo(api.VerbPromote, rig.On("image prod"))
		s.want("a promotion by hand", fmt.Sprint(err), "is blocked in image os")
	})
}

func TestWithoutAfterOnlyACommandPromotesAndALostStoreChangesNothing(t *testing.T) {
	run(t, vm, func(s site) {
		documents, first := s.staged("os"), s.Status("vm db").Digest
		s.publishToStage(2)
		s.RestartEmpty()
		s.Apply(documents)
		s.pass(48 * time.Minute)
		s.wantRunning(1, "db")
		s.Do(api.VerbPromote, rig.On("image prod"))
		s.pass(time.Minute)
		s.wantRunning(2, "db")
		_, err := s.TryDo(api.VerbDelete, api.ActionRequest{Kind: api.KindFile, Name: "os-2.raw"})
		s.want("a delete of its file", fmt.Sprint(err), "is the file of image prod")
		s.Do(api.VerbPromote, api.ActionRequest{Kind: "image", Name: "prod", Digest: first.Short()})
		s.pass(time.Minute)
		s.wantRunning(1, "db")

		second := s.Status("vm stage").Digest
		s.Do(api.VerbDelete, api.ActionRequest{Kind: api.KindFile, Name: "os-2.raw"})
		_, err = s.TryDo(api.VerbPromote, api.ActionRequest{Kind: "image", Name: "prod", Digest: second.Short()})
		s.want("the promotion of a deleted file", fmt.Sprint(err), "no agent lists")
	})
}

func TestAnImageWithFromChoosesNoFileItself(t *testing.T) {
	run(t, vm, func(s site) {
		for _, from := range []string{"from: os", "from: {image: os}"} {
			for _, field := range []string{"pin: os-1.raw", "verify: required", "match: os-*"} {
				_, err := s.TryApply(osImage()+imageOf("prod", from, field), false)
				s.want(from+" with "+field, fmt.Sprint(err), "chooses no file itself")
			}
		}
	})
}

func TestACanaryThatIsRolledBackHaltsTheOthers(t *testing.T) {
	run(t, vm, func(s site) {
		s.Converge(osImage("rollout: {soak: 2m}") + s.guest("a") + s.guest("z", "canary: true"))
		digest := s.publish(2)
		s.Until("the canary soaks", func() bool { return s.Status("vm z").Digest == digest && s.Status("vm z").Phase == status.Ready })
		s.Do(api.VerbRollback, rig.On("vm z"))
		s.want("the advice", s.Await("vm a", status.RolloutHalted).Next, "pvectl retry vm z")
		s.Do(api.VerbRetry, rig.On("vm z"))
		s.Until("the other has it", func() bool { return s.Status("vm a").Digest == digest })
	})
}

func TestCanariesGoFirstAndTheRestInTheOrderOfThePlan(t *testing.T) {
	forBoth(t, func(s site) {
		documents := osImage() + s.guest("n-10", "vmid: 204") + s.guest("n-9", "vmid: 203") + s.guest("a", "vmid: 202") + s.guest("z", "vmid: 201", "canary: true")
		s.want("the plan", strings.Join(s.Plan(documents)["image os"].Notes, ""), strings.ReplaceAll("K z (canary), K a, K n-9, K n-10", "K", s.word))
		s.Converge(documents)
		s.publish(2)
		s.pass(5 * time.Minute)
		s.want("the stops", fmt.Sprint(s.stops()), "[201 202 203 204]")
		s.publish(3, s.broken)
		s.Await("image os", status.RolledBack)
		s.pass(5 * time.Minute)
		if slices.ContainsFunc(s.stops()[4:], func(vmid string) bool { return vmid != "201" }) {
			s.T.Errorf("a bad file went past the canary: %v", s.stops())
		}
	})
}
