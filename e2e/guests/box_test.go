package guests_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"pve-operator/e2e/guests"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/qemu"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/testkit/shared"
)

var boot = flag.Bool("boot", false, "build the images and boot them, which takes minutes for each test")

// patience is how long a guest may take to boot, under emulation on a busy machine.
const patience = 15 * time.Minute

// slowCheck gives a health check that patience.
const slowCheck = "timeout: 15m"

// A box is a sandbox that boots its VMs, and a user's folder beside it.
type box struct {
	*sandboxtest.Box
	t   testing.TB
	dir string

	documents string // as last applied
}

func start(t testing.TB, nodes int) *box {
	t.Helper()
	if !*boot {
		t.Skip(`skipped: "make guests" runs this test`)
	}
	b := &box{t: t, dir: t.TempDir()}
	b.Box = sandboxtest.Start(t, sandbox.Config{Boot: qemu.Auto, Cluster: pvesim.Options{Nodes: nodes}})
	b.run(shared.Program(t, "ssh-keygen"), "", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", filepath.Join(b.dir, "key"))
	b.check(os.CopyFS(filepath.Join(b.dir, "snippets"), os.DirFS(filepath.Join(shared.ModuleRoot(t), "examples", "snippets"))))
	return b
}

func (b *box) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *box) read(elem ...string) string {
	b.t.Helper()
	text, err := os.ReadFile(filepath.Join(elem...))
	b.check(err)
	return string(text)
}

func (b *box) equal(what, got, want string) {
	b.t.Helper()
	if got != want {
		b.t.Fatalf("%s:\n got %q\nwant %q", what, got, want)
	}
}

// try runs a program with the patience that real guests need.
func (b *box) try(path, stdin string, args ...string) sandboxtest.Result {
	b.t.Helper()
	var stdout, stderr bytes.Buffer
	command := sandboxtest.Command(b.t.Context(), b.t, b.Env(), path, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(stdin), &stdout, &stderr
	b.check(command.Start())
	defer time.AfterFunc(3*patience, func() { _ = command.Process.Kill() }).Stop()
	_ = command.Wait() // The exit code says all.
	return sandboxtest.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: command.ProcessState.ExitCode()}
}

func (b *box) run(path, stdin string, args ...string) string {
	b.t.Helper()
	result := b.try(path, stdin, args...)
	if result.Code != 0 {
		b.t.Fatalf("%s %s: %s\n%s", filepath.Base(path), strings.Join(args, " "), stdin, result)
	}
	return strings.TrimSpace(result.Stdout)
}

func (b *box) program() string { return filepath.Join(sandboxtest.Programs(b.t), "pvectl") }

func (b *box) pvectl(args ...string) string {
	b.t.Helper()
	return b.run(b.program(), "", args...)
}

// pvectlFails runs pvectl, which must report that the work has failed, and returns all that it printed.
func (b *box) pvectlFails(args ...string) string {
	b.t.Helper()
	result := b.try(b.program(), "", args...)
	if result.Code != 1 {
		b.t.Fatalf("pvectl %s should have failed: %s", strings.Join(args, " "), result)
	}
	return result.Stdout + result.Stderr
}

// sample returns a file of the repository, or the first YAML block of a Markdown file.
func (b *box) sample(name string) string {
	b.t.Helper()
	text := b.read(shared.ModuleRoot(b.t), name)
	if filepath.Ext(name) == ".md" {
		_, text, _ = strings.Cut(text, "```yaml\n")
		text, _, _ = strings.Cut(text, "```")
	}
	return text
}

// edit replaces text that must be there.
func (b *box) edit(documents, old, replacement string) string {
	b.t.Helper()
	if !strings.Contains(documents, old) {
		b.t.Fatalf("the documents no longer have %q", old)
	}
	return strings.ReplaceAll(documents, old, replacement)
}

// apply gives the documents a key that the test has, and applies them from beside the examples' snippets.
func (b *box) apply(documents string) {
	b.t.Helper()
	b.documents = documents
	key := "sshkeys: " + strings.TrimSpace(b.read(b.dir, "key.pub"))
	path := filepath.Join(b.dir, "documents.yaml")
	b.check(os.WriteFile(path, []byte(regexp.MustCompile(`sshkeys: .*`).ReplaceAllLiteralString(documents, key)), 0o644))
	b.pvectl("apply", "-f", path)
}

