package server

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/api"
	"pve-operator/internal/bus"
)

func TestEachRoleReachesItsSubjectsAndNoOthers(t *testing.T) {
	b := start(t, Config{})
	read := []string{"pve.api.get", "pve.api.plan", "pve.api.events"}
	apply := append(slices.Clone(read), "pve.api.apply", "pve.api.delete", "pve.api.rebuild", "pve.desired")
	admin := append(slices.Clone(apply), "pve.api.dump", "pve.api.credentials")
	agent := []string{"pve.event.pve1.image.added", "pve.presence.pve1"}
	all := slices.Concat(admin, agent, []string{
		"pve.event.pve2.image.added", "pve.presence.pve2", "pve.agent.pve2.prune", "pve.agent-all.inventory",
		"pve.status.vm.web", "pve.audit.write", "$KV.state.key", "$JS.API.STREAM.DELETE.PVE_AUDIT",
	})
	for name, test := range map[string]struct {
		role api.Role
		want []string
	}{"viewer": {api.RoleRead, read}, "ci": {api.RoleApply, apply}, "root": {api.RoleAdmin, admin}, "pve1": {api.RoleAgent, agent}} {
		conn := b.client(name, test.role)
		heard := listen(b.own, ">")
		for _, subject := range all {
			check(conn.Publish(subject, nil))
		}
		if got := heard(conn); !slices.Equal(got, test.want) {
			t.Errorf("role %s reached %q, want %q", test.role, got, test.want)
		}
		if bus.Denied(conn) == nil {
			t.Errorf("role %s was not told of the refusals", test.role)
		}
	}
}

func TestClientsHearOnlyWhatIsMeantForThem(t *testing.T) {
	b := start(t, Config{})
	viewer, pve1, pve2, admin := b.client("viewer", api.RoleRead), b.client("pve1", api.RoleAgent), b.client("pve2", api.RoleAgent), b.client("root", api.RoleAdmin)
	viewerHeard, agentHeard := listen(viewer, ">"), listen(pve1, ">")

	must(bus.Call[string](deadline(t), admin, api.VerbDump, ""))
	check(admin.Publish("pve.desired", nil))
	events := must(viewer.SubscribeSync("pve.event.pve2.>"))
	check(viewer.Flush())
	check(pve2.Publish("pve.event.pve2.inventory", nil))
	must(events.NextMsg(patience))
	for _, subject := range []string{"pve.status.vm.web", "pve.audit.write", "pve.agent.pve2.grant", "pve.agent.pve1.grant", "pve.agent-all.inventory", "$KV.state.key"} {
		check(b.own.Publish(subject, nil))
	}
	if got, want := viewerHeard(admin, b.own), []string{"pve.event.pve2.inventory", "pve.status.vm.web", "pve.audit.write"}; !slices.Equal(got, want) {
		t.Errorf("the reader heard %q, want %q", got, want)
	}
	if got, want := agentHeard(), []string{"pve.agent.pve1.grant", "pve.agent-all.inventory"}; !slices.Equal(got, want) {
		t.Errorf("the agent heard %q, want %q", got, want)
	}
}

func TestReplySubjectsStayInTheSendersAccount(t *testing.T) {
	b := start(t, Config{})
	js := must(jetstream.New(b.own))
	must(js.CreateStream(deadline(t), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{bus.AllAgentEvents}}))
	for subject, conn := range map[string]*nats.Conn{"pve.event.pve1.inventory": b.client("pve1", api.RoleAgent), "pve.api.get": b.client("viewer", api.RoleRead)} {
		for _, reply := range []string{"$KV.state.key", "pve.desired", "pve.api.delete", "pve.event.pve2.inventory"} {
			heard, answers := listen(b.own, reply), must(conn.SubscribeSync(reply))
			check(conn.PublishRequest(subject, reply, nil))
			must(answers.NextMsg(patience))
			if got := heard(conn); got != nil {
				t.Errorf("the answer to %s was delivered on the orchestrator's %q", subject, got)
			}
		}
	}
}

func TestAskerIsTheCredentialWhateverTheRequestClaims(t *testing.T) {
	b := start(t, Config{})
	claim := `{"acc":"root"}`
	reply := must(b.client("ci", api.RoleApply).RequestMsg(&nats.Msg{Subject: "pve.api.apply", Header: nats.Header{"Nats-Request-Info": {claim, claim}}}, patience))
	if got := string(reply.Data); got != `"ci"` {
		t.Errorf("asker = %s, want ci", got)
	}
}

func TestLargeRequestsAndRepliesCrossAccounts(t *testing.T) {
	b := start(t, Config{})
	padding := strings.Repeat("x", 2<<20)
	if got := must(bus.Call[string](deadline(t), b.client("ci", api.RoleApply), api.VerbApply, padding)); got != "ci"+padding {
		t.Errorf("got %d bytes back, want %d", len(got), len(padding)+2)
	}
}

func TestRequestsUnderWayOutlastAChangeOfCredentials(t *testing.T) {
	b := start(t, Config{})
	agent, admin := b.client("pve1", api.RoleAgent), b.client("root", api.RoleAdmin)
	statuses := listen(admin, api.StatusSubjects)
	requests := must(agent.SubscribeSync("pve.agent.pve1.>"))
	check(agent.Flush())
	answers := must(b.own.SubscribeSync(nats.NewInbox()))
	check(b.own.PublishRequest("pve.agent.pve1.confirm", answers.Subject, nil))
	request := must(requests.NextMsg(patience))

	b.create(admin, "pve2", api.RoleAgent)

	check(request.Respond([]byte("yes")))
	if answer, err := answers.NextMsg(10 * time.Second); err != nil || string(answer.Data) != "yes" {
		t.Errorf("the agent's answer: %v, %v (%v)", answer, err, agent.LastError())
	}
	check(b.own.Publish("pve.status.vm.web", nil))
	if got := statuses(b.own); len(got) != 1 {
		t.Errorf("an open subscription heard %q", got)
	}
	if _, err := must(jetstream.New(b.own)).AccountInfo(deadline(t)); err != nil {
		t.Errorf("the store: %v", err)
	}
}
