package pvesim_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/testkit/shared"
)

// exceptions lists the steps that the simulator answers otherwise, as
// TRANSCRIPT/INDEX. The product reads nothing of what differs.
var exceptions = map[string]string{
	"protocol-errors/48": "the extjs format is not served",
	"storage-upload/18":  "the recorded error ends with a place in Proxmox's source",

	"linked-clone-dir/24": backupSize, "linked-clone-lvmthin/24": backupSize, "linked-clone-zfs/24": backupSize,
	"volume-names-dir/39": backupSize, "volume-names-lvmthin/37": backupSize, "volume-names-zfs/37": backupSize,
}

const backupSize = "the listed backup has the size that the recording's stand-in for vma gave it"

// awaitsBefore names the steps before which the recorder waited for its
// running tasks, which the recordings do not note.
var awaitsBefore = []string{"vm-import-in-progress/24"}

// TestConformance replays each recording under a fake clock, so Proxmox's waits
// keep their real lengths and take no time.
func TestConformance(t *testing.T) {
	t.Run("node", func(t *testing.T) { replayAll(t, "transcripts", pvesim.Options{}) })
	t.Run("cluster", func(t *testing.T) {
		replayAll(t, "transcripts-cluster", pvesim.Options{Nodes: 2, Storages: pvesim.BlockStorages()})
	})
}

func replayAll(t *testing.T, folder string, options pvesim.Options) {
	paths, err := filepath.Glob(filepath.Join(shared.Path(t, "proxmox", folder), "*.json"))
	check(t, err)
	if len(paths) == 0 {
		t.Fatal("no transcripts")
	}
	var total tally
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		t.Run(name, func(t *testing.T) {
			recorded := readTranscript(t, path)
			synctest.Test(t, func(t *testing.T) { newReplay(t, name, recorded, options, &total).run() })
		})
	}
	t.Logf("%d of %d steps match; %d more differ only where Proxmox itself varies", total.matched, total.steps, total.varied)
	if total.files == len(paths) && total.matched*100 < total.steps*98 {
		t.Error("fewer than 98% of the steps match")
	}
}

type tally struct{ files, steps, matched, varied int }

type replay struct {
	*testing.T
	name     string
	recorded transcript
	cluster  *pvesim.Cluster
	tally    *tally
	// ours maps recorded UPIDs, digests and checksums to those of this run.
	ours map[string]string
	// running holds the UPIDs of the tasks that were not awaited, by step.
	running map[int]string
	// differences holds what is wrong with each step.
	differences []string
	// sent holds the parameters of the requests so far.
	sent string
}

func newReplay(t *testing.T, name string, recorded transcript, options pvesim.Options, total *tally) *replay {
	options.Dir, options.Speed, options.Web, options.QuickRestartLock = t.TempDir(), 1, web(recorded.Setup), name == "vm-quick-restart-lock"
	c, err := pvesim.New(options)
	check(t, err)
	t.Cleanup(c.Close)
	c.OmitBlockStats(true) // The recordings were made with Debian's QEMU.
	r := &replay{t, name, recorded, c, total, map[string]string{"<redacted>": pvesim.RootPassword}, map[int]string{}, make([]string, len(recorded.Steps)), ""}
	for place, file := range recorded.Setup {
		switch {
		case strings.HasPrefix(place, "http"):
			r.ours[file.SHA256] = fmt.Sprintf("%x", sha256.Sum256(file.padded()))
		case strings.Contains(place, ":"):
			file.writeTo(t, c, place)
		}
	}
	return r
}

func (r *replay) label(i int) string { return r.name + "/" + strconv.Itoa(i) }

func (r *replay) run() {
	for i, s := range r.recorded.Steps {
		if slices.Contains(awaitsBefore, r.label(i)) {
			r.awaitRunning()
		}
		time.Sleep(time.Duration(s.WaitBefore * float64(time.Second)))
		synctest.Wait()
		r.play(i, s)
		if strings.HasSuffix(s.Request.Path, "/schedule_now") {
			time.Sleep(time.Minute) // The recorder ran the job before it went on.
		}
	}
	r.awaitRunning()
	r.tally.files++
	for i, s := range r.recorded.Steps {
		r.tally.steps++
		reason, excepted := exceptions[r.label(i)]
		switch difference := r.differences[i]; {
		case difference == "" && excepted:
			r.Errorf("step %d matches; remove its exception (%s)", i, reason)
		case difference == "":
			r.tally.matched++
		case s.Varies != "":
			r.tally.varied++
			r.Logf("step %d varies: %s", i, s.Varies)
		case !excepted:
			r.Errorf("step %d: %s %s %v (-recorded +simulated)\n%s", i, s.Request.Method, s.Request.Path, s.Request.Params, difference)
		}
	}
}

func (r *replay) translate(text string) string {
	for recorded, ours := range r.ours {
		text = strings.ReplaceAll(text, recorded, ours)
	}
	return text
}

