//go:build !linux

package content

import "syscall"

func widen(syscall.Conn) {}
