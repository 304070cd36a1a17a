package pvectl_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/testkit/shared"
)

const images = "{kind: Image, name: os-13, match: os-*.qcow2}\n---\n{kind: Image, name: root, match: root-*.tar.gz}\n---\n"

func fleetOf(replicas int) string {
	return fmt.Sprintf(`kind: VM
name: db
replicas: %d
node: any
vmid: 210
onNewImage: replace
config:
  agent: true
  tags: no;1e3;a.b
  ciuser: admin
  net0: virtio,bridge=vmbr0
  ipconfig0: {ip: 192.0.2.21-192.0.2.40/24}
  scsi0: {image: os-13, storage: data}
  ide2: {cloudinit: data}
`, replicas)
}

// cluster is a sandbox of three nodes, with an image for VMs and one for containers.
type cluster struct {
	*sandboxtest.Box
	t *testing.T
}

func startCluster(t *testing.T) cluster {
	t.Parallel()
	c := cluster{sandboxtest.Start(t, sandbox.Config{Cluster: pvesim.Options{Nodes: 3}}), t}
	c.publish(1)
	c.AddImage("pve1", "local", "template/cache/root-1.tar.gz", pvesim.Template("root-1.tar.gz", "version 1"))
	return c
}

func (c cluster) publish(version int) (digest string) {
	content := imagetest.QCOW2(sandboxtest.Disk(fmt.Sprint("version ", version)), 0)
	c.AddImage("pve1", "local", fmt.Sprintf("import/os-%d.qcow2", version), content)
	return string(imagetest.Digest(content))
}

// expect wants an exit code, and each pattern in what was printed.
func (c cluster) expect(got sandboxtest.Result, code int, patterns ...string) sandboxtest.Result {
	c.t.Helper()
	for _, pattern := range append(patterns, "") {
		if got.Code != code || !regexp.MustCompile("(?m)"+pattern).MatchString(got.Stdout+got.Stderr) {
			c.t.Fatalf("want exit code %d and %q, got %s", code, pattern, got)
		}
	}
	return got
}

func (c cluster) run(line string, code int, patterns ...string) sandboxtest.Result {
	c.t.Helper()
	return c.expect(c.Try("", strings.Fields(line)...), code, patterns...)
}

func TestCommandsTakeAFleetOrOneReplica(t *testing.T) {
	c := startCluster(t)
	c.Apply(images, "--wait")
	c.expect(c.Try(fleetOf(10), "plan", "-f", "-"), 2, `\A\+ create 10 replicas of vm db$`, `^Plan: 10 to create`, `^ +db-10 +219 on pve\d .*192\.0\.2\.30/24`)
	c.expect(c.Try(fleetOf(10), "apply", "--wait", "-f", "-"), 0, `vm db-10: Ready`)
	c.expect(c.Try(fleetOf(9), "apply", "--wait", "-f", "-"), 0, `vm db-10: Ready \(ScaledIn\)`)
	c.run("get vm db", 0, `^db .* 9 of 9 replicas are Ready\ndb-1 +210 +pve\d +running +192\.0\.2\.21 `, `^db-9 .*\ndb-10 .*ScaledIn`)
	c.run("describe vm db", 0, `Replicas +9 wanted, 9 ready, 1 spare`, `^db-9 `)
	c.run("describe vm db-2", 0, `Replica of +db$`, `Addresses +192\.0\.2\.22$`)

	rollout := c.run("wait vm db --digest "+c.publish(2), 0, `Every replica of vm db runs`)
	lines := strings.Count(rollout.Stderr, "\n")
	if t.Logf("a rollout to nine VMs printed %d lines", lines); lines > 45 || strings.Contains(rollout.Stderr, "record ") {
		t.Errorf("that is too many, or tells of our bookkeeping:\n%s", rollout.Stderr)
	}
	c.run("events vm db-9", 0, `record `)
	c.run("restart vm db --wait", 0, `vm db-9: Ready`, `^vm db is ready`)
	c.run("rollback vm db-3 --yes --wait", 0, `^vm db-3 is rolled back`)
	c.run("retry vm db --wait", 0, `^vm db is ready`)

	before, _ := c.Cluster.Guest(211)
	c.run("delete vm db-2 --yes --wait", 0, `^vm db-2 is ready`)
	if after, _ := c.Cluster.Guest(211); !after.Running || after.Config["smbios1"] == before.Config["smbios1"] {
		t.Errorf("the wait ended with %+v", after)
	}
	c.run("delete vm db-10 --yes --wait", 0, `^vm db-10 is gone`)
	if c.run("delete vm db --yes --wait", 0, `^vm db is gone`); len(c.Cluster.Guests()) > 0 {
		t.Errorf("the wait ended with %+v", c.Cluster.Guests())
	}
}

func TestADrainSaysWhereEachGuestGoesAndAWatchFollows(t *testing.T) {
	c := startCluster(t)
	c.Apply(images+fleetOf(3)+`---
{kind: Container, name: dns, node: pve2, config: {rootfs: {image: root, storage: data, size: 1G}}}
---
{kind: VM, name: held, node: pve2, onNewImage: replace, config: {agent: true, scsi0: {image: os-13, storage: data}}}`, "--wait")
	if on := c.run("get --node pve2", 0, `^dns `, `^db-\d `); strings.Contains(on.Stdout, "pve1") {
		t.Error("that lists another node")
	}
	sees := c.watch("get", "vm", "--watch", "-o", "json")
	sees("held", func(s api.Status) bool { return s.Node == "pve2" })

	c.run("pause vm held", 0)
	c.run("drain pve2 --wait", 1, `^  container dns +moves to pve[13]$`, `^  vm held +cannot move: it is paused$`, `^vm held: .*it stays on pve2`)
	c.run("get --node pve2", 0, `\AVM .*\nheld .*\nnote: node pve2 is drained`)
	c.run("__complete undrain p", 0, `\Apve2\n:`)
	c.run("resume vm held", 0)
	c.run("drain pve2 --wait", 0, `None of our guests is left on node pve2`)
	sees("held", func(s api.Status) bool { return s.Node != "pve2" })
	c.run("get --node pve2", 0, `Node pve2 has no guest`)
	c.run("undrain pve2 --wait", 0, `^  container dns +moves to pve2$`)
	c.run("get --node pve2", 0, `^dns .* running `, `^db-\d `, `^held `)
	c.run("drain pve9", 1, `no node "pve9"`)

	c.run("delete vm held --yes", 0)
	sees("held", func(s api.Status) bool { return s.Phase == "Gone" })
}

