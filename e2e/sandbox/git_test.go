package sandbox_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
)

// repository is a git repository whose folder proxmox is kept by examples/ci/sync.
type repository struct {
	*sandboxtest.Box
	t   *testing.T
	dir string
}

func (r repository) run(credentials, program string, args ...string) (stdout, stderr string, err error) {
	var errs strings.Builder
	cmd := exec.CommandContext(r.t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = r.dir, &errs
	cmd.Env = []string{"PATH=" + sandboxtest.Programs(r.t) + ":" + os.Getenv("PATH"), "PVECTL_CREDENTIALS=" + r.Path(credentials), "HOME=" + r.dir}
	out, err := cmd.Output()
	return string(out), errs.String(), err
}

func (r repository) git(args ...string) {
	r.t.Helper()
	if _, stderr, err := r.run("", "git", append([]string{"-c", "user.name=Test", "-c", "user.email=test@example.org"}, args...)...); err != nil {
		r.t.Fatalf("git %s: %v\n%s", args, err, stderr)
	}
}

// propose makes a branch off main with some files changed, or with "" removed, and returns its plan.
func (r repository) propose(branch string, files map[string]string) (plan string) {
	r.t.Helper()
	r.git("checkout", "-b", branch, "main")
	for name, text := range files {
		path := filepath.Join(r.dir, "proxmox", name)
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
		if text == "" {
			err = os.Remove(path)
		}
		if err != nil {
			r.t.Fatal(err)
		}
	}
	r.git("add", "--all")
	r.git("commit", "--message", branch)
	return r.plan()
}

func (r repository) plan() string {
	r.t.Helper()
	plan, stderr, err := r.run("plan.credentials", r.script(), "plan", "shop", "proxmox")
	if err != nil {
		r.t.Fatalf("the plan fails: %v\n%s", err, stderr)
	}
	return plan
}

// merge returns what the apply says if that fails.
func (r repository) merge(branch, plan string) string {
	r.git("checkout", "main")
	r.git("merge", "--no-edit", branch)
	// A comment comes back from the web with CRLF.
	if err := os.WriteFile(r.Path("plan.md"), []byte(strings.ReplaceAll(plan, "\n", "\r\n")), 0o600); err != nil {
		r.t.Fatal(err)
	}
	if _, stderr, err := r.run("apply.credentials", r.script(), "apply", "shop", "proxmox", r.Path("plan.md")); err != nil {
		return stderr
	}
	return ""
}

func (r repository) script() string {
	path, _ := filepath.Abs("../../examples/ci/sync")
	return path
}

func (r repository) want(text string, parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) || (part == "" && text != "") {
			r.t.Fatalf("want %q in:\n%s", part, text)
		}
	}
}

func shopVM(name, more string) string {
	return "kind: VM\nname: " + name + "\nnode: pve1\nonNewImage: replace\nconfig:\n  agent: true\n" +
		"  scsi0: {image: os, storage: data, size: 1G}\n  scsi1: {name: data, storage: data, size: 1G}\n" + more
}

