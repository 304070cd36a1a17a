package guests_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"pve-operator/e2e/guests"
	"pve-operator/internal/testkit/shared"
)

const (
	debian1 = "debian-13-genericcloud-amd64-20260101.qcow2"
	debian2 = "debian-13-genericcloud-amd64-20260201.qcow2"
	debian3 = "debian-13-genericcloud-amd64-20260301.qcow2"

	psql      = "runuser -u postgres -- psql -qAt -c "
	writeRows = psql + "'create table t as select n, md5(n::text) from generate_series(1, 1000) n'"
	readRows  = psql + "'select count(*), sum(n) from t where md5 = md5(n::text)'"
	allRows   = "1000|500500"

	pgdata = "/var/lib/postgresql"
	window = "rollout:\n  window: Sat 02:00-06:00 Europe/Berlin\n"
)

func (b *box) readme() string {
	b.t.Helper()
	return b.edit(b.edit(b.sample("README.md"), "local-lvm", "data"), "config:", "health: {"+slowCheck+"}\nconfig:")
}

// The README's VM has no guest agent, so only QEMU's counters tell how it fares.
func TestREADME(t *testing.T) {
	b := start(t, 1)
	web := &witness{box: b, vm: "web-1"}
	b.publish(guests.Stock, "v1", debian1)
	b.apply(b.readme())
	b.pvectl("wait")
	web.sees("stock v1", "/srv", "install -d -o admin /srv/site; echo kept >/srv/site/page")
	const read = "cat /srv/site/page; stat -c %U /srv/site"

	b.pvectl("wait", "--digest", b.publish(guests.Stock, "v2", debian2))
	b.equal("data", web.sees("stock v2", "/srv", read), "kept\nadmin")
	b.logDowntime("web-1", "v1 to v2")

	b.expectPanic("web-1")
	t.Log(b.pvectlFails("wait", "--digest", b.publish(guests.Panic, "v3", debian3)))
	b.equal("data", web.sees("stock v2", "/srv", read), "kept\nadmin")
	b.logDowntime("web-1", "panic and back")
}

// The snippet of this example installs nginx and the agent on each new boot disk.
func TestDebianExample(t *testing.T) {
	b := start(t, 1)
	web := &witness{box: b, vm: "web-1"}
	b.publish(guests.Stock, "v1", debian1)
	b.apply(b.sample("examples/debian.yaml"))
	b.pvectl("wait")
	web.sees("stock v1", "/var/www", "echo kept >/var/www/html/index.html")

	b.pvectl("wait", "--digest", b.publish(guests.Stock, "v2", debian2))
	web.sees("stock v2", "/var/www", "")
	b.logDowntime("web-1", "v1 to v2")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+b.Address("web-1", 80), nil)
	b.check(err)
	response, err := http.DefaultClient.Do(request)
	b.check(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	b.check(err)
	b.equal("page", string(page), "kept\n")
}

// rebuild has db-1 take the newest image now, whatever the rollout's window.
func (b *box) rebuild(kind guests.Kind, version string) []string {
	b.t.Helper()
	name := "postgres-17-" + version + ".qcow2"
	b.publish(kind, version, name)
	b.await("the Image resolves to "+name, func() bool { return strings.Contains(b.pvectl("get", "image", "postgres"), name) })
	return []string{"rebuild", "image", "postgres", "--yes", "--wait"}
}

// database starts examples/disk.yaml, and writes the rows.
func database(t *testing.T) (db *witness, ids string) {
	t.Helper()
	b := start(t, 1)
	db = &witness{box: b, vm: "db-1"}
	b.publish(guests.Postgres, "v1", "postgres-17-v1.qcow2")
	b.apply(b.edit(b.sample("examples/disk.yaml"), "--quiet]}", "--quiet], "+slowCheck+"}"))
	b.pvectl("wait")
	return db, db.sees("postgres v1", pgdata, writeRows+"; id -u postgres; id -g postgres")
}

func (w *witness) takesOtherIDs(oldIDs string) {
	w.t.Helper()
	w.pvectl(w.rebuild(guests.OtherIDs, "v3")...)
	out := strings.Fields(w.sees("other-ids v3", pgdata, "id -u postgres; id -g postgres; "+readRows+"; find "+pgdata+" ! -user postgres -o ! -group postgres"))
	if old := strings.Fields(oldIDs); out[0] == old[0] || out[1] == old[1] {
		w.t.Fatalf("postgres has the ids %v in one image and %v in the other; both should differ", old, out[:2])
	}
	w.equal("rows, and files of other owners", strings.Join(out[2:], " "), allRows)
	w.logDowntime(w.vm, "to other ids")
}

// .ci/run runs this one.
func TestOneRebuild(t *testing.T) {
	db, ids := database(t)
	db.takesOtherIDs(ids)
}

func TestDiskExample(t *testing.T) {
	db, ids := database(t)
	db.pvectl(db.rebuild(guests.Postgres, "v2")...)
	db.equal("rows", db.sees("postgres v2", pgdata, readRows), allRows)
	db.logDowntime(db.vm, "v1 to v2")

	db.takesOtherIDs(ids)

	db.expectPanic(db.vm)
	t.Log(db.pvectlFails(db.rebuild(guests.Panic, "v4")...))
	if !strings.Contains(db.read(db.SerialLog(db.vm)), "Kernel panic") {
		t.Error("the image did not panic")
	}
	db.equal("rows", db.sees("other-ids v3", pgdata, readRows), allRows)
	db.logDowntime(db.vm, "panic and back")
	db.equal("private keys on the Disk", db.ssh(db.vm, "grep -rl 'OPENSSH PRIVATE KEY' "+pgdata+" || true"), "")
}

