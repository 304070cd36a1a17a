package install_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pve-operator/internal/bus/credential"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/setup"
)

// untilStopped runs do, and then stops the daemons that it started on its host.
func (h *host) untilStopped(name string, do func(*host)) {
	if !h.t.Run(name, func(t *testing.T) {
		inner := *h
		inner.t = t
		do(&inner)
	}) {
		h.t.FailNow()
	}
}

func (h *host) archive(command, file, etc, state string) sandboxtest.Result {
	return h.run(nil, "", "pve-orchestrator", command, h.path(file), "--config-dir", h.path(etc), "--state-dir", h.path(state))
}

// settingsIn returns the environment that the unit would read from a folder.
func (h *host) settingsIn(etc string) (env []string) {
	for _, file := range []string{setup.SettingsFileName, setup.UserFileName} {
		for name, value := range must(setup.ReadSettings(filepath.Join(h.path(etc), file))) {
			env = append(env, name+"="+value)
		}
	}
	return env
}

func TestANewHostGoesOnFromABackup(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandboxtest.Programs(t), pvesim.Release9)
	env := h.initialize()
	check(os.Mkdir(h.path("vault"), 0o700))
	check(os.Mkdir(h.path("etc/hooks"), 0o755))
	h.save("vault/login", "s3cret")
	check(os.WriteFile(h.path("etc/hooks/note"), []byte("#!/bin/sh\necho $0 >"+h.path("hook-ran")+"\n"), 0o755))
	all := documents + "  cipassword: {secret: login}\nhooks: {afterStart: note}\n"
	h.untilStopped("the old host", func(old *host) {
		old.serve(env, "pve-orchestrator", "--secrets-dir", h.path("vault"), "--hooks-dir", h.path("etc/hooks"))
		h.serveAgent()
		old.rebuild(all, h.adminFile())
		succeed(old.t, old.as(h.adminFile())("value", "secret", "set", "in-the-store"))
		succeed(old.t, old.run(nil, "", "pve-orchestrator", "backup", h.path("backup"), "--config-dir", h.path("etc")))
		refused(old.t, "a live host", old.archive("restore", "backup", "etc", "state"), "has an installation")
		refused(old.t, "another file", old.archive("backup", "admin-token", "etc", "state"), "is no backup")
		var short bytes.Buffer
		check(gzip.NewWriter(&short).Close())
		short.Truncate(short.Len() - 1)
		check(os.WriteFile(h.path("notes.gz"), short.Bytes(), 0o600))
		refused(old.t, "a gzip file too short to tell", old.archive("backup", "notes.gz", "etc", "state"), "is no backup")
		refused(old.t, "its own folder", old.archive("backup", "etc/backup", "etc", "state"), "each later backup")
	})
	saved := must(os.ReadFile(h.path("backup")))
	refused(t, "no daemon", h.archive("backup", "backup", "etc", "state"), "no orchestrator answers")
	if mode := must(os.Stat(h.path("backup"))).Mode(); mode != 0o600 || !bytes.Equal(saved, must(os.ReadFile(h.path("backup")))) {
		t.Errorf("the backup has mode %s, or a failed one replaced it", mode)
	}
	for _, lost := range []string{"etc", "state", "vault"} {
		check(os.RemoveAll(h.path(lost)))
	}
	h.refusesBadArchives(saved)

	writes := len(h.cluster.Writes())
	if said := succeed(t, h.archive("restore", "backup", "etc2", "state2")); !strings.Contains(said, "--nats-advertise NEW-ADDRESS") || !strings.Contains(said, "admin, pve1") {
		t.Errorf("restore says:\n%s", said)
	}
	pvectl := h.as("PVECTL_CREDENTIALS=" + h.path("etc2/admin.credentials"))
	h.untilStopped("the new host", func(next *host) {
		t := next.t
		next.serve(h.settingsIn("etc2"), "pve-orchestrator")
		sandboxtest.Eventually(t, "the agent is back", func() bool { return strings.Contains(pvectl("", "doctor").Stdout, "the agent on pve1 answers") })
		if secrets := succeed(t, pvectl("", "secret", "list")); !strings.Contains(secrets, "in-the-store") || !strings.Contains(secrets, "login") {
			t.Errorf("the secrets are:\n%s", secrets)
		}
		succeed(t, pvectl("", "resume", "--all"))
		succeed(t, pvectl("", "wait", "--timeout", "90s"))
		if since := h.cluster.Writes()[writes:]; len(since) > 0 {
			t.Errorf("the restore wrote %v", since)
		}
		image := sandboxtest.Disk("v3")
		check(h.cluster.WriteFile("pve1", "local:import/os-3.raw", image))
		succeed(t, pvectl("", "wait", "--digest", string(imagetest.Digest(image)), "--timeout", "90s"))
		if !bytes.HasPrefix(h.cluster.Head(100, "scsi0"), []byte("v3")) || !bytes.HasPrefix(h.cluster.Head(100, "scsi1"), []byte("precious")) {
			t.Error("after the rollout, a disk has the wrong bytes")
		}
		if hook := string(must(os.ReadFile(h.path("hook-ran")))); !strings.Contains(hook, "etc2") {
			t.Errorf("the last hook was %s", hook)
		}
	})

	// With another address, init moves the credentials over and keeps their keys.
	agentFile := setup.Config{PVEDir: h.pveDir}.AgentFile("pve1")
	before, address := must(credential.ReadFile(agentFile)), h.port()
	succeed(t, h.run(nil, "", "pve-orchestrator", "init", "--nats-listen", address, "--nats-advertise", address,
		"--config-dir", h.path("etc2"), "--pve-dir", h.pveDir, "--admin-token-file", h.path("admin-token")))
	if after := must(credential.ReadFile(agentFile)); after.Seed != before.Seed || !bytes.Equal(after.CA, before.CA) || after.URL != "tls://"+address {
		t.Errorf("the agent has another key or CA, or looks for %s", after.URL)
	}
	h.serve(h.settingsIn("etc2"), "pve-orchestrator")
	succeed(t, pvectl("", "wait", "vm", "web", "--timeout", "90s"))
}

