package guests_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

const (
	clientPause = 100 * time.Millisecond
	dialLimit   = time.Second
	// clockTick is the unit of /proc/PID/stat on every Linux.
	clockTick = 10 * time.Millisecond
)

// An outage lasts from the request to shut a VM down until its database answers again.
type outage struct {
	began time.Time
	// shutdown is the part until the old QEMU has ended.
	shutdown, wall time.Duration
	// cpu is what the old and the new QEMU used meanwhile.
	cpu time.Duration
}

func (o outage) String() string {
	return fmt.Sprintf("%.1f s (%.1f s to shut down), %.1f s of CPU", o.wall.Seconds(), o.shutdown.Seconds(), o.cpu.Seconds())
}

// timeOutage follows a running VM, as its database's client, from the time that asked gives.
func (b *box) timeOutage(vm string, asked <-chan time.Time) (o outage) {
	b.t.Helper()
	old, log := b.qemuPID(vm), b.SerialLog(vm)
	select {
	case o.began = <-asked:
	case <-time.After(patience):
		b.t.Fatalf("gave up waiting until %s is asked to shut down", vm)
	}
	logged := len(b.read(log))
	before, err := cpuTime(old)
	b.check(err)
	b.poll(vm+" has shut down", clockTick, func() bool {
		used, err := cpuTime(old)
		if err == nil {
			o.cpu = used - before
		}
		return err != nil
	})
	o.shutdown = time.Since(o.began)

	// cloud-init prints the addresses before it mounts the database's volume. Until then, QEMU would pile up the connections.
	b.poll(vm+" has its address", clientPause, func() bool { return strings.Contains(b.read(log)[logged:], "ci-info") })
	next := b.qemuPID(vm)
	b.poll("the database of "+vm+" answers", clientPause, func() bool { return b.databaseAnswers(vm) })
	o.wall = time.Since(o.began)
	used, err := cpuTime(next)
	b.check(err)
	o.cpu += used
	return o
}

// databaseAnswers judges as pg_isready does: any reply to a login counts, unless it says that none is taken now.
func (b *box) databaseAnswers(vm string) bool {
	const (
		login            = "\x00\x00\x00\x17\x00\x03\x00\x00user\x00postgres\x00\x00"
		cannotConnectNow = "C57P03"
	)
	ctx, cancel := context.WithTimeout(b.t.Context(), dialLimit)
	defer cancel()
	conn, err := b.Cluster.Dial(ctx, vm, 5432)
	if err != nil {
		return false
	}
	defer conn.Close()
	b.check(conn.SetDeadline(time.Now().Add(patience)))
	if _, err := io.WriteString(conn, login); err != nil {
		return false
	}
	// An error's code follows its severity, well within these bytes.
	reply := make([]byte, 64)
	n, _ := io.ReadAtLeast(conn, reply, 1)
	return n > 0 && (reply[0] == 'R' || reply[0] == 'E' && !strings.Contains(string(reply), cannotConnectNow))
}

func (b *box) statusPath(vm, verb string) string {
	g := b.VM(vm)
	return fmt.Sprintf("/nodes/%s/qemu/%d/status/%s", g.Node, g.VMID, verb)
}

func (b *box) qemuPID(vm string) int {
	b.t.Helper()
	answer, err := b.Cluster.Do(http.MethodGet, b.statusPath(vm, "current"))
	b.check(err)
	var status struct{ PID int }
	b.check(json.Unmarshal(answer, &status))
	return status.PID
}

// cpuTime includes the threads that have ended. It fails once the process has.
func cpuTime(pid int) (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	_, afterName, _ := strings.Cut(string(stat), ") ")
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(strings.Fields(afterName)[11:13], " "), &user, &system)
	return (user + system) * clockTick, err
}
