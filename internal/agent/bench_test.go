package agent_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/testkit/shared"
)

// These run the built program, and each time also a native tool on the same file.
// "x-native" is the agent's speed as a multiple of the tool's.

// benchDisk is a raw disk that is like a system's: a quarter each of noise and
// zeros, and the rest text.
func benchDisk(size int) []byte {
	data := make([]byte, 0, size)
	for i := 0; len(data) < size; i++ {
		block := noise(byte(i), 1<<20)
		data = append(data, block...)
		data = fmt.Appendf(data, "%x", block)
		data = append(data, make([]byte, 1<<20)...)
	}
	return data
}

func benchNode(c *cluster, name string) (*node, *os.Process) {
	n := c.node(name)
	return n, n.spawn(n.command("--rescan", "30s"))
}

// race times the agent and a native command in turn.
type race struct {
	*testing.B
	size          int
	agent, native time.Duration
}

func (r *race) run(agent func(), script string, args ...string) {
	start := time.Now()
	agent()
	r.agent += time.Since(start)
	start = time.Now()
	if output, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput(); err != nil {
		r.Fatalf("%s: %v: %s", script, err, output)
	}
	r.native += time.Since(start)
}

func (r *race) report() {
	r.ReportMetric(0, "ns/op")
	r.ReportMetric(float64(r.N*r.size>>20)/r.agent.Seconds(), "MiB/s")
	r.ReportMetric(r.native.Seconds()/r.agent.Seconds(), "x-native")
}

func (n *node) discard(file bus.ImageFile) {
	n.check(os.Remove(n.pathOf(file)))
	n.file(bus.ImageRemoved, file.Volume)
}

// BenchmarkAnnounce is the time from a small file's last byte to its event.
func BenchmarkAnnounce(b *testing.B) {
	n, _ := benchNode(newCluster(b), "pve1")
	for i := 0; b.Loop(); i++ {
		n.drop(fmt.Sprint(i, ".qcow2"), disk("a"))
	}
}

// BenchmarkRead goes from a file's arrival to its event. "x-native-read" leaves
// out the wait for it to be complete, by the agent's own clock.
func BenchmarkRead(b *testing.B) {
	openssl := shared.Program(b, "openssl")
	n, process := benchNode(newCluster(b), "pve1")
	r := race{B: b, size: 1 << 30}
	n.write("a.raw", benchDisk(r.size))
	for b.Loop() {
		var file bus.ImageFile
		r.run(func() {
			n.check(os.Link(n.path("a.raw"), n.path("local/import/a.raw")))
			file = n.file(bus.ImageAdded, "local:import/a.raw")
		}, `"$1" dgst -sha256 "$2"`, openssl, n.path("a.raw"))
		n.discard(file)
	}
	r.report()
	b.ReportMetric(r.native.Seconds()/n.scrape("pveop_agent_hash_duration_seconds_sum"), "x-native-read")
	reportMemory(b, process)
}

func BenchmarkUnpack(b *testing.B) {
	for tool, size := range map[string]int{"zstd": 512 << 20, "xz": 64 << 20} {
		b.Run(tool, func(b *testing.B) {
			n, process := benchNode(newCluster(b), "pve1")
			source := n.drop("a.raw."+tool[:min(3, len(tool))], packed(b, tool, benchDisk(size)))
			r := race{B: b, size: size}
			for b.Loop() {
				var file bus.ImageFile
				r.run(func() { file = n.done(prepare(source, image.UseDisk)) },
					`"$1" -dq --stdout "$2" >"$3"; sync "$3"`, tool, n.pathOf(source), n.path("native"))
				n.discard(file)
				n.check(os.Remove(n.path("native")))
			}
			r.report()
			reportMemory(b, process)
		})
	}
}

// BenchmarkCopy has curl fetch the same file over HTTPS from Go's file server.
func BenchmarkCopy(b *testing.B) {
	curl := shared.Program(b, "curl")
	c := newCluster(b)
	from, _ := benchNode(c, "pve1")
	to, process := benchNode(c, "pve2")
	r := race{B: b, size: 512 << 20}
	source := from.drop("a.raw", benchDisk(r.size))
	server := httptest.NewTLSServer(http.FileServer(http.Dir(from.path("local/import"))))
	defer server.Close()
	for b.Loop() {
		var file bus.ImageFile
		r.run(func() { file = to.done(from.offer(source)) },
			`"$1" -fsSk --noproxy '*' -o "$3" "$2"; sync "$3"`, curl, server.URL+"/a.raw", to.path("native"))
		to.discard(file)
		to.check(os.Remove(to.path("native")))
	}
	r.report()
	reportMemory(b, process)
}

// BenchmarkTenThousandFiles times the first reading of them, and then a restart.
func BenchmarkTenThousandFiles(b *testing.B) {
	const count = 10_000
	for b.Loop() {
		n := newCluster(b).node("pve1")
		n.fill(count)
		for _, phase := range []string{"first", "cached"} {
			n.stop()
			cmd := n.command("--rescan", "30s")
			start := time.Now()
			n.spawn(cmd)
			want(b, "files", len(n.inventory("local")), count)
			b.ReportMetric(time.Since(start).Seconds(), "s-"+phase)
			b.ReportMetric(peakMemory(b, cmd.Process), "peak-MiB-"+phase)
		}
	}
	b.ReportMetric(0, "ns/op")
}

func BenchmarkIdle(b *testing.B) {
	for _, count := range []int{1, 10_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			n := newCluster(b).node("pve1")
			n.fill(count)
			process := n.spawn(n.command("--rescan", "30s"))
			want(b, "files", len(n.inventory("local")), count)
			for b.Loop() {
				reportIdleCPU(b, n)
			}
			reportMemory(b, process)
			b.ReportMetric(0, "ns/op")
		})
	}
}

func (n *node) fill(files int) {
	for i := range files {
		n.write(fmt.Sprintf("local/import/debian-13-genericcloud-amd64-20260712-%d.raw", i), imagetest.Raw(fmt.Append(nil, i), 4096))
	}
}

func reportIdleCPU(b *testing.B, n *node) {
	const metric, idle = "process_cpu_seconds_total", time.Minute
	before := n.scrape(metric)
	time.Sleep(idle)
	b.ReportMetric(100*(n.scrape(metric)-before)/idle.Seconds(), "%cpu-idle")
}

// scrape returns a metric of the built program.
func (n *node) scrape(name string) float64 {
	response, err := http.Get("http://" + n.heartbeat("anything", func(bus.Heartbeat) bool { return true }).MetricsAddress + "/metrics")
	n.check(err)
	defer response.Body.Close()
	var text bytes.Buffer
	_, err = text.ReadFrom(response.Body)
	n.check(err)
	return numberAfter(n, "\n"+name, text.String())
}

func reportMemory(b *testing.B, process *os.Process) {
	b.ReportMetric(peakMemory(b, process), "peak-MiB")
}

func peakMemory(b *testing.B, process *os.Process) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
	if err != nil {
		b.Fatal(err)
	}
	return numberAfter(b, "VmHWM:", string(status)) / 1024
}

func numberAfter(tb testing.TB, label, text string) float64 {
	_, rest, _ := strings.Cut(text, label)
	var number float64
	if _, err := fmt.Sscan(rest, &number); err != nil {
		tb.Fatalf("no number follows %q: %v", label, err)
	}
	return number
}
