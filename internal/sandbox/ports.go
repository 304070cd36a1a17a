package sandbox

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
)

func (s *Sandbox) reservePort() (string, error) {
	address, claim, err := ReservePort()
	if err == nil {
		s.closeLater(claim)
	}
	return address, err
}

// ReservePort finds a loopback address that stays free while its daemon
// restarts: below the ports that the kernel hands out, and claimed against
// other sandboxes by holding the UDP port of the same number.
func ReservePort() (address string, claim io.Closer, err error) {
	const first, count, tries = 20_000, 12_000, 100
	for range tries {
		address = "127.0.0.1:" + strconv.Itoa(first+rand.IntN(count))
		var udp net.PacketConn
		if udp, err = net.ListenPacket("udp", address); err != nil {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", address); err == nil {
			return address, udp, listener.Close()
		}
		_ = udp.Close()
	}
	return "", nil, fmt.Errorf("find a free port: %w", err)
}
