package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
	"pve-operator/internal/spec"
)

const example = "../../../examples/kubernetes.yaml"

func TestTheKubernetesExampleThroughItsLife(t *testing.T) {
	run(t, func(s site) {
		data, err := os.ReadFile(example)
		s.Must(err)
		if lines := strings.Count(string(data), "\n"); lines >= 60 {
			s.T.Errorf("the example has %d lines", lines)
		}
		apply := func(agents int) {
			text := strings.Replace(string(data), "replicas: 6", fmt.Sprint("replicas: ", agents), 1)
			// The clock of the rig stands still during a connection, so the guest agent stands in for the ports.
			text = regexp.MustCompile(`health: .*`).ReplaceAllString(text, "health: agent")
			source, problems := spec.NewSource(example, []byte(text), func(path string) ([]byte, error) { return os.ReadFile(filepath.Join(filepath.Dir(example), path)) })
			s.Must(problems.Err())
			_, err := rig.Call[api.ApplyReply](s.Rig, api.VerbApply, api.ApplyRequest{Sources: []spec.Source{source}})
			s.Must(err)
			s.Converge(images)
		}
		marked := map[string]bool{}
		// check returns the count of running guests on each node.
		check := func(system string, running int) map[string]int {
			s.T.Helper()
			nodes := map[string]int{}
			for _, resource := range s.Get("vm").Resources {
				ref := resource.String()
				if resource.Status.Replicas != nil {
					continue
				}
				if !marked[ref] {
					s.Mark(ref, "scsi1", ref)
					marked[ref] = true
				}
				if got := s.Marker(ref, "scsi1"); got != ref || !s.Holds(ref, "scsi0", system) {
					s.T.Errorf("%s has the data %q, or lacks %s", ref, got, system)
				}
				if g := s.Guest(ref); g.Running {
					nodes[g.Node]++
					running--
				}
			}
			if running != 0 {
				s.T.Errorf("%d too few run:\n%s", running, s.Statuses())
			}
			return nodes
		}
		s.Patience = 10 * time.Minute
		s.AddSecret("k3s-token", "K10::abc")
		s.AddHook("drain-node", "")
		s.AddHook("uncordon-node", "")
		s.AddImage("pve1", "k3s-1.qcow2", "system 1")
		apply(6)
		s.want("the spread", fmt.Sprint(check("system 1", 9)), "pve1:3 pve2:3 pve3:3")
		s.want("the first server's snippet", s.snippet("vm server-1"), "cluster-init: true", "node-ip: 192.0.2.41", "K10::abc", `"k3s"]`)
		s.want("an agent's snippet", s.snippet("vm agent-6"), "server: https://192.0.2.41:6443", "node-ip: 192.0.2.55", "k3s-agent")

		s.AddImage("pve1", "k3s-2.qcow2", "system 2")
		s.Converge(images)
		check("system 2", 9)
		for _, agents := range []int{9, 5, 6} {
			apply(agents)
			check("system 2", 3+agents)
		}
		s.onNode(api.VerbDrain, "pve2")
		s.Converge(images)
		if nodes := check("system 2", 9); nodes["pve2"] > 0 {
			s.T.Errorf("after the drain they are on %v", nodes)
		}
		s.Do(api.VerbRollback, rig.On("vm server-2"))
		s.Await("vm server-2", status.Outdated)
		if !s.Holds("vm server-2", "scsi0", "system 1") || s.Marker("vm server-2", "scsi1") != "vm server-2" || !s.Guest("vm server-2").Running {
			s.T.Errorf("the guest that the drain moved is not rolled back:\n%s", s.Statuses())
		}
	})
}
