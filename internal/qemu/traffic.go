package qemu

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
)

const (
	pcapHeaderSize = 24
	// keptBytes of each packet is what even the shortest has, so all records have one size.
	keptBytes = 14
)

// packetLog counts the bytes that pass a NIC one way. QEMU has no such counter, but can write a capture file.
type packetLog struct {
	path           string
	packets, bytes int64
}

type packetRecord struct {
	Seconds, Microseconds, Kept, Length uint32
	Start                               [keptBytes]byte
}

// filter takes the queue as the network sees it: rx is what the guest sends.
func (l *packetLog) filter(nic, queue string) part {
	return part{object, nic + "-" + queue, arguments{"qom-type": "filter-dump", "netdev": nic, "queue": queue, "file": l.path, "maxlen": keptBytes}}
}

// catchUp adds the packets that are new in the file.
func (l *packetLog) catchUp() error {
	file, err := os.Open(l.path)
	if err != nil {
		return err
	}
	defer file.Close()
	var record packetRecord
	offset := pcapHeaderSize + l.packets*int64(binary.Size(record))
	for records := bufio.NewReader(io.NewSectionReader(file, offset, math.MaxInt64-offset)); ; l.packets++ {
		if err := binary.Read(records, binary.NativeEndian, &record); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
		l.bytes += int64(record.Length)
	}
}

// Traffic is the bytes that a guest has sent and received.
type Traffic struct{ Sent, Received int64 }

// Traffic returns the counters of each NIC, by its id.
func (m *Machine) Traffic() (map[string]Traffic, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := map[string]Traffic{}
	for id, l := range m.links {
		if err := errors.Join(l.sent.catchUp(), l.received.catchUp()); err != nil {
			return nil, err
		}
		all[id] = Traffic{l.sent.bytes, l.received.bytes}
	}
	return all, nil
}
