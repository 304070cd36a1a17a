package pve

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"

	"pve-operator/internal/pve/option"
)

func (a Address) agentRequest(verb, method, command string) request {
	r := a.request(verb, method, "/agent/"+command)
	r.waitsForGuest = true
	return r
}

// Ping checks that a VM's guest agent answers. If not, it fails with AgentDown
// or NotRunning.
func (c *Client) Ping(ctx context.Context, vm Address) error {
	r := vm.agentRequest("ping the guest agent of", http.MethodPost, "ping")
	r.readOnly = true
	return c.do(ctx, r)
}

// Exec starts a program in a VM, with no shell, and returns its pid there.
func (c *Client) Exec(ctx context.Context, vm Address, command []string) (int, error) {
	r := vm.agentRequest("run a program in", http.MethodPost, "exec").with(url.Values{"command": command})
	started, err := fetch[struct{ PID number }](ctx, c, r)
	return int(started.PID), err
}

// ExecStatus is the state of a program that Exec started.
type ExecStatus struct {
	Exited bool
	// ExitCode is 128 plus the signal for a program that was killed, as in a shell.
	ExitCode       int
	Stdout, Stderr string
}

// ExecStatus returns the state of a program. The guest agent reports its end only once.
func (c *Client) ExecStatus(ctx context.Context, vm Address, pid int) (ExecStatus, error) {
	r := vm.agentRequest("follow a program in", http.MethodGet, "exec-status").with(form("pid", strconv.Itoa(pid)))
	s, err := fetch[struct {
		Exited           flag
		ExitCode, Signal number
		Stdout           text `json:"out-data"`
		Stderr           text `json:"err-data"`
	}](ctx, c, r)
	if s.Signal != 0 {
		s.ExitCode = 128 + s.Signal
	}
	return ExecStatus{Exited: bool(s.Exited), ExitCode: int(s.ExitCode), Stdout: string(s.Stdout), Stderr: string(s.Stderr)}, err
}

// GuestIP is an address that a guest has on one of its interfaces.
type GuestIP struct {
	Addr      netip.Addr
	Interface string
	// MAC tells a NIC of the config from, say, a bridge inside the guest. Its
	// letter case is the guest's.
	MAC string
}

type interfaceRow struct {
	Name      text
	MAC       text `json:"hardware-address"`
	Addresses []struct {
		IP text `json:"ip-address"`
	} `json:"ip-addresses"`
	// Older containers' nodes give one address of each family instead.
	HWAddr, Inet, Inet6 text
}

// IPAddresses returns a running guest's addresses, less loopback and link-local
// ones. A VM tells them through its guest agent.
func (c *Client) IPAddresses(ctx context.Context, guest Address) ([]GuestIP, error) {
	const verb = "read the addresses of"
	if guest.Type == option.Container {
		rows, err := fetch[[]interfaceRow](ctx, c, guest.request(verb, http.MethodGet, "/interfaces"))
		return usableIPs(rows), err
	}
	rows, err := askAgent[interfaceRow](ctx, c, guest.agentRequest(verb, http.MethodGet, "network-get-interfaces"))
	return usableIPs(rows), err
}

// FileSystem is one that a VM has mounted.
type FileSystem struct {
	MountPoint string
	Disks      []GuestDisk
}

// GuestDisk is a disk as its guest sees it.
type GuestDisk struct {
	// Serial is udev's, which for a SCSI disk starts with its vendor and model.
	Serial, Bus string
	PCISlot     int
}

// FileSystems returns what a VM has mounted of its disks.
func (c *Client) FileSystems(ctx context.Context, vm Address) ([]FileSystem, error) {
	type disk struct {
		Serial text
		Bus    text                  `json:"bus-type"`
		PCI    struct{ Slot number } `json:"pci-controller"`
	}
	type row struct {
		MountPoint text
		Disk       []disk
	}
	rows, err := askAgent[row](ctx, c, vm.agentRequest("read the mounts of", http.MethodGet, "get-fsinfo"))
	return convert(rows, func(r row) FileSystem {
		return FileSystem{string(r.MountPoint), convert(r.Disk, func(d disk) GuestDisk { return GuestDisk{string(d.Serial), string(d.Bus), int(d.PCI.Slot)} })}
	}), err
}

func askAgent[Row any](ctx context.Context, c *Client, r request) ([]Row, error) {
	answer, err := fetch[struct{ Result agentList[Row] }](ctx, c, r)
	if refusal := answer.Result.refusal.Error; refusal != nil {
		return nil, c.failure(r, http.StatusOK, "Agent error: "+string(refusal.Desc))
	}
	return answer.Result.rows, err
}

// agentList is a list or, with status 200 all the same, the agent's refusal.
type agentList[Row any] struct {
	rows    []Row
	refusal struct{ Error *struct{ Desc text } }
}

func (a *agentList[Row]) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, &a.refusal)
	}
	return json.Unmarshal(data, &a.rows)
}

func usableIPs(rows []interfaceRow) []GuestIP {
	var ips []GuestIP
	for _, row := range rows {
		add := func(addr netip.Addr, mac text) {
			if addr.IsGlobalUnicast() {
				ips = append(ips, GuestIP{Addr: addr, Interface: string(row.Name), MAC: string(mac)})
			}
		}
		for _, a := range row.Addresses {
			if addr, err := netip.ParseAddr(string(a.IP)); err == nil {
				add(addr, row.MAC)
			}
		}
		for _, cidr := range []text{row.Inet, row.Inet6} {
			if prefix, err := netip.ParsePrefix(string(cidr)); err == nil && row.Addresses == nil {
				add(prefix.Addr(), row.HWAddr)
			}
		}
	}
	return ips
}
