// Package qemutest makes guests that fit in a boot sector, so that a test of QEMU needs no Linux.
package qemutest

import (
	"slices"
	"testing"

	"pve-operator/internal/qemu"
	"pve-operator/internal/testkit/shared"
)

// Host returns this machine's QEMU, with emulation. Without QEMU it skips the test.
func Host(tb testing.TB) *qemu.Host {
	tb.Helper()
	shared.Program(tb, "qemu-system-x86_64")
	shared.Program(tb, "qemu-img")
	host, err := qemu.Find(qemu.TCG)
	if err != nil {
		tb.Fatal(err)
	}
	return host
}

// Code is a step of a boot sector, in 16-bit x86. SeaBIOS puts ACPI's registers at port 0x600.
type Code string

const (
	// CopySelf writes the boot sector to the second sector of its disk.
	CopySelf Code = "\x31\xc0\x8e\xc0\xbb\x00\x7c" + // xor ax, ax; mov es, ax; mov bx, 0x7c00
		"\xb8\x01\x03\xb9\x02\x00\xba\x80\x00\xcd\x13" // write one sector at 0/0/2 of drive 0x80
	// EnableACPI has the power button noted from then on.
	EnableACPI Code = "\xb0\xf1\xe6\xb2" + // out 0xb2, 0xf1
		"\x52\xba\x02\x06\xb8\x00\x01\xef\x5a" // push dx; out 0x602, 0x100; pop dx, which names the boot drive
	// AwaitPowerButton needs EnableACPI.
	AwaitPowerButton Code = "\xba\x00\x06\xfb" + // mov dx, 0x600; sti
		"\xf4\xed\xf6\xc4\x01\x74\xf9" // hlt; in ax, dx; test ah, 1; jz back to hlt
	// PowerOff ends QEMU.
	PowerOff Code = "\xba\x04\x06\xb8\x00\x20\xef" // out 0x604, 0x2000

	halt Code = "\xf4\xeb\xfd" // hlt, for ever
)

// Print writes a short text to the first serial port.
func Print(text string) Code {
	code := []byte("\xba\xf8\x03") // mov dx, 0x3f8
	for _, b := range []byte(text) {
		code = append(code, 0xb0, b, 0xee) // mov al, b; out dx, al
	}
	return Code(code)
}

// Disk returns a raw image of 1 MiB whose boot sector takes the steps, and then halts.
func Disk(steps ...Code) []byte {
	disk, at := make([]byte, 1<<20), 0
	for _, step := range slices.Concat(steps, []Code{halt}) {
		at += copy(disk[at:510], step)
	}
	copy(disk[510:], "\x55\xaa")
	return disk
}