func TestThePipelineAppliesOnlyWhatWasReviewed(t *testing.T) {
	t.Parallel()
	r := repository{sandboxtest.Start(t, sandbox.Config{}), t, t.TempDir()}
	r.Pvectl("credentials", "create", "shop-plan", "--role", "read", "-f", r.Path("plan.credentials"))
	r.Pvectl("credentials", "create", "shop-apply", "--role", "apply", "--set", "shop", "-f", r.Path("apply.credentials"))
	r.AddImage("pve1", "local", "import/os-1.raw", sandboxtest.Disk("system 1"))
	sandboxtest.Eventually(t, "the image is listed", func() bool { return strings.Contains(r.Pvectl("get", "file", "-o", "json"), "sha256:") })
	r.git("init", "--initial-branch", "main")
	r.git("commit", "--allow-empty", "--message", "begin")

	plan := r.propose("first", map[string]string{"os.yaml": "{kind: Image, name: os, match: os-*.raw}",
		"vms/web.yaml": shopVM("web", ""), "vms/db.yaml": shopVM("db", "  description: \"```\\n@everyone\"\n")})
	r.want(plan, "3 to create", "+ create vm db")
	if strings.Count(plan, "\n```") != 2 {
		t.Errorf("a document's text leaves the code block:\n%s", plan)
	}
	r.want(r.merge("first", plan), "")
	if err := os.WriteFile(r.VolumeFile("db", "scsi1"), []byte("the orders"), 0o600); err != nil {
		t.Fatal(err)
	}

	removal, tags := r.propose("removal", map[string]string{"vms/db.yaml": ""}), r.propose("tags", map[string]string{"vms/web.yaml": shopVM("web", "  tags: shop\n")})
	r.want(removal, "- delete vm db", "scsi1 becomes disk db-data")
	r.want(r.merge("tags", tags), "")
	r.want(r.merge("removal", removal), "plan again")
	r.want(r.merge("removal", "a comment without a plan"), "--expect is empty")
	r.want(r.Try("{kind: Image, name: os, match: os-*.raw}", "apply", "-f", "-", "--set", "shop", "--prune").String(), "no terminal to ask on")
	r.want(r.Pvectl("get", "vm", "db"), "Ready")

	r.want(r.merge("removal", r.plan()), "")
	r.want(r.plan(), "No changes.")
	path, err := r.Cluster.VolumePath("pve1", r.Get("disk", "db-data").Status.Volume)
	if err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(path)
	r.want(string(data), "the orders")
}

func TestAPlainPublishKeepsToItsCredentialsSet(t *testing.T) {
	t.Parallel()
	box := sandboxtest.Start(t, sandbox.Config{})
	box.Apply("{kind: Profile, name: theirs, config: {cores: 1}}", "--set", "bank")
	box.Pvectl("credentials", "create", "ci", "--role", "apply", "--set", "shop", "-f", box.Path("ci.credentials"))
	conn, err := bus.Dial(bus.Settings{Credentials: box.Path("ci.credentials")}, "test")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	verdicts, err := conn.SubscribeSync("pve.audit.*")
	if err != nil {
		t.Fatal(err)
	}
	const claim = `{"acc": "root@admin"}`
	for _, c := range []struct {
		name, set string
		code      int
	}{{"theirs", "bank", api.CodeForbidden}, {"theirs", "shop", api.CodeForbidden}, {"ours", "shop", 0}} {
		body := fmt.Sprintf(`{"sources": [{"text": "{kind: Profile, name: %s}"}], "adopt": true}`, c.name)
		for _, subject := range []string{bus.LimitedDesired + "root@admin", api.DesiredSubject} {
			header := nats.Header{api.SetHeader: {c.set}, "Nats-Request-Info": {claim}, "Nats-Msg-Id": {subject + c.name + c.set}}
			if err := conn.PublishMsg(&nats.Msg{Subject: subject, Header: header, Data: []byte(body)}); err != nil {
				t.Fatal(err)
			}
		}
		var verdict api.Audit
		for verdict.Sequence == 0 {
			message, err := verdicts.NextMsg(time.Minute)
			if err != nil || json.Unmarshal(message.Data, &verdict) != nil {
				t.Fatal(err)
			}
		}
		if verdict.Code != c.code || verdict.By != "ci" || verdict.ID != api.DesiredSubject+c.name+c.set {
			t.Errorf("%+v gets %+v", c, verdict)
		}
	}
	if theirs, ours := box.Get("profile", "theirs").Status, box.Get("profile", "ours").Status; theirs.Set != "bank" || theirs.Generation != 1 || ours.Set != "shop" {
		t.Errorf("theirs is %+v, and ours %+v", theirs, ours)
	}
	if log, _ := os.ReadFile(box.Path("log", "orchestrator.log")); strings.Count(string(log), "rejected a published message") != 2 {
		t.Errorf("the log is:\n%s", log)
	}
}
