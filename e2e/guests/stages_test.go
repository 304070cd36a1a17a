package guests_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/e2e/guests"
	"pve-operator/internal/pvesim"
)

// checksTable fails without the rows' table, which pg_isready does not notice.
const checksTable = "[runuser, -u, postgres, --, psql, -v, VERBOSITY=terse, -c, table t limit 1]"

// This test and the next run side by side, since they spend much of their time waiting for a check to give up.
func TestBadImagesFailTheirTest(t *testing.T) {
	t.Parallel()
	db, _ := database(t)
	documents := db.edit(db.impatient(), "verify: required", "verify: required\ntest: {profile: db}")
	db.apply(db.edit(documents, "kind: VM\nname: db-1", "kind: Profile\nname: db") + "---\n{kind: VM, name: db-1, profile: db}\n")
	started := db.starts()

	db.failsItsTest(guests.Panic, "v4", "Kernel panic", "agent")
	db.failsItsTest(guests.NoDatabase, "v5", "boot stage final", `"pg_isready"`, "exit status 2")
	db.equal("rows", db.sees("postgres v1", pgdata, readRows), allRows)
	db.equal("starts of db-1", db.starts(), started)

	// The same Profile and timeout let a sound image through.
	good := db.publish(guests.Postgres, "v2", "postgres-17-v2.qcow2")
	db.await("the Image has the sound file", func() bool { return strings.HasSuffix(string(db.Get("Image", "postgres").Status.Digest), good) })
}

func TestDroppedTableIsRewound(t *testing.T) {
	t.Parallel()
	db, _ := database(t)
	db.apply(db.edit(db.impatient(), "[pg_isready, --quiet]", checksTable) + "snapshot: rewind\n")
	db.pvectl("wait")

	db.publish(guests.DropsTable, "v6", "postgres-17-v6.qcow2")
	db.contains("the VM's status", db.awaitReason("VM", db.vm, status.RolledBack).Message, `relation \"t\" does not exist`, "its data was rewound")
	db.equal("rows after the rewind", db.sees("postgres v1", pgdata, readRows), allRows)
	db.logDowntime(db.vm, "dropped table and back")
}

// impatient returns the database's documents without their window, which would hold a bad image back by itself.
// The check gets half as long again as the first boot took.
func (w *witness) impatient() string {
	w.t.Helper()
	uptime, err := strconv.Atoi(w.ssh(w.vm, "cut -d. -f1 /proc/uptime"))
	w.check(err)
	timeout := fmt.Sprintf("timeout: %ds", 30+uptime*3/2)
	w.t.Logf("up for %d s, so the check has %s", uptime, timeout)
	return w.edit(w.edit(w.documents, slowCheck, timeout), window, "")
}

// starts returns the serial log's line for each start of the VM.
func (w *witness) starts() string {
	w.t.Helper()
	lines := regexp.MustCompile(`pve-sim: VM \d+ starts .*`).FindAllString(w.read(w.SerialLog(w.vm)), -1)
	if len(lines) == 0 {
		w.t.Fatalf("the serial log of %s shows no start", w.vm)
	}
	return strings.Join(lines, "\n")
}

// failsItsTest publishes an image, and checks its test guest's console, the verdict, and that the guest is deleted.
func (b *box) failsItsTest(kind guests.Kind, version, console string, seen ...string) {
	b.t.Helper()
	file := "postgres-17-" + version + ".qcow2"
	name := "test-postgres-" + b.publish(kind, version, file)[:8]
	began := time.Now()
	exists := func() bool {
		return slices.ContainsFunc(b.Cluster.Guests(), func(g pvesim.Guest) bool { return g.Name == name })
	}
	b.await(name+" is made", exists)
	log := b.SerialLog(name)
	b.await(name+" shows "+console, func() bool {
		text, _ := os.ReadFile(log) // There is none before the start.
		return strings.Contains(string(text), console)
	})
	b.contains("the Image's status", b.awaitReason("Image", "postgres", status.TestFailed).Message, append(seen, file+" failed its test: ")...)
	b.await(name+" is deleted", func() bool { return !exists() })
	b.t.Logf("%s: %.0f s until its test guest was gone", kind, time.Since(began).Seconds())
}

func (b *box) awaitReason(kind, name string, reason status.Reason) (s api.Status) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s is %s", name, reason), func() bool {
		s = b.Get(kind, name).Status
		return s.Reason == reason
	})
	b.t.Logf("%s: %s", name, s.Message)
	return s
}

func (b *box) contains(what, got string, parts ...string) {
	b.t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			b.t.Errorf("%s is %q, which lacks %q", what, got, part)
		}
	}
}
