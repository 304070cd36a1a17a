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

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// A fakeAgent speaks the agents' protocol with no disk behind it, so that a test
// can lose its events, stall its jobs and let hours pass.
type fakeAgent struct {
	*fakeAgents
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

type fakeAgents struct {
	mu     sync.Mutex
	agents []*fakeAgent
	nfs    *folder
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

func (g *fakeAgents) add(t *testing.T, conn *nats.Conn, node string) *fakeAgent {
	p := &fakeAgent{fakeAgents: g, node: node, conn: conn, folders: []*folder{newFolder("local", false), g.nfs}}
	p.do(func() { g.agents = append(g.agents, p); p.revive() })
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

func (g *fakeAgents) do(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
}

func (p *fakeAgent) kill() { p.do(func() { p.dead = true }); pass(silence) }

func (p *fakeAgent) restart() { p.do(p.revive); pass(3 * time.Second) }

func (p *fakeAgent) revive() {
	p.dead, p.run, p.seq, p.reads, p.jobs = false, rand.Text(), 0, nil, map[string]*bus.AgentJobStatus{}
	p.beat()
}

func (p *fakeAgent) send(subject string, message any) {
	if data, _ := json.Marshal(message); !p.dead {
		_ = p.conn.Publish(subject, data)
	}
}

func (p *fakeAgent) header() bus.AgentHeader {
	return bus.AgentHeader{Version: bus.AgentFormat, Node: p.node, Run: p.run, Seq: p.seq}
}

func (p *fakeAgent) emit(event bus.AgentEvent) {
	p.seq++
	if event.AgentHeader = p.header(); !p.losesEvents {
		p.send(event.Kind.Subject(p.node), event)
	}
}

func (p *fakeAgent) view(f *folder) bus.NodeStorage {
	reported := f.NodeStorage
	if f.Shared && f.State == bus.StorageOnline && !slices.Contains(p.reads, f.ID) {
		reported.State = bus.StorageStandby
	}
	return reported
}

func (p *fakeAgent) beat() {
	beat := bus.Heartbeat{AgentHeader: p.header(), Reads: p.reads, WatchesGuests: true}
	if !p.noTransfers {
		beat.Transfer = &api.TransferEndpoint{URL: p.node}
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
func (p *fakeAgent) list() {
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

func (p *fakeAgent) folder(volume string) *folder {
	id, _, _ := strings.Cut(volume, ":")
	return p.folders[slices.IndexFunc(p.folders, func(f *folder) bool { return f.ID == id })]
}

func (p *fakeAgent) announce(kind bus.AgentEventKind, announced bus.ImageFile) {
	f := p.folder(announced.Volume)
	for _, other := range p.agents {
		if slices.Contains(other.folders, f) && other.view(f).State == bus.StorageOnline {
			other.emit(bus.AgentEvent{Kind: kind, File: &announced})
		}
	}
}

// put describes a file by its name. A bare name is on the storage local.
func (p *fakeAgent) put(where, content string, edits ...func(*bus.ImageFile)) bus.ImageFile {
	storage, name, found := strings.Cut(where, ":")
	if !found {
		storage, name = "local", where
	}
	use := image.UseOf(name)
	announced := bus.ImageFile{
		Volume: storage + ":" + string(use) + "/" + name, Storage: storage, Content: use, Name: name, Size: 1000, VirtualSize: 5000,
		Modified: time.Now().UTC(), Stamp: bus.FileStamp(rand.Text()), Digest: digest(content), ReadyFor: use,
		Format: map[image.Use]image.Format{image.UseDisk: image.FormatQCOW2, image.UseISO: image.FormatISO, image.UseTemplate: image.FormatTar}[use],
	}
	if image.Uncompressed(name) != name {
		announced.Compression = image.Compression(path.Ext(name)[1:])
	}
	if use == image.UseDisk && path.Ext(name) != ".qcow2" {
		announced.ReadyFor = ""
	}
	for _, edit := range edits {
		edit(&announced)
	}
	p.folder(announced.Volume).files[announced.Volume] = announced
	p.announce(bus.ImageAdded, announced)
	return announced
}

func (p *fakeAgent) drop(where, content string, edits ...func(*bus.ImageFile)) (volume string) {
	p.do(func() { volume = p.put(where, content, edits...).Volume })
	moment()
	return volume
}

func (p *fakeAgent) unlink(volume string) {
	announced := p.folder(volume).files[volume]
	delete(p.folder(volume).files, volume)
	p.announce(bus.ImageRemoved, announced)
}

func (p *fakeAgent) remove(volume string) { p.do(func() { p.unlink(volume) }); moment() }

func (p *fakeAgent) jobsStarted() (count int) {
	p.do(func() { count = len(p.started) })
	return count
}

func madeBy(how bus.MadeBy) func(*bus.ImageFile) {
	return func(announced *bus.ImageFile) { announced.Made = &bus.Provenance{By: how} }
}

func checksum(state image.VerifyState) func(*bus.ImageFile) {
	return func(announced *bus.ImageFile) { announced.Checksum.State = state }
}

func aged(age time.Duration) func(*bus.ImageFile) {
	return func(announced *bus.ImageFile) { announced.Modified = announced.Modified.Add(-age) }
}

func truncated(announced *bus.ImageFile) {
	announced.Rejection = image.Reject(image.ReasonTruncated, "the qcow2 is cut short")
}

func handle[Request, Result any](p *fakeAgent, msg *nats.Msg, call bus.AgentCall[Request, Result], answer func(Request) Result) {
	var request bus.AgentRequest[Request]
	if msg.Subject == call.Subject(p.node) && json.Unmarshal(msg.Data, &request) == nil {
		p.send(msg.Reply, bus.AgentReply[Result]{Version: bus.AgentFormat, Result: answer(request.Request)})
	}
}

func (p *fakeAgent) answer(msg *nats.Msg) {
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
	handle(p, msg, bus.AgentGrant, func(r bus.GrantRequest) api.TransferGrant {
		return api.TransferGrant{TransferEndpoint: api.TransferEndpoint{URL: p.node}, Digest: r.Digest}
	})
	handle(p, msg, bus.AgentSnippet, func(r bus.SnippetRequest) bus.SnippetResult {
		p.snippets = append(p.snippets, r.Storage+":"+r.Name)
		return bus.SnippetResult{}
	})
}

func (p *fakeAgent) runJob(job bus.AgentJob) bus.AgentJobStatus {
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

func (p *fakeAgent) make(job bus.AgentJob) bus.ImageFile {
	switch {
	case job.Prepare != nil:
		from := job.Prepare.Digest
		return p.put(job.Prepare.Storage+":"+from.Short()+".qcow2", "unpacked "+string(from), func(announced *bus.ImageFile) {
			announced.Made = &bus.Provenance{By: bus.MadeByPrepare, From: from}
		})
	case job.Pull != nil:
		tagged := image.Stem(job.Pull.To.Name) + ".pveop-" + digest(p.published).Short() + ".tar"
		file := p.put(job.Pull.To.Storage+":"+tagged, p.published, madeBy(bus.MadeByDownload), func(announced *bus.ImageFile) { announced.Name = job.Pull.To.Name })
		file.Pulled = digest("manifest " + p.published)
		return file
	case job.Copy != nil:
		return p.put(job.Copy.To.Storage+":"+job.Copy.To.Name, "", madeBy(bus.MadeByCopy), func(announced *bus.ImageFile) { announced.Digest = job.Copy.From.Digest })
	}
	return p.put(job.Download.To.Storage+":"+job.Download.To.Name, p.published, madeBy(bus.MadeByDownload))
}