func TestProfileExample(t *testing.T) {
	b := start(t, 2)
	calls := b.Path("hooks.log")
	for _, hook := range []string{"drain-node", "uncordon-node"} {
		b.check(os.WriteFile(b.Path("hooks", hook), fmt.Appendf(nil, "#!/bin/sh\necho %s \"$PVE_NAME\" >>'%s'\n", hook, calls), 0o755))
	}
	b.publish(guests.Worker, "v1", "worker-1.qcow2")
	documents := b.edit(b.sample("examples/profile.yaml"), "tcp: 10250", "tcp: 10250, "+slowCheck)
	b.apply(b.edit(documents, "soak: 5m", "soak: 10s"))
	b.pvectl("wait")
	b.check(os.WriteFile(calls, nil, 0o644))

	b.pvectl("wait", "--digest", b.publish(guests.Worker, "v2", "worker-2.qcow2"))
	b.equal("hooks", b.read(calls), "drain-node worker-1\nuncordon-node worker-1\ndrain-node worker-2\nuncordon-node worker-2\n")
	for vm, address := range map[string]string{"worker-1": "192.0.2.31/24", "worker-2": "192.0.2.32/24"} {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", b.Address(vm, 10250))
		b.check(err)
		answer, err := io.ReadAll(conn)
		b.check(err)
		b.check(conn.Close())
		b.equal(vm+" answers", string(answer), "worker v2\n")
		b.equal(vm+"'s address", b.ssh(vm, "ip -4 -o address show scope global | awk '{ print $4 }'"), address)
		b.logDowntime(vm, vm)
	}
}

const everyKind = `
kind: Image
name: worker
match: worker-*.qcow2
---
kind: VM
name: app
node: pve1
onNewImage: replace
health: {agent: true, ` + slowCheck + `}
persist: [/etc/letsencrypt, /etc/my %app.conf]
config:
  memory: 1G
  agent: true
  serial0: socket
  net0: virtio,bridge=vmbr0
  scsi0: {image: worker, storage: data, size: 4G}
  scsi1: {name: outer, storage: data, size: 1G, mp: /srv}
  virtio0: {name: inner, storage: data, size: 2G, mp: "/srv/my $données", fs: xfs}
  sata0: {name: home, storage: data, size: 512M, mp: /home}
  ide2: {cloudinit: data}
  ipconfig0: ip=dhcp
  ciuser: admin
  sshkeys: of the test
`

// This covers what the samples leave out, and what the boothook's own tests replace: udev, systemd and cloud-init.
func TestEveryKindOfMount(t *testing.T) {
	b := start(t, 1)
	app := &witness{box: b, vm: "app"}
	b.publish(guests.Worker, "v1", "worker-1.qcow2")
	b.apply(everyKind)
	b.pvectl("wait")
	const (
		files = `/srv/a '/srv/my $données/b' /home/admin/c /etc/letsencrypt/d '/etc/my %app.conf'`
		read  = "cat " + files + " | xargs; stat -c %U /home/admin; findmnt -nvo SOURCE,FSTYPE /srv/my* | xargs"
		want  = "kept kept kept kept kept\nadmin\n/dev/vda xfs"
	)
	app.sees("worker v1", "/srv", "echo kept | tee "+files+`
		timeout 600 sh -c 'until grep -rqsx kept /run/pve-operator-guest/volumes.d/*/.pve-operator --include content; do sleep 1; done'`)

	b.apply(b.edit(b.edit(everyKind, "size: 2G", "size: 4G"), "size: 1G", "size: 3G"))
	b.pvectl("wait")
	b.ssh("app", `timeout 600 sh -c 'until [ $(df -m --output=size /srv /srv/my* | awk "\$1 + 0 > 2500" | wc -l) = 2 ]; do sleep 1; done'`)

	// A new search domain gives the guest a new instance id.
	b.apply(b.edit(b.documents, "  ciuser:", "  searchdomain: example.org\n  ciuser:"))
	b.pvectl("wait", "--digest", b.publish(guests.Worker, "v2", "worker-2.qcow2"))
	b.equal("data", app.sees("worker v2", "/srv", read+"; touch /etc/cloud/cloud-init.disabled"), want)
	b.logDowntime("app", "v1 to v2")

	b.pvectl("restart", "vm", "app", "--wait")
	b.equal("data without cloud-init", app.sees("worker v2", "/srv", read), want)
	b.logDowntime("app", "restart without cloud-init")
}

// The volume is one that the orchestrator made, so only its content stands between it and mkfs.
func TestForeignFileSystemIsNeverFormatted(t *testing.T) {
	b := start(t, 1)
	b.publish(guests.Stock, "v1", debian1)
	documents := b.edit(b.readme(), "size: 20G", "size: 1G")
	b.apply(b.edit(documents, "config:", "state: stopped\nconfig:"))
	b.pvectl("wait")
	volume := b.VolumeFile("web-1", "scsi1")
	b.run(shared.Program(t, "mkfs.xfs"), "", "-q", volume)
	before := b.digest(volume)

	b.apply(b.edit(documents, "config:", "state: running\nconfig:"))
	t.Log(b.pvectlFails("wait"))
	if log := b.read(b.SerialLog("web-1")); !strings.Contains(log, "holds xfs, not just ext4") || strings.Contains(log, "ssh.service") {
		t.Error("the guest should have given its reason on the console, and started no service")
	}
	b.equal("the volume's digest", b.digest(volume), before)
}