func (r *replay) play(i int, s step) {
	if sum, ok := s.Request.Params["checksum"].(string); ok && s.Request.File != nil && strings.Trim(sum, "0") != "" {
		r.ours[sum] = fmt.Sprintf("%x", sha256.Sum256(s.Request.File.padded()))
	}
	r.sent += fmt.Sprint(s.Request.Params)
	response, err := r.cluster.RoundTrip(s.httpRequest(r.T, r.cluster, r.translate))
	check(r, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(r, err)
	var body any
	if decode(text, &body) != nil {
		body = string(text)
	}
	if s.Varies != "" && response.StatusCode != s.Response.Status {
		r.Errorf("step %d may vary, but not from status %d to %s", i, s.Response.Status, response.Status)
	}
	r.learn(s.Response.Body, body)
	if s.Response.Trimmed {
		body = trim(body, s.Response.Body)
	}
	r.differences[i] = cmp.Diff(r.mask("", fmt.Sprint(s.Response.Status, " ", s.Response.Reason)), r.mask("", response.Status)) +
		cmp.Diff(r.mask("", s.Response.Body), r.mask("", body))
	if upid, ok := field(body, "data").(string); ok && s.Task != nil {
		if r.running[i] = upid; !s.Task.NotAwaited {
			r.await(i)
		}
	}
}

func (r *replay) await(i int) {
	want := r.translate(r.recorded.Steps[i].Task.Exit)
	r.differences[i] += cmp.Diff(r.mask("", want), r.mask("", r.cluster.AwaitTask(r.running[i]).Exit))
	delete(r.running, i)
}

func (r *replay) awaitRunning() {
	for _, i := range slices.Sorted(maps.Keys(r.running)) {
		r.await(i)
	}
}

var backupName = regexp.MustCompile(`(vzdump-\w+-\d+-)[\d_]{10}-[\d_]{8}`)

// learn pairs the UPID, digest or backup in a recorded reply with ours, for later requests that send it.
func (r *replay) learn(recorded, ours any) {
	if from := backupName.FindString(fmt.Sprint(recorded)); from != "" {
		r.ours[from] = backupName.FindString(fmt.Sprint(ours))
	}
	recorded, ours = field(recorded, "data"), field(ours, "data")
	if upid, ok := recorded.(string); !ok || !strings.HasPrefix(upid, "UPID:") {
		recorded, ours = field(recorded, "digest"), field(ours, "digest")
	}
	if from, ok := recorded.(string); ok {
		r.ours[from] = fmt.Sprint(ours)
	}
}

func field(value any, name string) any {
	object, _ := value.(map[string]any)
	return object[name]
}

// trim cuts our reply to the fields that a shortened recording kept.
func trim(ours, recorded any) any {
	object, isObject := ours.(map[string]any)
	kept, wasObject := recorded.(map[string]any)
	if !isObject || !wasObject {
		return ours
	}
	trimmed := map[string]any{}
	for name := range kept {
		if value, ok := object[name]; ok {
			trimmed[name] = trim(value, kept[name])
		}
	}
	return trimmed
}

// varies reports whether a field holds a time, usage, a process id, a secret or
// a fact of the recording machine. Only the presence of those is compared.
func varies(name string, object map[string]any) bool {
	isHost := object["type"] == "node" || object["type"] == "storage" || object["avail"] != nil
	switch name {
	case "ctime", "starttime", "endtime", "snaptime", "uptime", "pid", "pstart", "used", "avail", "used_fraction",
		"last_sync", "last_try", "next_sync", "duration", "repoid", "ssl_fingerprint", "ticket", "CSRFPreventionToken":
		return true
	case "cpu", "mem", "memhost", "disk", "swap", "netin", "netout", "diskread", "diskwrite":
		return object["status"] != nil // in a config they are settings
	case "total", "maxcpu", "maxmem":
		return isHost
	case "maxdisk": // of a running container, it is what its file system reports
		return isHost || object["type"] == "lxc" && object["status"] == "running"
	}
	return strings.HasPrefix(name, "pressure")
}

var varyingText = []struct {
	pattern *regexp.Regexp
	mask    string
}{
	{regexp.MustCompile(`(UPID:\w+):\w+:\w+:\w+:`), "$1:"},
	{backupName, "$1"},
	{regexp.MustCompile(`(__replicate_[\d-]+_)\d+|(root@)[\d.]+ `), "$1$2"},
	{regexp.MustCompile(`^[0-9a-f]{40}$`), "DIGEST"},
	{regexp.MustCompile(`(ctime=|tmp_dwnl\.|pveupload-)[0-9a-f]+`), "$1"},
}

var macOrUUID = regexp.MustCompile(`(?i)BC:24:11(:[0-9A-F]{2}){3}|fe80::be24:11ff:fe[0-9a-f:]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// maskGenerated keeps a MAC or UUID that a request gave.
func (r *replay) maskGenerated(value string) string {
	if strings.Contains(r.sent, value) {
		return value
	}
	return "GENERATED"
}

// mask removes what differs between two runs on Proxmox. Types stay, so 1 is not "1".
func (r *replay) mask(name string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		masked := map[string]any{}
		for name, item := range value {
			masked[name] = r.mask(name, item)
			if varies(name, value) {
				masked[name] = "varies"
			}
		}
		return masked
	case []any:
		rows := make([]string, len(value))
		for i, item := range value {
			row, _ := json.Marshal(r.mask("", item)) // it came from JSON
			rows[i] = string(row)
		}
		slices.Sort(rows)
		return rows
	case string:
		if name == "content" {
			return slices.Sorted(strings.SplitSeq(value, ","))
		}
		for _, varying := range varyingText {
			value = varying.pattern.ReplaceAllString(value, varying.mask)
		}
		return macOrUUID.ReplaceAllStringFunc(value, r.maskGenerated)
	}
	return value
}
