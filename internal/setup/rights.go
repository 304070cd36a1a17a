package setup

import (
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/daemon"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pve"
)

// Extra is a feature whose privilege reaches further than guests, so that init
// grants it only when asked.
type Extra struct {
	Name      string
	Purpose   string
	Path      string
	Privilege string
}

// Extras lists what --allow takes.
var Extras = []Extra{
	{"exec", "health checks that run a program in a VM", "/vms", "VM.GuestAgent.Unrestricted"},
	{"ha", "changes to HA resources", "/", "Sys.Console"},
	{"mappings", "mapped PCI and USB devices", "/mapping", "Mapping.Use"},
	{"restore", "containers made from a backup", "/vms", "VM.Backup"},
	{"snapshot", "snapshots before a rebuild, and rewinding data to them", "/vms", "VM.Snapshot"},
	{"system", "start-up order, registered tags, and making or rebuilding privileged containers", "/", "Sys.Modify"},
}

// On returns the extra's privilege as a release of Proxmox VE calls it.
func (e Extra) On(major int) string { return privilegeName(e.Privilege, major) }

// privilegeName returns what a release calls a privilege. On Proxmox VE 8, one covers all of the guest agent.
func privilegeName(privilege string, major int) string {
	if major <= OldestMajor && strings.HasPrefix(privilege, "VM.GuestAgent.") {
		return "VM.Monitor"
	}
	return privilege
}

// Replicate lets the orchestrator start a replication job ahead of its schedule. On Proxmox VE 8
// that takes Datastore.Allocate, which would let it delete any volume, so there it waits.
const Replicate = "VM.Replicate"

// MonitorWarning says what --allow system also permits on Proxmox VE 8.
const MonitorWarning = "on Proxmox VE 8, Sys.Modify on / together with VM.Monitor allows every QEMU monitor command, so whoever has the token can act as root on a VM's node"

// UsersPath is where a token needs Sys.Audit to learn when it expires.
const UsersPath = "/access/groups"

// Need is what the token must hold on a path.
type Need struct {
	Path       string
	Privileges []string
}

// Needs lists the privileges that the orchestrator uses. With no guestPools it
// manages any guest.
func Needs(major int, ownPool string, guestPools []string) []Need {
	onGuests := []string{
		"VM.Allocate", "VM.Audit", "VM.Clone", "VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Cloudinit", "VM.Config.Disk",
		"VM.Config.HWType", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options", privilegeName("VM.GuestAgent.Audit", major),
		"VM.Migrate", "VM.PowerMgmt",
	}
	if major > OldestMajor {
		onGuests = append(onGuests, Replicate)
	}
	onPools := []string{"Pool.Allocate", "Pool.Audit"}
	needs := []Need{{"/vms", onGuests}, {"/pool", onPools}}
	if len(guestPools) > 0 {
		needs = nil
		for _, pool := range sortedSet(append([]string{ownPool}, guestPools...)) {
			needs = append(needs, Need{"/pool/" + pool, slices.Concat(onPools, onGuests)})
		}
	}
	return append(needs,
		Need{"/storage", []string{"Datastore.AllocateSpace", "Datastore.Audit"}},
		Need{"/sdn/zones", []string{"SDN.Use"}},
		Need{"/nodes", []string{"Sys.Audit"}},
		Need{"/", []string{"Sys.Audit"}},
	)
}

// account is all that init makes in Proxmox, but for the token.
type account struct {
	user  string
	pool  string
	roles []pve.Role
	acls  []pve.ACL
}

// Proxmox keeps names that start with "pve" for its own roles.
const (
	guestRole   = "GuestOperator"
	clusterRole = "GuestOperatorCluster"
	auditorRole = "PVEAuditor"
	tokenName   = "orchestrator"
	comment     = "Made by pve-orchestrator init"
)

// suffix keeps apart the users and roles of several installations.
func (c Config) suffix() string {
	if c.Installation == orchestrator.DefaultInstallation {
		return ""
	}
	return "-" + c.Installation
}

func (c Config) user() string { return "pve-operator" + c.suffix() + "@pve" }

// account puts the Sys privileges in a role of their own, which does not
// propagate: below /, Sys.Console would be a root shell on each node.
func (c Config) account(major int) account {
	a := account{user: c.user(), pool: c.Pool}
	guests, cluster := pve.Role{Name: guestRole + c.suffix()}, pve.Role{Name: clusterRole + c.suffix()}
	needs := Needs(major, c.Pool, c.GuestPools)
	needs = append(needs, Need{Path: UsersPath})
	for _, extra := range Extras {
		switch {
		case !slices.Contains(c.Allow, extra.Name):
		case extra.Path == "/vms": // It goes wherever the role does.
			guests.Privileges = append(guests.Privileges, extra.On(major))
		default:
			needs = append(needs, Need{extra.Path, []string{extra.On(major)}})
		}
	}
	for _, need := range needs {
		acl := pve.ACL{Path: need.Path, Type: pve.SubjectUser, Subject: a.user, Propagate: need.Path != "/"}
		switch need.Path {
		case "/":
			acl.Role, cluster.Privileges = cluster.Name, append(cluster.Privileges, need.Privileges...)
		case "/nodes", UsersPath:
			acl.Role = auditorRole
		default:
			acl.Role, guests.Privileges = guests.Name, append(guests.Privileges, need.Privileges...)
		}
		if !slices.Contains(a.acls, acl) {
			a.acls = append(a.acls, acl)
		}
	}
	guests.Privileges, cluster.Privileges = sortedSet(guests.Privileges), sortedSet(cluster.Privileges)
	a.roles = []pve.Role{guests, cluster}
	return a
}

func (c Config) opensMonitor(major int) bool {
	return major == OldestMajor && slices.Contains(c.Allow, "system")
}

func sortedSet(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }

// PrintPveum prints the commands that do init's work in Proxmox.
func (c Config) PrintPveum(major int) error {
	if major != 8 && major != 9 {
		return daemon.Settingf("print-pveum", "give 8 or 9, as pveversion tells")
	}
	if err := c.check(); err != nil {
		return err
	}
	a := c.account(major)
	lines := []string{"# Run these as root on a node."}
	if c.opensMonitor(major) {
		lines = append(lines, "# Warning: "+MonitorWarning+".")
	}
	for _, role := range a.roles {
		lines = append(lines, fmt.Sprintf("pveum role add %s --privs %s", role.Name, strings.Join(role.Privileges, ",")))
	}
	lines = append(lines, "pveum pool add "+a.pool, "pveum user add "+a.user)
	for _, acl := range a.acls {
		line := fmt.Sprintf("pveum acl modify %s --users %s --roles %s", acl.Path, a.user, acl.Role)
		if !acl.Propagate {
			line += " --propagate 0"
		}
		lines = append(lines, line)
	}
	lines = append(lines,
		fmt.Sprintf("pveum user token add %s %s --privsep 0", a.user, tokenName),
		fmt.Sprintf("# Write %s!%s=VALUE, with the value that the last one prints, to", a.user, tokenName),
		fmt.Sprintf("# %s on the orchestrator's host. Then run init there without --print-pveum.", c.tokenFile()))
	_, err := fmt.Fprintln(c.Out, strings.Join(lines, "\n"))
	return err
}
