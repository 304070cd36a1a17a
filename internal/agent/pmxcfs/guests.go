package pmxcfs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"pve-operator/internal/bus"
	"pve-operator/internal/rawjson"
)

// GuestWatcher notices edits to the configs of one node's guests.
type GuestWatcher struct {
	dir    Dir
	node   string
	buffer bytes.Buffer

	startTime, listVersion string
	versions               map[int]uint64 // nil until a poll has succeeded
}

// WatchGuests returns a watcher whose first poll reports that all have changed.
func (d Dir) WatchGuests(node string) *GuestWatcher {
	return &GuestWatcher{dir: d, node: node}
}

// .version has a counter for every config file and node. Picking out two of
// them costs far less than decoding it, several times a second.
var (
	startTimeField   = regexp.MustCompile(`"starttime":\s*(\d+)`)
	listVersionField = regexp.MustCompile(`"vmlist":\s*(\d+)`)
)

// Poll returns what changed since the last call. While nothing does, it reads
// only the small .version file.
func (w *GuestWatcher) Poll() (bus.GuestChanges, error) {
	counters, err := w.dir.read(".version", &w.buffer)
	if err != nil {
		return bus.GuestChanges{}, err
	}
	startTime, listVersion := field(startTimeField, counters), field(listVersionField, counters)
	// The counters begin again when pmxcfs restarts.
	restarted := w.versions == nil || startTime != w.startTime
	if !restarted && listVersion != "" && listVersion == w.listVersion {
		return bus.GuestChanges{}, nil
	}
	versions, err := w.readVersions()
	if err != nil {
		return bus.GuestChanges{}, err
	}
	changes := bus.GuestChanges{All: restarted}
	if !restarted {
		changes.VMIDs = differing(w.versions, versions)
	}
	w.startTime, w.listVersion, w.versions = startTime, listVersion, versions
	return changes, nil
}

func (w *GuestWatcher) readVersions() (map[int]uint64, error) {
	text, err := w.dir.read(".vmlist", &w.buffer)
	if err != nil {
		return nil, err
	}
	versions, err := versionsOn(w.node, text)
	if err != nil {
		return nil, fmt.Errorf("read %s/.vmlist: %w", w.dir, err)
	}
	return versions, nil
}

// versionsOn decodes only one node's guests, since every agent reads the list
// after each edit anywhere in the cluster.
func versionsOn(node string, text []byte) (map[int]uint64, error) {
	list, err := rawjson.Parse(text)
	if err != nil || !list.IsObject() {
		return nil, cmp.Or(err, errors.New("it holds no object"))
	}
	versions, quoted := map[int]uint64{}, `"`+node+`"`
	for id, guest := range list.Member("ids").Members() {
		if string(guest.Member("node")) != quoted {
			continue
		}
		vmid, err := strconv.Atoi(string(id))
		if err == nil {
			versions[vmid], err = strconv.ParseUint(string(guest.Member("version")), 10, 64)
		}
		if err != nil {
			return nil, fmt.Errorf("guest %s: %w", id, err)
		}
	}
	return versions, nil
}

func field(pattern *regexp.Regexp, text []byte) string {
	if match := pattern.FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

func differing(before, after map[int]uint64) []int {
	var vmids []int
	for vmid, version := range after {
		if old, known := before[vmid]; !known || old != version {
			vmids = append(vmids, vmid)
		}
	}
	for vmid := range before {
		if _, remains := after[vmid]; !remains {
			vmids = append(vmids, vmid)
		}
	}
	slices.Sort(vmids)
	return vmids
}
