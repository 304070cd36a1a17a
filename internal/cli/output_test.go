package cli

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

func TestPlan(t *testing.T) {
	s := newStage(t)
	line := "plan -f " + folder(t, "web.yaml", vmDocument("web"))
	ref := func(name string) spec.Ref { return spec.Ref{Kind: spec.KindVM, Name: name} }
	unchanged := api.Planned{Ref: ref("mail"), Action: api.PlanNone}

	s.reply(api.VerbPlan, api.PlanReply{Resources: []api.Planned{unchanged}})
	s.run(line).expectStdout(t, 0, "No changes.\n")

	s.reply(api.VerbPlan, api.PlanReply{Resources: []api.Planned{
		unchanged,
		{Ref: ref("web-2"), Action: api.PlanCreate, Node: "pve2", Changes: []status.Change{{Field: "cores", To: "2", Effect: status.Live}},
			Wait: &api.Wait{Reason: status.ImageMissing, Message: "no file matches image debian", Next: "pvectl push FILE"}},
		{Ref: ref("web-1"), Action: api.PlanUpdate, VMID: 104, Node: "pve1", Changes: []status.Change{
			{Field: "onboot", To: "1", Effect: status.Live},
			{Field: "scsi2", From: "data:vm-104-disk-2", Effect: status.Live, Note: "detached; its data is kept"},
			{Field: "memory", From: "2048", To: "4096", Effect: status.Restart},
			{Field: "scsi0", From: "debian-1.qcow2", To: "debian-2.qcow2", Effect: status.Rebuild},
		}},
	}})
	s.run(line).expectStdout(t, 2, `
+ create vm web-2 (on pve2)
    + cores  2
    waits: no file matches image debian (ImageMissing)
    next: pvectl push FILE

~ update vm web-1 (104 on pve1)
    live     + onboot  1
    live     - scsi2   data:vm-104-disk-2  (detached; its data is kept)
    restart  ~ memory  2048 -> 4096
    rebuild  ~ scsi0   debian-1.qcow2 -> debian-2.qcow2

Plan: 1 to create, 1 to update, 1 unchanged. Downtime: 1 to rebuild. 1 would wait.
`)
	s.run(line+" -o json").expect(t, 2, `"effect": "rebuild"`)

	s.reply(api.VerbPlan, api.Errorf(api.CodeUnavailable, "Proxmox does not answer"))
	s.run(line).expect(t, 1, "pvectl: Proxmox does not answer")
}

func TestLongValuesShowWhereTheyDiffer(t *testing.T) {
	shared := strings.Repeat("k", 500)
	if got := difference(shared+" alice", shared+" bob"); !strings.Contains(got, "alice -> ") || !strings.HasSuffix(got, "bob") {
		t.Errorf("got %s", got)
	}
}

func TestGet(t *testing.T) {
	since := testNow.Add(-90 * time.Minute)
	s := newStage(t,
		resource(spec.KindVM, "db", status.Converged, api.Status{VMID: 104, Node: "pve1", Power: "running", Image: "debian", Digest: newDigest, Since: since}),
		resource(spec.KindVM, "web", status.Locked, api.Status{Message: "a backup is running"}),
		resource(spec.KindDisk, "pgdata", status.Converged, api.Status{SizeBytes: 3 << 29, Node: "pve1", Volume: "data:vm-900-disk-0", UsedBy: "vm db"}),
		debian(status.Converged, api.Status{File: "debian-2.qcow2", Digest: newDigest, Rollout: &api.Rollout{Guests: 2, UpToDate: 1}}),
	)
	s.run("get").expectStdout(t, 0, `
IMAGE   FILE            DIGEST        UP-TO-DATE  PHASE  SINCE  REASON
debian  debian-2.qcow2  bbbbbbbbbbbb  1/2         Ready  -      Converged

DISK    SIZE  NODE  VOLUME              USED-BY  PHASE  SINCE  REASON
pgdata  1.5G  pve1  data:vm-900-disk-0  vm db    Ready  -      Converged

VM   VMID  NODE  POWER    ADDRESS  IMAGE   DIGEST        PHASE    SINCE  REASON
db   104   pve1  running  -        debian  bbbbbbbbbbbb  Ready    1h30m  Converged
web  -     -     -        -        -       -             Waiting  -      Locked: a backup is running
`)
	s.run("get vm web -o yaml").expectStdout(t, 0, "kind: VM\nname: web\nstatus:\n  phase: Waiting\n  reason: Locked\n  message: a backup is running\n")
	s.run("get disk -o json").expect(t, 0, "[\n  {\n    \"kind\": \"Disk\"")
	for _, kind := range []string{"container", "file", "volume"} {
		s.run("get -o json "+kind).expectStdout(t, 0, "[]\n")
	}
}

