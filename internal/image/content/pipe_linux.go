package content

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// growPipe lets an unpacker run ahead while its output is being written.
func growPipe(pipe syscall.Conn) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 1<<20) })
	}
}
