package cli

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/spec"
)

func replica(index int, reason status.Reason) api.Resource {
	return resource(spec.KindVM, fmt.Sprint("db-", index), reason, api.Status{ReplicaOf: "db", VMID: 200 + index, Node: "pve1", Spare: reason == status.ScaledIn})
}

func fleet(replicas ...api.Resource) []api.Resource {
	return append([]api.Resource{resource(spec.KindVM, "db", status.Converged, api.Status{Replicas: &api.Replicas{Wanted: len(replicas)}})}, replicas...)
}

func TestADeleteNamesAllThatGoes(t *testing.T) {
	var many []api.Resource
	for i := range 40 {
		many = append(many, replica(i+1, status.Converged))
	}
	for want, c := range map[string]struct {
		name      string
		resources []api.Resource
	}{
		"destroy vm db. That is 2 replicas, 1 of them spare: db-1 (201 on pve1), db-2 (202 on pve1). Go": {"db", fleet(many[0], replica(2, status.ScaledIn))},
		"41 replicas, 1 of them spare: db-1 to db-40, db-42. Go":                                         {"db", fleet(append(many, replica(42, status.ScaledIn))...)},
		"destroy vm db-1 (201 on pve1). Its fleet then makes it anew":                                    {"db-1", fleet(many[0])},
	} {
		got := <-newStage(t, c.resources...).start(func(a *App) { a.interactive = true }, "delete vm "+c.name)
		got.expect(t, 1, want, "not confirmed")
	}
}

func TestAPlanPrintsOnceWhatReplicasShare(t *testing.T) {
	var reply api.PlanReply
	for i, memory := range []string{"2048", "2048", "4096", "2048"} {
		name := fmt.Sprint("db-", i+1)
		reply.Resources = append(reply.Resources, api.Planned{
			Ref: spec.Ref{Kind: spec.KindVM, Name: name}, ReplicaOf: "db", Action: api.PlanCreate, VMID: 210 + i, Node: fmt.Sprint("pve", i+1),
			Changes: []status.Change{{Field: "ipconfig0", To: fmt.Sprintf("ip=192.0.2.%d/24", 21+i)}, {Field: "memory", To: memory}},
			Wait:    &api.Wait{Reason: status.Paused, Message: "paused", Next: "pvectl resume vm " + name},
		})
	}
	reply.Resources[1].Notes = []string{"pve2 is short of memory"}
	s := newStage(t)
	s.reply(api.VerbPlan, reply)
	s.run("plan -f "+folder(t, "db.yaml", vmDocument("db"))).expectStdout(t, 2, `
+ create 3 replicas of vm db
    + memory  2048
    waits: paused (Paused)
    next: pvectl resume vm db-N
    db-1  210 on pve1  + ipconfig0 ip=192.0.2.21/24
    db-2  211 on pve2  + ipconfig0 ip=192.0.2.22/24  note: pve2 is short of memory
    db-4  213 on pve4  + ipconfig0 ip=192.0.2.24/24

+ create vm db-3 (212 on pve3)
    + ipconfig0  ip=192.0.2.23/24
    + memory     4096
    waits: paused (Paused)
    next: pvectl resume vm db-3

Plan: 4 to create. 4 would wait.
`)
}

func TestTheBoardHasALineForEachGuestOrASummary(t *testing.T) {
	b := board{}
	for index, reason := range map[int]status.Reason{1: status.Converged, 2: status.Rebuilding, 3: status.AwaitingTurn, 4: status.Paused, 10: status.Unhealthy} {
		b[replica(index, reason).Ref] = replica(index, reason)
	}
	for room, want := range map[int]string{
		5: "vm db-1: Ready (Converged)|vm db-2: Working (Rebuilding)|vm db-3: Waiting (AwaitingTurn)|vm db-4: Waiting (Paused)|vm db-10: Failed (Unhealthy)",
		3: "1 of 5 ready; 1 failed, 1 working, 1 waiting, 1 in line|vm db-10: Failed (Unhealthy)|vm db-2: Working (Rebuilding)",
	} {
		var lines []string
		for _, line := range b.lines(room, testNow) {
			lines = append(lines, strings.Join(strings.Fields(line.Text), " "))
		}
		if got := strings.Join(lines, "|"); got != want {
			t.Errorf("in %d lines:\n got %s\nwant %s", room, got, want)
		}
	}
}

func TestAWaitForAFleetGoesByItsReplicas(t *testing.T) {
	s := newStage(t, fleet(replica(1, status.Converged), replica(2, status.Unhealthy))...)
	s.run("wait vm db").expect(t, 1, "vm db-2: Failed (Unhealthy)")
	s.run("wait vm db-1").expect(t, 0, "vm db-1 is ready.")

	// Its own status counts where no replica is left to tell.
	lacking := fleet(replica(1, status.Converged))
	lacking[0].Status.Phase, lacking[0].Status.Reason = status.Waiting, status.GuestGone
	s.become(lacking...)
	s.run("wait vm db --timeout 1s").expect(t, 1, "vm db: Waiting (GuestGone)", "timed out")
}
