package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"pve-operator/api"
	"pve-operator/internal/buildinfo"
	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/pve"
)

// contentTypes are what each node should have a storage for.
var contentTypes = []struct {
	name, purpose string
	verdict       api.Verdict
}{
	{"import", "VM images", api.VerdictWarning},
	{"images", "VM disks", api.VerdictWarning},
	{"vztmpl", "container templates", api.VerdictNote},
	{"rootdir", "container volumes", api.VerdictNote},
	{"snippets", "cloud-init snippets, which mp needs too", api.VerdictNote},
}

// fileStorages are the types of storage that can take every content type.
var fileStorages = []string{"dir", "nfs", "cifs", "cephfs", "btrfs"}

func (run *checkRun) nodes(ctx context.Context) {
	cluster, err := run.Client.Resources(ctx)
	if err != nil {
		run.find("api", api.VerdictError, "", "%v", err)
		return
	}
	agents := map[string]catalog.Agent{}
	for _, agent := range run.Agents() {
		agents[agent.Node] = agent
	}
	for _, node := range cluster.Nodes {
		if !node.Online() {
			run.find("agent", api.VerdictWarning, "pvecm status", "%s is %s", node.Name, node.Status)
			continue
		}
		run.agent(node.Name, agents[node.Name], cluster.Storages)
		if agents[node.Name].Alive {
			run.rootList(ctx, node.Name)
		}
	}
	if len(cluster.Storages) > 0 { // None is listed to a token that lacks a privilege, which is a finding already.
		run.storages(cluster)
	}
}

func (run *checkRun) agent(node string, agent catalog.Agent, known []pve.Storage) {
	on := "    # on " + node
	switch {
	case agent.Node == "":
		run.find("agent", api.VerdictError, "apt install ./pve-agent_*.deb"+on+`; for a new node, run "pve-orchestrator init" again`, "no agent was ever heard from %s", node)
		return
	case !agent.Alive:
		since := ""
		if !agent.LastContact.IsZero() {
			since = " since " + agent.LastContact.UTC().Format(time.DateTime) + " UTC"
		}
		run.find("agent", api.VerdictError, "systemctl restart pve-agent; journalctl -u pve-agent -n 20"+on, "the agent on %s is silent%s", node, since)
		return
	case agent.Release != buildinfo.Version():
		run.find("agent", api.VerdictNote, "apt install ./pve-agent_*.deb"+on, "the agent on %s is release %s, and the orchestrator %s", node, agent.Release, buildinfo.Version())
	case !agent.WatchesGuests:
		run.find("agent", api.VerdictWarning, "systemctl status pve-cluster"+on, "the agent on %s cannot read the list of guests, so changes are seen late", node)
	default:
		run.find("agent", api.VerdictOK, "", "the agent on %s answers", node)
	}
	for _, storage := range agent.Storages {
		inUse := slices.ContainsFunc(known, func(s pve.Storage) bool { return s.Node == node && s.Name == storage.ID && s.Available })
		folder, absent := strings.CutSuffix(storage.Reason, ": "+syscall.ENOENT.Error())
		switch {
		case storage.Reason == "" || storage.State == bus.StorageGone:
		case absent && inUse:
			run.find("storage", api.VerdictWarning, showToAgent(folder)+on, "%s on %s: Proxmox uses %s, but the agent's unit hides it", storage.ID, node, folder)
		default:
			run.find("storage", api.VerdictWarning, "pvesm status --storage "+storage.ID+on, "%s on %s: %s", storage.ID, node, storage.Reason)
		}
	}
}

// rootList shows which root-only settings a node makes. Most need none, so a unit that is not there is only a note.
func (run *checkRun) rootList(ctx context.Context, node string) {
	switch list, err := run.RootList(ctx, node); {
	case err != nil:
		run.find("root", api.VerdictNote, "systemctl start pve-agent-root.socket    # on "+node, "%s makes no root-only settings: %v", node, err)
	case list.Fault != "":
		run.find("root", api.VerdictWarning, "", "%s; %s", list.Fault, list.Next)
	case len(list.Entries) == 0:
		run.find("root", api.VerdictOK, "", "%s allows no root-only settings, since %s lists none", node, list.File)
	default:
		var lines []string
		for _, entry := range list.Entries {
			lines = append(lines, entry.String())
		}
		run.find("root", api.VerdictOK, "", "%s allows: %s", node, strings.Join(lines, ", "))
	}
}

// showToAgent returns a command that opens a folder to the agent's unit.
func showToAgent(folder string) string {
	const dropIns = "/etc/systemd/system/pve-agent.service.d"
	return fmt.Sprintf(`mkdir -p %[1]s && printf '[Service]\nBindPaths=-%%s\n' '%[2]s' >>%[1]s/paths.conf && systemctl daemon-reload && systemctl restart pve-agent`,
		dropIns, strings.ReplaceAll(folder, "'", `'\''`))
}

// storages gives one finding for each content type, since the nodes share one storage.cfg.
func (run *checkRun) storages(cluster pve.Resources) {
	var fine []string
	for _, content := range contentTypes {
		var lacking []string
		for _, node := range cluster.Nodes {
			holds := func(s pve.Storage) bool { return s.Node == node.Name && s.Available && s.Holds(content.name) }
			if node.Online() && !slices.ContainsFunc(cluster.Storages, holds) {
				lacking = append(lacking, node.Name)
			}
		}
		if len(lacking) == 0 {
			fine = append(fine, content.name)
			continue
		}
		run.find("storage", content.verdict, addContent(cluster.Storages, lacking[0], content.name),
			"no storage on %s takes %s (%s)", strings.Join(lacking, ", "), content.purpose, content.name)
	}
	if len(fine) > 0 {
		run.find("storage", api.VerdictOK, "", "each node has storage for %s", strings.Join(fine, ", "))
	}
}

// addContent returns a command that adds all that a storage lacks for images,
// since "pvesm set" replaces the list, and two such commands would undo each other.
func addContent(storages []pve.Storage, node, content string) string {
	wanted := []string{content}
	if content != "images" && content != "rootdir" {
		wanted = []string{"import", "snippets", "vztmpl"}
	}
	// "local" comes first: every node has it, and the manual's paths are its own.
	local := slices.DeleteFunc(slices.Clone(storages), func(s pve.Storage) bool { return s.Name != "local" })
	for _, s := range slices.Concat(local, storages) {
		if s.Node == node && s.Available && slices.Contains(fileStorages, s.Plugin) {
			all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Content, wanted))))
			return fmt.Sprintf("pvesm set %s --content %s", s.Name, strings.Join(all, ","))
		}
	}
	return "pvesm add dir NAME --path FOLDER --content " + strings.Join(wanted, ",")
}
