package catalog_test

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// A puppet speaks the agents' protocol with no disk behind it, so that a test
// can lose its events, stall its jobs and let hours pass.
type puppet struct {
	*troupe
	node    string
	conn    *nats.Conn
	folders []*folder
	run     string
	seq     uint64
	reads   []string
	jobs    map[string]*bus.AgentJobStatus

	dead, losesEvents, noTransfers bool
	jobTakes                       time.Duration
	jobError                       *bus.AgentError
	// The requests that it got.
	started  []bus.AgentJob
	canceled int
	snippets []string
}

type troupe struct {
	mu      sync.Mutex
	puppets []*puppet
	nfs     *folder
	// published is the content that a download gets.
	published string
}

type folder struct {
	bus.NodeStorage
	files   map[string]bus.ImageFile
	pending []string
}

func newFolder(id string, shared bool) *folder {
	return &folder{
		NodeStorage: bus.NodeStorage{ID: id, Shared: shared, State: bus.StorageOnline, Content: []string{"import", "iso", "vztmpl", "snippets"}},
		files:       map[string]bus.ImageFile{},
	}
}

func (g *troupe) add(t *testing.T, conn *nats.Conn, node string) *puppet {
	p := &puppet{troupe: g, node: node, conn: conn, folders: []*folder{newFolder("local", false), g.nfs}}
	p.do(func() { g.puppets = append(g.puppets, p); p.revive() })
	for _, subject := range []string{bus.AllAgentsInventory, "pve.agent." + node + ".>"} {
		if _, err := conn.Subscribe(subject, func(msg *nats.Msg) { p.do(func() { p.answer(msg) }) }); err != nil {
			t.Fatal(err)
		}
	}
	go func() {
		for {
			select {
			case <-t.Context().Done():
				return
			case <-time.After(bus.HeartbeatInterval):
				p.do(p.beat)
			}
		}
	}()
	return p
}

func (g *troupe) do(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
}

func (p *puppet) kill() { p.do(func() { p.dead = true }); pass(silence) }

func (p *puppet) restart() { p.do(p.revive); pass(3 * time.Second) }

func (p *puppet) revive() {
	p.dead, p.run, p.seq, p.reads, p.jobs = false, rand.Text(), 0, nil, map[string]*bus.AgentJobStatus{}
	p.beat()
}

func (p *puppet) send(subject string, message any) {
	if data, _ := json.Marshal(message); !p.dead {
		_ = p.conn.Publish(subject, data)
	}
}

func (p *puppet) header() bus.AgentHeader {
	return bus.AgentHeader{Version: bus.AgentFormat, Node: p.node, Run: p.run, Seq: p.seq}
}

func (p *puppet) emit(event bus.AgentEvent) {
	p.seq++
	if event.AgentHeader = p.header(); !p.losesEvents {
		p.send(event.Kind.Subject(p.node), event)
	}
}

func (p *puppet) view(f *folder) bus.NodeStorage {
	storage := f.NodeStorage
	if f.Shared && f.State == bus.StorageOnline && !slices.Contains(p.reads, f.ID) {
		storage.State = bus.StorageStandby
	}
	return storage
}

func (p *puppet) beat() {
	beat := bus.Heartbeat{AgentHeader: p.header(), Reads: p.reads, WatchesGuests: true}
	if !p.noTransfers {
		beat.Transfer = &bus.TransferEndpoint{URL: p.node}
	}
	for _, f := range p.folders {
		beat.Storages = append(beat.Storages, p.view(f))
	}
	for _, job := range p.jobs {
		if job.State == bus.AgentJobRunning {
			beat.Jobs = append(beat.Jobs, *job)
		}
	}
	p.send(bus.HeartbeatSubject(p.node), beat)
}

// list sends the inventory, two files to a page.
func (p *puppet) list() {
	var ids []string
	for _, f := range p.folders {
		ids = append(ids, f.ID)
	}
	for _, f := range p.folders {
		pages := [][]bus.ImageFile{nil}
		if p.view(f).State == bus.StorageOnline {
			pages = slices.AppendSeq(pages, slices.Chunk(slices.Collect(maps.Values(f.files)), 2))
		}
		for i, files := range pages {
			page := &bus.InventoryPage{Storage: p.view(f), Storages: ids, Page: i + 1, Pages: len(pages), Files: files}
			if i == 0 {
				page.Pending = f.pending
			}
			p.emit(bus.AgentEvent{Kind: bus.InventorySent, Inventory: page})
		}
	}
}

func (p *puppet) folder(volume string) *folder {
	id, _, _ := strings.Cut(volume, ":")
	return p.folders[slices.IndexFunc(p.folders, func(f *folder) bool { return f.ID == id })]
}

func (p *puppet) announce(kind bus.AgentEventKind, file bus.ImageFile) {
	f := p.folder(file.Volume)
	for _, other := range p.puppets {
		if slices.Contains(other.folders, f) && other.view(f).State == bus.StorageOnline {
			other.emit(bus.AgentEvent{Kind: kind, File: &file})
		}
	}
}

