package replication_test

import (
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/replication"
	"pve-operator/internal/plan/stored"
)

func TestOnlyARunThatBeganAfterAChangeCounts(t *testing.T) {
	for words, job := range map[string]cluster.ReplicationJob{
		"have replication job 100-0 run now": {LastTry: 50, LastSync: 50},
		"Replicating":                        {LastTry: 60, LastSync: 50, Running: true},
		"fails: no route":                    {LastTry: 60, LastSync: 50, Error: "no route"},
		"is disabled":                        {LastTry: 50, LastSync: 50, Disabled: true},
		"nothing":                            {LastTry: 60, LastSync: 60},
	} {
		in, g := plantest.Example(t)
		job.ID = "100-0"
		in.Cluster.Storages["pve1/data"] = cluster.Storage{Plugin: "zfspool"}
		in.Cluster.Jobs = map[int][]cluster.ReplicationJob{g.VMID: {job}}
		in.Answers.Replication, in.Answers.Privileges = map[string][]cluster.ReplicationJob{g.Version(): {job}}, []string{"VM.Replicate"}
		in.Stored.Replicas = stored.Replicas{Node: g.Node, Volumes: []string{plantest.Boot, plantest.Data}, Stale: true, After: new(int64(50))}
		c := in.Context(t)
		c.State.Replicas = replication.Track(&c)
		plantest.Want(t, replication.AwaitRemoval(&c), words)

		// With one more change, no run so far counts.
		c.State.Replicas.Volumes = []string{plantest.Boot}
		if r := replication.Track(&c); !r.Lacking != job.Disabled || *r.After != job.LastTry {
			t.Errorf("%s: after a new volume, the replicas are %+v", words, r)
		}
	}
}
