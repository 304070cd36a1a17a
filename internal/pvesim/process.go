package pvesim

import (
	"bytes"
	"io"
	"os"
	"time"

	"pve-operator/internal/qemu"
)

// Words in the first MiB of a boot volume that change how its guest behaves.
const (
	// WordNoAgent keeps the guest agent from answering, as on a blank disk.
	WordNoAgent = "sim:no-agent"
	// WordNoShutdown makes the guest ignore a request to shut down.
	WordNoShutdown = "sim:no-shutdown"
	// WordNoUnplug makes the guest refuse to give up a PCI device.
	WordNoUnplug = "sim:no-unplug"
	// WordExits makes a container's program end before its start has returned.
	WordExits = "sim:exits"
	// WordCrash makes the guest stop soon after each start.
	WordCrash = "sim:crash"
	// WordExecFails makes each program that the guest agent runs exit with 1.
	WordExecFails = "sim:exec-fails"
	// WordHang makes a VM's kernel panic: it writes and sends nothing, and obeys nothing.
	WordHang = "sim:hang"
	// WordNoCloudInit makes a VM ignore its vendor data.
	WordNoCloudInit = "sim:no-cloud-init"
	// WordNoMount makes a VM fail to mount what its vendor data names, and so power off.
	WordNoMount = "sim:no-mount"
)

const crashDelay = time.Second

// process is a running guest.
type process struct {
	pid     int
	started time.Time
	paused  bool
	// exited is closed when the guest stops.
	exited chan struct{}

	noAgent, noShutdown, noUnplug, execFails bool
	// programs holds the exit codes of what the guest agent ran, by pid.
	programs map[int]int
	// system is empty for a container.
	system system
	// machine is set if the guest really runs. It then obeys no words.
	machine *qemu.Machine
	// counted is what the machine had counted at its last migration.
	counted counters
}

// powerOn runs a guest from a volume, which may be nil. It checks nothing.
func (c *Cluster) powerOn(g *guest, boot *volume) {
	var head []byte
	event := PowerEvent{VMID: g.id, Node: g.node.name, Time: time.Now(), Running: true}
	if boot != nil {
		head, event.Boot = readHead(boot.file()), boot.id()
	}
	says := func(word string) bool { return bytes.Contains(head, []byte(word)) }
	p := &process{
		pid: c.nextPID(), started: event.Time, exited: make(chan struct{}), programs: map[int]int{},
		noAgent:    isBlank(head) || says(WordNoAgent) || says(WordCrash),
		noShutdown: says(WordNoShutdown), noUnplug: says(WordNoUnplug), execFails: says(WordExecFails),
	}
	staysOn := true
	if g.kind == kindVM {
		p.system, staysOn = c.bootSystem(g, says)
		if says(WordHang) {
			p.noAgent, p.noShutdown, p.noUnplug = true, true, true
		}
	}
	g.process = p
	c.powerChanged(g, event)
	if says(WordCrash) || !staysOn {
		c.after(crashDelay, func() {
			if g.process == p {
				c.powerOff(g)
				c.wakeHA()
				c.runPostStop(g)
			}
		})
	}
}

// powerOff ends a guest's process, if it has one, and does nothing else.
func (c *Cluster) powerOff(g *guest) {
	if g.isRunning() {
		if m := g.machine(); m != nil {
			m.Kill()
		}
		close(g.process.exited)
		g.process = nil
		c.powerChanged(g, PowerEvent{VMID: g.id, Node: g.node.name, Time: time.Now()})
	}
}

func (p *process) reset() error {
	if p.machine == nil {
		return nil
	}
	return p.machine.Reset()
}

func (p *process) setPaused(paused bool) error {
	changed := p.paused != paused
	switch p.paused = paused; {
	case p.machine == nil || !changed:
		return nil
	case paused:
		return p.machine.Pause()
	}
	return p.machine.Resume()
}

func (c *Cluster) powerChanged(g *guest, event PowerEvent) {
	c.history.addPower(event)
	c.statistics.touch(g)
}

func isBlank(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

// readHead returns the data in the first MiB of a file, or nothing if it is unreadable.
func readHead(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	var head bytes.Buffer
	_ = eachExtent(file, mib, func(offset, length int64) error {
		_, err := head.ReadFrom(io.NewSectionReader(file, offset, length))
		return err
	})
	return head.Bytes()
}

func (g *guest) status() string {
	if g.isRunning() {
		return "running"
	}
	return "stopped"
}

func (g *guest) uptime() int {
	if !g.isRunning() {
		return 0
	}
	return int(time.Since(g.process.started).Seconds())
}