func (h *host) refusesBadArchives(sound []byte) {
	flipped := slices.Clone(sound)
	flipped[len(flipped)-6] ^= 1
	for name, c := range map[string]struct {
		content []byte
		want    string
	}{
		"empty":        {nil, "not a file that"},
		"text":         {[]byte(documents), "not a file that"},
		"half":         {sound[:len(sound)/2], "cut short"},
		"nearly whole": {sound[:len(sound)-1], "cut short"},
		"flipped":      {flipped, "damaged"},
		"another tar":  {repacked(nil, "etc/motd"), "not a file that"},
		"a way out":    {repacked(sound, "config/../outside"), "not a file that"},
	} {
		h.save("bad", string(c.content))
		refused(h.t, name, h.archive("restore", "bad", "etc2", "state2"), c.want)
	}
	h.save("not-a-folder", "")
	check(os.Symlink(h.path("absent/state"), h.path("dangling")))
	refused(h.t, "a file in the way", h.archive("restore", "backup", "etc2", "not-a-folder"), "nothing is restored")
	refused(h.t, "a folder that cannot be made", h.archive("restore", "backup", "etc2", "dangling"), "nothing is restored")
	for _, name := range []string{"etc2", "state2", "outside"} {
		if _, err := os.Stat(h.path(name)); err == nil {
			h.t.Errorf("a refused restore left %s", name)
		}
	}
}

// repacked returns an archive, or none, with one more empty file.
func repacked(archive []byte, name string) []byte {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	if archive != nil {
		const endMark = 1024
		plain := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(archive)))))
		must(zipped.Write(plain[:len(plain)-endMark]))
	}
	files := tar.NewWriter(zipped)
	check(files.WriteHeader(&tar.Header{Name: name, Mode: 0o600}))
	check(files.Close())
	check(zipped.Close())
	return out.Bytes()
}