// expectPanic shortens the two waits for a guest that will never answer, to what a sound one needed with room to spare.
func (b *box) expectPanic(vm string) {
	b.t.Helper()
	seconds := int(b.Get("VM", vm).Status.OutageSeconds)
	documents := b.edit(b.documents, slowCheck, fmt.Sprintf("timeout: %ds", 30+seconds*3/2))
	documents = regexp.MustCompile(`shutdown: .*\n`).ReplaceAllString(documents, "")
	b.apply(b.edit(documents, "config:", "shutdown: {timeout: 1m}\nconfig:"))
}

// publish puts an image and its checksum on the first node, and returns its digest.
func (b *box) publish(kind guests.Kind, version, name string) string {
	b.t.Helper()
	path, err := guests.Image(b.t.Context(), kind, version)
	b.check(err)
	digest := b.digest(path)
	target := b.AddImage("pve1", "local", "import/"+name+".sha256", []byte(digest+"\n"))
	b.run("cp", "", path, strings.TrimSuffix(target, ".sha256"))
	return digest
}

func (b *box) digest(path string) string {
	b.t.Helper()
	file, err := os.Open(path)
	b.check(err)
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	b.check(err)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// awaitBoot waits until the serial log shows that the VM's latest boot has ended, with cloud-init or without.
// Asking sshd again and again would make it refuse this address.
func (b *box) awaitBoot(vm string) {
	b.t.Helper()
	b.await(vm+" has booted", func() bool {
		log := b.read(b.SerialLog(vm))
		latest := log[max(strings.LastIndex(log, "Welcome to"), 0):]
		return strings.Contains(latest, "boot stage final") || strings.Contains(latest, " login: ") && !strings.Contains(latest, "boot stage")
	})
}

// ssh runs a script as root in a VM. The first call learns the host key, and each later one insists on it.
func (b *box) ssh(vm, script string) string {
	b.t.Helper()
	b.awaitBoot(vm)
	host, port, err := net.SplitHostPort(b.Address(vm, 22))
	b.check(err)
	return b.run(shared.Program(b.t, "ssh"), script, "-F", "none", "-i", filepath.Join(b.dir, "key"), "-p", port,
		"-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "StrictHostKeyChecking=accept-new", "-o", "UpdateHostKeys=no",
		"-o", "HostKeyAlias="+vm, "-o", "UserKnownHostsFile="+filepath.Join(b.dir, "known_hosts"), "admin@"+host, "sudo sh -e")
}

// A witness compares a VM with what it was at the first look: its host keys and its address.
type witness struct {
	*box
	vm    string
	first string
}

// sees checks the witnessed VM's image, and that the path shows the drive in scsi1. It returns what script prints.
func (w *witness) sees(image, path, script string) string {
	w.t.Helper()
	out := strings.SplitN(w.ssh(w.vm, `
		cat /etc/image-version
		ls -l /dev/disk/by-id | grep -c "drive-scsi1 -> ../../$(lsblk -no NAME "$(findmnt -nvo SOURCE --mountpoint `+path+`)")$"
		echo $(cat /etc/ssh/ssh_host_*.pub) $(ip -4 -o address show scope global | awk '{ print $4 }')
		echo "failed: $(systemctl list-units --failed --plain --no-legend | xargs)"
		`+script)+"\n", "\n", 5)
	w.first = cmp.Or(w.first, out[2])
	w.equal("image", out[0], image)
	w.equal("drives in scsi1 that are mounted at "+path, out[1], "1")
	w.equal("host keys and address", out[2], w.first)
	w.equal("units", strings.TrimSpace(out[3]), "failed:")
	return strings.TrimSpace(out[4])
}

func (b *box) logDowntime(vm, what string) {
	b.t.Helper()
	r := b.Get("VM", vm).Status
	b.t.Logf("%s: %.0f s from shutdown to start, %.0f s until the check passed", what, r.DowntimeSeconds, r.OutageSeconds)
}

func (b *box) await(what string, done func() bool) {
	b.t.Helper()
	b.poll(what, time.Second, done)
}

func (b *box) poll(what string, pause time.Duration, done func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(pause) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting until %s", what)
		}
	}
}
