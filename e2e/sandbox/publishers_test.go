package sandbox_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/nats-io/nats.go"

	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
)

// This file knows only what docs/nats.md and the schemas say, and uses none of our types.

// object is any JSON message.
type object map[string]any

// at follows a path of keys, and prints what is there.
func (o object) at(path ...string) string {
	var value any = map[string]any(o)
	for _, key := range path {
		fields, _ := value.(map[string]any)
		value = fields[key]
	}
	return strings.Replace(fmt.Sprint(value), "<nil>", "", 1)
}

func (o object) list(key string) (items []object) {
	values, _ := o[key].([]any)
	for _, value := range values {
		items = append(items, value.(map[string]any))
	}
	return items
}

// publisher owns the set of its name, with one Image and one VM of that name.
type publisher struct {
	*testing.T
	name               string
	conn               *nats.Conn
	verdicts, statuses *nats.Subscription
	sent               int
}

func (p *publisher) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

// read checks a message against its schema.
func (p *publisher) read(schema string, data []byte) object {
	p.Helper()
	var s jsonschema.Schema
	var o map[string]any
	text, err := os.ReadFile("../../schema/messages/" + schema + ".json")
	p.check(errors.Join(err, json.Unmarshal(text, &s), json.Unmarshal(data, &o)))
	resolved, err := s.Resolve(nil)
	p.check(err)
	if err := resolved.Validate(o); err != nil {
		p.Fatalf("%v:\n%s", err, data)
	}
	return o
}

func (p *publisher) request(verb, requestSchema, body, replySchema string) object {
	p.Helper()
	p.read(requestSchema, []byte(body))
	reply, err := p.conn.Request("pve.api."+verb, []byte(body), time.Minute)
	p.check(err)
	if reply.Header.Get("Nats-Service-Error-Code") != "" {
		replySchema = "Error"
	}
	return p.read(replySchema, reply.Data)
}

// publish returns the verdict on its own message.
func (p *publisher) publish(documents string, prune bool) object {
	p.Helper()
	p.sent++
	id := fmt.Sprint(p.name, "-", p.sent)
	header := nats.Header{"Nats-Msg-Id": {id}, "Pve-Set": {p.name}, "Pve-Prune": {fmt.Sprint(prune)}}
	answer, err := p.conn.RequestMsg(&nats.Msg{Subject: "pve.desired", Header: header, Data: []byte(strings.ReplaceAll(documents, "NAME", p.name))}, time.Minute)
	p.check(err)
	var ack object
	p.check(json.Unmarshal(answer.Data, &ack))
	for {
		message, err := p.verdicts.NextMsg(time.Minute)
		p.check(err)
		if verdict := p.read("Audit", message.Data); verdict.at("id") == id {
			p.want("the sequence", verdict.at("sequence"), ack.at("seq"))
			return verdict
		}
	}
}

// await returns the first status of its VM that is about a generation, has a phase, and runs a file.
func (p *publisher) await(generation, phase, file string) object {
	p.Helper()
	for {
		message, err := p.statuses.NextMsg(3 * time.Minute)
		p.check(err)
		r := p.read("Resource", message.Data)
		if r.at("status", "observedGeneration") == generation && r.at("status", "phase") == phase && strings.HasSuffix(r.at("status", "file"), file) {
			return r
		}
	}
}

func (p *publisher) want(what, got, want string) {
	p.Helper()
	if got != want {
		p.Fatalf("%s is %q, want %q", what, got, want)
	}
}

func TestTwoPublishersDriveAWholeLifeWithABareClient(t *testing.T) {
	t.Parallel()
	const image = "{kind: Image, name: NAME, match: NAME-*.raw}\n---\n"
	vm := func(options string) string {
		return image + "{kind: VM, name: NAME, node: pve1, onNewImage: replace, health: {timeout: 5s}, config: {agent: true, " + options +
			", scsi0: {image: NAME, storage: data, size: 1G}, scsi1: {name: data, storage: data, size: 1G}}}"
	}
	box := sandboxtest.Start(t, sandbox.Config{})
	life := func(p *publisher) {
		addImage := func(version, words string) {
			box.In(p.T).AddImage("pve1", "local", "import/"+p.name+"-"+version+".raw", sandboxtest.Disk(p.name+version+words))
		}
		cursor := p.request("events", "EventsRequest", `{"limit": 1}`, "EventsReply").at("cursor")
		addImage("1", "")
		p.want("the generation", p.publish(vm("tags: one"), false).list("results")[1].at("generation"), "1")
		p.await("1", "Ready", "-1.raw")

		rejected := p.publish(vm("tgas: two"), false)
		p.want("the verdict", rejected.at("type")+" "+rejected.at("code")+" "+rejected.list("problems")[0].at("field"), "rejected 400 config.tgas")
		p.want("the generation", p.publish(vm("tags: two"), false).list("results")[1].at("generation"), "2")
		vmid, _ := strconv.Atoi(p.await("2", "Ready", "-1.raw").at("status", "vmid"))
		guest, _ := box.Cluster.Guest(vmid)
		p.want("what is in force once that is Ready", guest.Config["tags"], "two")

		addImage("2", "")
		p.await("2", "Ready", "-2.raw")
		addImage("3", " sim:no-agent")
		p.want("the failure", p.await("2", "Failed", "-2.raw").at("status", "reason"), "RolledBack")

		removal := map[string]string{"shop": image, "blog": image + "{kind: VM, name: NAME, state: absent}"}[p.name]
		p.want("the result", p.publish(removal, p.name == "shop").list("results")[1].at("result"), "deleted")
		p.await("2", "Gone", "")
		p.want("get's answer", p.request("get", "GetRequest", `{"kind": "vm", "name": "`+p.name+`"}`, "GetReply").at("code"), "404")
		kept := p.request("get", "GetRequest", `{"kind": "disk", "set": "`+p.name+`"}`, "GetReply").list("resources")
		p.want("what is kept", kept[0].at("name"), p.name+"-data")

		// A subscriber that has heard none of this catches up, a few events at a time.
		var story []string
		for more := true; more; {
			reply := p.request("events", "EventsRequest", `{"limit": 7, "after": "`+cursor+`"}`, "EventsReply")
			cursor, more = reply.at("cursor"), len(reply.list("events")) > 0
			for _, event := range reply.list("events") {
				if subject := event.at("subject"); subject == "pve.audit.accepted.vm."+p.name || subject == "pve.audit.gone.vm."+p.name {
					story = append(story, event.at("data", "message")+event.at("data", "fields"))
				}
			}
		}
		p.want("the story", strings.Join(story, "; "), "the document was created; the document was updated[config.tags]; the document was deleted; it was deleted")
	}
	var both sync.WaitGroup
	for _, name := range []string{"shop", "blog"} {
		both.Go(func() {
			t.Run(name, func(t *testing.T) {
				conn, err := nats.Connect(box.NATSURL)
				p := &publisher{T: t, name: name, conn: conn}
				p.check(err)
				defer conn.Close()
				p.verdicts, err = conn.SubscribeSync("pve.audit.*")
				p.check(err)
				p.statuses, err = conn.SubscribeSync("pve.status.vm." + name)
				p.check(err)
				life(p)
			})
		})
	}
	both.Wait()
}
