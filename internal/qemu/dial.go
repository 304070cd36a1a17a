package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"pve-operator/internal/clock"
)

const handshakePoll = 10 * time.Millisecond

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Dial connects to a TCP port of the guest, at one of its Addresses, through a port on loopback.
// QEMU accepts there whether or not the guest listens, so Dial waits until the guest has accepted too.
func (m *Machine) Dial(ctx context.Context, to netip.AddrPort) (*net.TCPConn, error) {
	f, err := m.addForward(to)
	if err != nil {
		return nil, err
	}
	defer m.removeForward(f)
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp4", netip.AddrPort{}, f.host)
	if err != nil {
		return nil, err
	}
	if err := m.awaitHandshake(ctx, conn, f.host); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// forward is a port on which QEMU listens for one connection. QEMU's table tells connections apart only by that port.
type forward struct {
	nic  string
	host netip.AddrPort
}

func (m *Machine) addForward(to netip.AddrPort) (forward, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, l := range m.links {
		if l.Address.Addr() != to.Addr() {
			continue
		}
		complaint, err := m.hmp(fmt.Sprintf("hostfwd_add %s tcp:%s:0-%s", id, loopback, to))
		if err != nil {
			return forward{}, err
		}
		sockets, err := m.sockets()
		for _, s := range sockets {
			if f := (forward{id, s.host}); s.state == listening && s.guest == to && !m.forwards[f] {
				m.forwards[f] = true
				return f, nil
			}
		}
		return forward{}, errors.Join(fmt.Errorf("QEMU does not forward %s: %s", to, strings.TrimSpace(complaint)), err)
	}
	return forward{}, fmt.Errorf("no NIC has the address %s", to.Addr())
}

// removeForward leaves the connection open.
func (m *Machine) removeForward(f forward) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, _ = m.hmp(fmt.Sprintf("hostfwd_remove %s tcp:%s", f.nic, f.host)) // A QEMU that has ended listens no more.
	delete(m.forwards, f)
}

func (m *Machine) awaitHandshake(ctx context.Context, conn *net.TCPConn, host netip.AddrPort) error {
	for {
		answered := isReadable(conn)
		sockets, err := m.sockets()
		if err != nil {
			return err
		}
		for _, s := range sockets {
			if s.host == host && (s.state == "ESTABLISHED" || s.state == "CLOSE_WAIT") {
				return nil
			}
		}
		if answered { // QEMU hung up, and has forgotten the connection.
			return syscall.ECONNREFUSED
		}
		if !clock.Sleep(ctx, handshakePoll) {
			return ctx.Err()
		}
	}
}

func isReadable(conn *net.TCPConn) (readable bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // It fails only on a closed connection.
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			readable = ready > 0
		})
	}
	return readable
}

// socket is a row of QEMU's table of TCP connections.
type socket struct {
	state       string
	host, guest netip.AddrPort
}

const listening = "HOST_FORWARD"

// sockets reads rows such as "TCP[HOST_FORWARD] 12 127.0.0.1 40001 192.0.2.20 22 0 0".
func (m *Machine) sockets() ([]socket, error) {
	table, err := m.hmp("info usernet")
	var sockets []socket
	for line := range strings.Lines(table) {
		if f := strings.Fields(line); len(f) >= 6 && strings.HasPrefix(f[0], "TCP[") {
			sockets = append(sockets, socket{strings.Trim(f[0][3:], "[]"), addrPort(f[2], f[3]), addrPort(f[4], f[5])})
		}
	}
	return sockets, err
}

func addrPort(address, port string) netip.AddrPort {
	addr, _ := netip.ParseAddr(address) // An address such as * matches no guest's.
	number, _ := strconv.ParseUint(port, 10, 16)
	return netip.AddrPortFrom(addr, uint16(number))
}

// hmp runs a command that QMP lacks through QEMU's human monitor.
func (m *Machine) hmp(line string) (string, error) {
	return query[string](m, monitorWait, "human-monitor-command", arguments{"command-line": line})
}