// watch starts pvectl, and returns a function that reads on until a resource has some status.
func (c cluster) watch(args ...string) (sees func(name string, status func(api.Status) bool)) {
	command := sandboxtest.Command(c.t.Context(), c.t, c.Env(), filepath.Join(sandboxtest.Programs(c.t), "pvectl"), args...)
	path := filepath.Join(c.t.TempDir(), "watch")
	out, err := os.Create(path)
	c.check(err)
	command.Stdout = out
	c.check(command.Start())
	c.t.Cleanup(func() { _, _ = command.Wait(), out.Close() })
	return func(name string, status func(api.Status) bool) {
		sandboxtest.Eventually(c.t, "the watch shows "+name, func() bool {
			for lines := bufio.NewScanner(io.NewSectionReader(out, 0, 1<<30)); lines.Scan(); {
				if r := (api.Resource{}); json.Unmarshal(lines.Bytes(), &r) == nil && r.Name == name && status(r.Status) {
					return true
				}
			}
			return false
		})
	}
}

func (c cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func TestAnsibleSSHAndPrometheusReadTheInventory(t *testing.T) {
	ansible, ssh, promtool := shared.Program(t, "ansible-inventory"), shared.Program(t, "ssh"), shared.Program(t, "promtool")
	c, dir := startCluster(t), t.TempDir()
	env := append(c.Env(), "HOME="+dir, "LC_ALL=C.UTF-8", "PATH="+os.Getenv("PATH"), "ANSIBLE_INVENTORY_UNPARSED_FAILED=1")
	save := func(name, text string) string {
		c.check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700))
		return filepath.Join(dir, name)
	}
	script := save("pve", fmt.Sprintf("#!/bin/sh\nexec %s inventory \"$@\"\n", filepath.Join(sandboxtest.Programs(t), "pvectl")))
	c.expect(sandboxtest.Run(t, env, "", ansible, "-i", script, "--graph"), 0, `\A@all:\n.*@ungrouped:\n\z`)

	c.Apply(images+fleetOf(3)+`---
{kind: Container, name: db-1, node: pve1, pool: pve-operator, config: {net0: "name=eth0,bridge=vmbr0,ip6=2001:db8::7/64", rootfs: {image: root, storage: data, size: 1G}}}
---
{kind: VM, name: unknown, node: pve1, config: {agent: true, scsi0: {image: os-13, storage: data}}}`, "--wait")
	c.Apply(fleetOf(2)+`each: {2: {config: {ciuser: "{{7*7}}"}}}`, "--wait")

	file := save("hosts.json", c.run("inventory", 0, `no address is known: vm unknown;`).Stdout)
	for _, source := range []string{file, script} {
		listed := c.expect(sandboxtest.Run(t, env, "", ansible, "-i", source, "--list"), 0)
		var groups map[string]struct {
			Hosts    []string
			Hostvars map[string]json.RawMessage
		}
		c.check(json.Unmarshal([]byte(listed.Stdout), &groups))
		for group, want := range map[string]string{
			"kind_container": "db-1.container", "pool_pve_operator": "db-1.container", "power_running": "db-1.container db-1.vm db-2",
			"fleet_db": "db-1.vm db-2", "group_db": "db-1.vm db-2", "image_os_13": "db-1.vm db-2", "tag_a_b": "db-1.vm db-2", "node_" + c.Get("vm", "db-2").Status.Node: "db-2",
		} {
			if got := strings.Join(slices.Sorted(slices.Values(groups[group].Hosts)), " "); got != want {
				t.Errorf("%s: the group %s has %q, want %q", source, group, got, want)
			}
		}
		variables := strings.Join(strings.Fields(string(groups["_meta"].Hostvars["db-2"])), "")
		if listed.Stderr != "" || strings.Contains(variables, "pve_user") || !strings.Contains(variables, `"ansible_host":"192.0.2.22"`) || !strings.Contains(variables, `["1e3","a.b","no"]`) {
			t.Errorf("%s: db-2 has %s, and Ansible said %q", source, variables, listed.Stderr)
		}
	}

	config := save("ssh_config", c.Pvectl("inventory", "-o", "ssh"))
	c.expect(sandboxtest.Run(t, env, "", ssh, "-F", config, "-G", "db-1.vm"), 0, `^hostname 192\.0\.2\.21$`, `^user admin$`)
	c.expect(sandboxtest.Run(t, env, "", ssh, "-F", config, "-G", "db-1.container"), 0, `^hostname 2001:db8::7$`)

	targets := save("guests.json", c.run("inventory -o prometheus --port 9187", 0, `"\[2001:db8::7\]:9187"`, `"192\.0\.2\.22:9187"`, `"pve_fleet": "db"`).Stdout)
	config = save("prometheus.yml", "scrape_configs: [{job_name: guests, file_sd_configs: [{files: ["+targets+"]}]}]")
	c.expect(sandboxtest.Run(t, env, "", promtool, "check", "config", config), 0, "SUCCESS")
}
