package pve

// Counters are what a VM has done since its QEMU process began.
type Counters struct {
	// Drives is by slot. It is nil, which means unknown, when QEMU was slow to answer.
	Drives map[string]DriveCounters
	// Sent and Received are the bytes of all NICs.
	Sent, Received int64
}

// DriveCounters are the bytes that a VM has read from and written to one drive.
type DriveCounters struct{ Read, Written int64 }

type counterFields struct {
	NetIn, NetOut number
	BlockStat     map[string]struct {
		Read    number `json:"rd_bytes"`
		Written number `json:"wr_bytes"`
	}
}

func (f counterFields) counters() Counters {
	c := Counters{Sent: int64(f.NetOut), Received: int64(f.NetIn)}
	if len(f.BlockStat) > 0 {
		c.Drives = map[string]DriveCounters{}
	}
	for slot, drive := range f.BlockStat {
		c.Drives[slot] = DriveCounters{Read: int64(drive.Read), Written: int64(drive.Written)}
	}
	return c
}
