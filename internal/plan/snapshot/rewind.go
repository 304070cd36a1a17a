package snapshot

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
)

// Obstacle says why the data must not be rewound to a snapshot, or is "". Boot is the
// disk that the snapshot should have in the boot disk's slot.
func Obstacle(c *guest.Context, snapshots cluster.Snapshots, name, slot, boot string) string {
	g, config := c.Have, snapshots[name]
	then := snapshots.Guest(g.Type, name)
	switch {
	case config == nil || isUnfinished(config):
		return "snapshot " + name + " is gone, or unfinished"
	case then.InForce(slot).Volume != boot:
		return fmt.Sprintf("snapshot %s has another boot disk than %s", name, boot)
	}
	for _, d := range slices.Concat(attached(then), attached(g)) {
		storage, _ := c.Cluster.Storage(g.Node, d.Storage())
		switch user, newer := volume.Attacher(c, g, d.Volume), newerThan(snapshots, name); {
		case user != nil:
			return fmt.Sprintf("%s is attached to %s by now", d.Volume, user.Describe())
		case d.Key != slot && then.Drive(d.Key).Volume != g.Drive(d.Key).Volume:
			return fmt.Sprintf("%s holds %s, and in snapshot %s %s", d.Key, cmp.Or(g.Drive(d.Key).Volume, "nothing"), name, cmp.Or(then.Drive(d.Key).Volume, "nothing"))
		case newer != "" && storage.RewindsOnlyToNewest():
			return fmt.Sprintf("snapshot %s is newer than %s, and storage %s rewinds only to the newest", newer, name, d.Storage())
		}
	}
	return ""
}

func newerThan(snapshots cluster.Snapshots, name string) string {
	for _, other := range option.Keys(snapshots) {
		if snapshots[other]["parent"] == name {
			return other
		}
	}
	return ""
}

// Changed returns the guest's options that a rollback to a snapshot would change, and that we can put back.
func Changed(g *cluster.Guest, snapshot map[string]string) map[string]string {
	changed := map[string]string{}
	for _, key := range slices.Concat(option.Keys(g.Config), option.Keys(snapshot)) {
		o, known := option.For(g.Type).Lookup(key)
		if !known || g.Config[key] == snapshot[key] || g.Drive(key).Volume != "" || cluster.IsUnusedKey(key) || slices.Contains(proxmoxOwn, key) {
			continue
		}
		if before := cluster.ReadOption(g.Type, key, snapshot[key]); !o.NeedsRoot(before, g.Value(key), g.Config) {
			changed[key] = g.Config[key]
		}
	}
	return changed
}

// proxmoxOwn are the options that tell of the snapshot itself, or that cannot be read.
var proxmoxOwn = []string{"description", "parent", "snaptime", "vmgenid", "meta", "lock", "digest", "protection", cluster.PasswordKey}
