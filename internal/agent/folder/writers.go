package folder

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Writers is what the kernel knows about processes that write to a file.
type Writers int

// The values of Writers.
const (
	WritersUnknown Writers = iota
	WritersNone
	WritersPresent
)

// WritersOf asks whether anyone has a file open for writing, by taking a read
// lease, which the kernel grants only if nobody does. That holds for writers
// who opened it before the agent started, which inotify cannot tell.
func WritersOf(file *os.File) Writers {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &stat) != nil || isRemote(&stat) {
		return WritersUnknown
	}
	switch _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK); {
	case err == nil:
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file also ends it
		return WritersNone
	case errors.Is(err, unix.EAGAIN):
		return WritersPresent
	default:
		return WritersUnknown
	}
}
