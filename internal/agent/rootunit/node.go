package rootunit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// What a Unit is given on a real node.

// RunCommand runs pct or qm, with no shell and none of the caller's environment.
func RunCommand(ctx context.Context, command []string) error {
	cmd := exec.CommandContext(ctx, "/usr/sbin/"+command[0], command[1:]...)
	cmd.Env, cmd.WaitDelay = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "LC_ALL=C.UTF-8"}, time.Second
	output, err := cmd.CombinedOutput()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return errors.New(cmp.Or(strings.TrimSpace(string(output)), err.Error()))
}

var inAgentsUnit = regexp.MustCompile(`(?m)^0::/system\.slice/pve-agent\.service$`)

// AdmitAgent accepts only root's processes in the agent's unit. The socket's mode alone
// would let in any confined service that runs as root.
func AdmitAgent(conn net.Conn) error {
	peer, err := peerOf(conn)
	if err != nil {
		return fmt.Errorf("identify the caller: %w", err)
	}
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", peer.Pid)) // One that has ended is in none.
	if peer.Uid != 0 || !inAgentsUnit.Match(groups) {
		return fmt.Errorf("pve-agent-root answers only pve-agent.service, and process %d is not part of that", peer.Pid)
	}
	return nil
}

func peerOf(conn net.Conn) (peer *unix.Ucred, err error) {
	socket, isUnix := conn.(*net.UnixConn)
	if !isUnix {
		return nil, errors.New("it is not on a Unix socket")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(controlErr, err)
}