func TestDescribeSaysWhatIsStuckAndWhatToDo(t *testing.T) {
	s := newStage(t, follower(status.StepFailed, api.Status{
		Message: "the import keeps failing", Next: "pvectl retry vm web", Since: testNow.Add(-5 * time.Minute), VMID: 104, Node: "pve1",
		Step: &api.StepStatus{
			Summary: "import debian-2.qcow2", Since: testNow.Add(-20 * time.Second), Error: "no space left", Failures: 6,
			Task: "UPID:pve1:0001", Log: []string{"transferred 1.0 GiB", "TASK ERROR: no space left"},
		},
		Changes: []status.Change{{Field: "scsi0", From: "debian-1.qcow2", To: "debian-2.qcow2", Effect: status.Rebuild}},
	}))
	s.reply(api.VerbEvents, api.EventsReply{Events: []api.Event{{Time: testNow, About: "vm web", Message: "create the staging VM"}}})
	s.run("describe vm web").expectStdout(t, 0, `
vm web: Failed (StepFailed)
  Status      the import keeps failing
  Since       2026-03-01 02:55:00 UTC (5m00s ago)
  Step        import debian-2.qcow2
  Step since  2026-03-01 02:59:40 UTC (20s ago)
  Error       no space left
  Failures    6
  Task        UPID:pve1:0001
  Task log    transferred 1.0 GiB
              TASK ERROR: no space left
  Next        pvectl retry vm web
  VMID        104
  Node        pve1
  Image       debian (follows new files)

Still to change
  rebuild  ~ scsi0  debian-1.qcow2 -> debian-2.qcow2

Latest events
  2026-03-01 03:00:00  create the staging VM
`)
}

func TestFollowGoesOnFromItsCursor(t *testing.T) {
	s := newStage(t)
	s.reply(api.VerbEvents, api.EventsReply{Events: []api.Event{{Message: "first"}}, Cursor: "7"})
	done := s.start(nil, "events --follow -o json")
	for !strings.Contains(s.received(api.VerbEvents), `"after":"7"`) {
		time.Sleep(time.Millisecond)
	}
	s.reply(api.VerbEvents, api.Errorf(api.CodeInvalid, "the cursor is damaged"))
	(<-done).expect(t, 1, `"message":"first","data":null}`+"\n", "the cursor is damaged")
}

func TestNoCommandLetsTextSteerTheTerminal(t *testing.T) {
	const evil = "x\x1b[2J\u009b31m\r\a\u202e\x7f"
	change := []status.Change{{Field: evil, From: evil, To: evil, Note: evil, Effect: evil}}
	r := resource(spec.KindVM, "web", status.Unhealthy, api.Status{
		Message: evil, Next: evil, Node: evil, File: evil, Notes: []string{evil}, Changes: change,
		Step:   &api.StepStatus{Summary: evil, Error: evil, Log: []string{evil}},
		Detail: &api.ImageDetail{Candidates: []api.Candidate{{File: evil, Note: evil}}},
	})
	s := newStage(t)
	s.reply(api.VerbGet, api.GetReply{Resources: []api.Resource{r}, Files: []api.FileStatus{{Volume: evil}}, Volumes: []api.DetachedVolume{{Why: evil}}})
	s.reply(api.VerbEvents, api.EventsReply{Events: []api.Event{{About: evil, Message: evil}}})
	s.reply(api.VerbPlan, api.PlanReply{Resources: []api.Planned{{Ref: r.Ref, Changes: change, Wait: &api.Wait{Message: evil}, Notes: []string{evil}}}})
	s.reply(api.VerbDump, api.DocumentsReply{YAML: evil, Notes: []string{evil}})
	s.reply(api.VerbRetry, api.ActionReply{Message: evil})
	s.reply(api.VerbAbort, api.Errorf(api.CodeRefused, "%s", evil))
	dir := folder(t, "web.yaml", vmDocument("web"))
	for _, line := range []string{
		"get", "get file", "get volume", "get -o json", "get -o yaml", "describe vm web", "wait", "events", "dump",
		"retry vm web", "abort vm web", "plan -f " + dir, "validate -f x\x1b[2J",
	} {
		got := s.run(line)
		output := strings.ReplaceAll(got.stdout+got.stderr, "\n", "")
		if !strings.Contains(output, "[2J") || strings.ContainsFunc(output, func(r rune) bool { return unicode.IsControl(r) || r == '\u202e' }) {
			t.Errorf("%q printed %q", line, output)
		}
	}
}

func TestJSONAndYAMLKeepEveryText(t *testing.T) {
	texts := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"null", "on", "true", "1e3", "010", "a: b", "a #b", "a ", "\u202e\u0085", ""}))
	rapid.Check(t, func(t *rapid.T) {
		want := map[string]string{texts.Draw(t, "key"): texts.Draw(t, "value")}
		for output, decode := range map[format]func([]byte, any) error{formatJSON: json.Unmarshal, formatYAML: yaml.Unmarshal} {
			var text strings.Builder
			var got map[string]string
			if err := New(nil, &text, &text).print(output, want, nil); err != nil {
				t.Fatal(err)
			}
			if err := decode([]byte(text.String()), &got); err != nil || !cmp.Equal(want, got) {
				t.Fatalf("%s: %q reads as %q: %v", output, text.String(), got, err)
			}
		}
	})
}

func TestDumpFailsWhenItCannotBeWritten(t *testing.T) {
	s := newStage(t)
	s.reply(api.VerbDump, api.DocumentsReply{YAML: vmDocument("web")})
	readOnly, err := os.Open(folder(t, "backup.yaml", "") + "/backup.yaml")
	if err != nil {
		t.Fatal(err)
	}
	defer readOnly.Close()
	(<-s.start(func(a *App) { a.Out = display.NewPrinter(readOnly) }, "dump")).expect(t, 1, "write the output")
}