// put describes a file by its name. A bare name is on the storage local.
func (p *puppet) put(where, content string, edits ...func(*bus.ImageFile)) bus.ImageFile {
	storage, name, found := strings.Cut(where, ":")
	if !found {
		storage, name = "local", where
	}
	use := image.UseOf(name)
	file := bus.ImageFile{
		Volume: storage + ":" + string(use) + "/" + name, Storage: storage, Content: use, Name: name, Size: 1000, VirtualSize: 5000,
		Modified: time.Now().UTC(), Stamp: bus.FileStamp(rand.Text()), Digest: digest(content), ReadyFor: use,
		Format: map[image.Use]image.Format{image.UseDisk: image.FormatQCOW2, image.UseISO: image.FormatISO, image.UseTemplate: image.FormatTar}[use],
	}
	if image.Uncompressed(name) != name {
		file.Compression = image.Compression(path.Ext(name)[1:])
	}
	if use == image.UseDisk && path.Ext(name) != ".qcow2" {
		file.ReadyFor = ""
	}
	for _, edit := range edits {
		edit(&file)
	}
	p.folder(file.Volume).files[file.Volume] = file
	p.announce(bus.ImageAdded, file)
	return file
}

func (p *puppet) drop(where, content string, edits ...func(*bus.ImageFile)) (volume string) {
	p.do(func() { volume = p.put(where, content, edits...).Volume })
	moment()
	return volume
}

func (p *puppet) unlink(volume string) {
	file := p.folder(volume).files[volume]
	delete(p.folder(volume).files, volume)
	p.announce(bus.ImageRemoved, file)
}

func (p *puppet) remove(volume string) { p.do(func() { p.unlink(volume) }); moment() }

func (p *puppet) jobsStarted() (count int) {
	p.do(func() { count = len(p.started) })
	return count
}

func madeBy(how bus.MadeBy) func(*bus.ImageFile) {
	return func(file *bus.ImageFile) { file.Made = &bus.Provenance{By: how} }
}

func checksum(state image.VerifyState) func(*bus.ImageFile) {
	return func(file *bus.ImageFile) { file.Checksum.State = state }
}

func aged(age time.Duration) func(*bus.ImageFile) {
	return func(file *bus.ImageFile) { file.Modified = file.Modified.Add(-age) }
}

func truncated(file *bus.ImageFile) {
	file.Rejection = image.Reject(image.ReasonTruncated, "the qcow2 is cut short")
}

func handle[Request, Result any](p *puppet, msg *nats.Msg, call bus.AgentCall[Request, Result], answer func(Request) Result) {
	var request bus.AgentRequest[Request]
	if msg.Subject == call.Subject(p.node) && json.Unmarshal(msg.Data, &request) == nil {
		p.send(msg.Reply, bus.AgentReply[Result]{Version: bus.AgentFormat, Result: answer(request.Request)})
	}
}

func (p *puppet) answer(msg *nats.Msg) {
	type none = struct{}
	if p.dead {
		return
	}
	if strings.HasSuffix(msg.Subject, ".inventory") {
		p.beat()
		p.list()
	}
	handle(p, msg, bus.AgentInventory, func(none) none { return none{} })
	handle(p, msg, bus.AgentAssign, func(r bus.AssignRequest) none { p.reads = r.Reads; p.list(); return none{} })
	handle(p, msg, bus.AgentCancelJob, func(bus.CancelAgentJobRequest) none { p.canceled++; return none{} })
	handle(p, msg, bus.AgentPrune, func(r bus.StampedVolume) none { p.unlink(r.Volume); return none{} })
	handle(p, msg, bus.AgentRunJob, p.runJob)
	handle(p, msg, bus.AgentConfirm, func(r bus.StampedVolume) bus.Confirmation {
		return bus.Confirmation{Unchanged: p.folder(r.Volume).files[r.Volume].Stamp == r.Stamp}
	})
	handle(p, msg, bus.AgentGrant, func(r bus.GrantRequest) bus.TransferGrant {
		return bus.TransferGrant{TransferEndpoint: bus.TransferEndpoint{URL: p.node}, Digest: r.Digest}
	})
	handle(p, msg, bus.AgentSnippet, func(r bus.SnippetRequest) bus.SnippetResult {
		p.snippets = append(p.snippets, r.Storage+":"+r.Name)
		return bus.SnippetResult{}
	})
}

func (p *puppet) runJob(job bus.AgentJob) bus.AgentJobStatus {
	if state := p.jobs[job.ID]; state != nil {
		return *state
	}
	state := &bus.AgentJobStatus{ID: job.ID, State: bus.AgentJobRunning}
	if p.jobError == nil {
		state.Bytes, state.Total = 1, 2
	}
	p.jobs[job.ID], p.started = state, append(p.started, job)
	time.AfterFunc(cmp.Or(p.jobTakes, time.Millisecond), func() {
		p.do(func() {
			if p.dead || p.jobs[job.ID] != state {
				return
			}
			if state.State, state.Error = bus.AgentJobFailed, p.jobError; p.jobError == nil {
				state.State, state.File = bus.AgentJobDone, new(p.make(job))
			}
			p.emit(bus.AgentEvent{Kind: bus.AgentJobEnded, Job: state})
		})
	})
	return *state
}

func (p *puppet) make(job bus.AgentJob) bus.ImageFile {
	switch {
	case job.Prepare != nil:
		from := job.Prepare.Digest
		return p.put(job.Prepare.Storage+":"+from.Short()+".qcow2", "unpacked "+string(from), func(file *bus.ImageFile) {
			file.Made = &bus.Provenance{By: bus.MadeByPrepare, From: from}
		})
	case job.Copy != nil:
		return p.put(job.Copy.To.Storage+":"+job.Copy.To.Name, "", madeBy(bus.MadeByCopy), func(file *bus.ImageFile) { file.Digest = job.Copy.From.Digest })
	}
	return p.put(job.Download.To.Storage+":"+job.Download.To.Name, p.published, madeBy(bus.MadeByDownload))
}
