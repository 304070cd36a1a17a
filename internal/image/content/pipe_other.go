//go:build !linux

package content

import "syscall"

func growPipe(syscall.Conn) {}
