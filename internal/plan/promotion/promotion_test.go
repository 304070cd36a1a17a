package promotion

import (
	"cmp"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/plan/stored"
)

func choiceOf(files ...string) (choice supply.Choice) {
	for _, file := range files {
		choice.Candidates = append(choice.Candidates, supply.Candidate{File: file, Digest: image.Digest(file), Usable: true})
	}
	choice.Candidate = choice.Candidates[0]
	return choice
}

func TestOnlyAFileThatHasPassedIsChosen(t *testing.T) {
	then := time.Unix(100, 0)
	record := stored.Image{}.Judged(stored.Verdict{Digest: "1", Passed: true, At: then}).Judged(stored.Verdict{Digest: "2", Seen: "no boot", At: then})
	for _, c := range []struct {
		files        []string
		retried      time.Time
		chosen, next string
		reason       status.Reason
	}{
		{files: []string{"1", "0"}, chosen: "1"},
		{files: []string{"2", "1"}, chosen: "1", reason: status.TestFailed},
		{files: []string{"2", "1"}, retried: then.Add(1), chosen: "1", next: "2", reason: status.Testing},
		{files: []string{"3", "2", "1"}, chosen: "1", next: "3", reason: status.Testing},
		{files: []string{"2", "0"}, next: "0", reason: status.Testing},
		{files: []string{"2"}, reason: status.TestFailed},
	} {
		choice, next := Tested("os", choiceOf(c.files...), record, c.retried)
		if reason := cmp.Or(choice.Wait, &status.Condition{}).Reason; choice.File != c.chosen || next.File != c.next || reason != c.reason {
			t.Errorf("%+v: it chooses %q and tests %q, with %s", c, choice.File, next.File, reason)
		}
	}
}

func TestTimeCountsOnlyWhileEveryRunningGuestServes(t *testing.T) {
	serving := func(digest image.Digest) api.Status { return api.Status{Power: "running", Digest: digest} }
	record := stored.Image{}.Promoted(stored.Promotion{Digest: "1"})
	for _, c := range []struct {
		guests     []api.Status
		file, held string
	}{
		{nil, "3", "no guest of image os runs"},
		{[]api.Status{serving("3"), {Power: "stopped", Digest: "1"}}, "3", ""},
		{[]api.Status{serving("3"), serving("2")}, "3", "1 of the 2 running guests of image os serve it"},
		{[]api.Status{serving("3"), {Power: "stopped", Down: true}}, "3", "1 of the 2 running guests of image os serve it"},
		{[]api.Status{serving("2")}, "2", ""},
		{[]api.Status{serving("0")}, "3", "0 of the 1 running guests of image os serve it"},
		{[]api.Status{serving("3"), {Power: "stopped", Blocked: []image.Digest{"3"}}}, "3", "it was rolled back, and is blocked in image os"},
	} {
		stage := Stage{Name: "os", Choice: choiceOf("3", "2", "1", "0"), Serving: map[image.Digest]int{}, Blocked: map[image.Digest]bool{}}
		for _, guest := range c.guests {
			stage.Add(&guest)
		}
		if file, held := stage.Next(record); file.File != c.file || held != c.held {
			t.Errorf("want %s held by %q, got %s and %q", c.file, c.held, file.File, held)
		}
	}
}
