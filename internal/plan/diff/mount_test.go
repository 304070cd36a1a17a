package diff_test

import (
	"slices"
	"strings"
	"testing"

	"pve-operator/api/status"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/stored"
)

func mounted(options, top string) string {
	return strings.Replace(strings.Replace(plantest.Document, "name: pgdata,", "name: pgdata, "+options+",", 1), "config:", top+"\nconfig:\n  ide2: {cloudinit: data}", 1)
}

// seenMounted returns the example as it is once a check has seen pgdata at /srv, with /etc/tls kept.
func seenMounted(t *testing.T) *plantest.Input {
	in, g := plantest.Example(t)
	in.Apply(t, mounted("mp: /srv", "persist: [/etc/tls]"))
	g.Mark.Mounts = in.Diff(t).Mounting.ID()
	g.Config["cicustom"] = "vendor=local:snippets/db-mounts-" + g.Mark.Mounts + "-0123456789ab.yaml"
	in.Stored = in.Diff(t).State
	return in
}

func TestAChangeOfMountsNamesThePathsThatItGivesUp(t *testing.T) {
	in := seenMounted(t)
	in.Apply(t, mounted("mp: /var/www", ""))
	d := in.Diff(t)
	if !slices.ContainsFunc(d.Changes, func(c status.Change) bool {
		return c.From == "scsi1 at /srv (ext4), persist /etc/tls" && c.To == "scsi1 at /var/www (ext4)"
	}) {
		t.Errorf("the changes are %+v", d.Changes)
	}
	for _, path := range []string{"/srv", "/etc/tls"} {
		if !strings.Contains(strings.Join(d.Notes, "\n"), path+" is no longer kept") {
			t.Errorf("%q do not name %s", d.Notes, path)
		}
	}
}

func TestAnotherFileSystemIsRefusedOnlyOnceTheFirstWasSeenMounted(t *testing.T) {
	in := seenMounted(t)
	in.Apply(t, mounted("mp: /srv, fs: xfs", ""))
	if got := in.Diff(t).Refusals; len(got) != 1 || got[0].Field != "config.scsi1.fs" {
		t.Errorf("got %+v", got)
	}
	in.Stored.Mounts = stored.Mounts{}
	if got := in.Diff(t).Refusals; len(got) > 0 {
		t.Errorf("got %+v", got)
	}
}

func TestACheckThatNoImageCouldPassIsRefused(t *testing.T) {
	for health, needsAgent := range map[string]bool{
		"{tcp: 22}": true, "{http: /}": true, "{exec: [ls]}": true, "{agent: true}": true, "{tcp: 192.0.2.1:22}": false, "{timeout: 1m}": false,
	} {
		in, g := plantest.Example(t)
		in.Apply(t, plantest.Document+"health: "+health+"\n")
		if got := in.Diff(t).Refusals; (len(got) > 0) != needsAgent {
			t.Errorf("%s: got %+v", health, got)
		}
		g.Config["agent"] = "1" // Set in Proxmox, and not by the document.
		if got := in.Diff(t).Refusals; len(got) > 0 {
			t.Errorf("%s with an agent: got %+v", health, got)
		}
	}
}
