package pvesim

import (
	"maps"
	"strconv"
)

// The default range of /cluster/nextid, without its upper end.
const (
	firstVMID    = 100
	nextIDBeyond = 1_000_000
)

var nextIDFormat = schema{"lower": integer().between(100, 999_999_999), "upper": integer().between(100, 1_000_000_000)}

func init() {
	handle("GET /cluster/options", nil, nil, (*Cluster).readDatacenter)
	handle("PUT /cluster/options", schema{"next-id": propertyString(nextIDFormat), "delete": text()}, needs("/", "Sys.Modify"), (*Cluster).updateDatacenter)
	handle("GET /cluster/nextid", schema{"vmid": vmidField}, nil, (*Cluster).nextVMID)
}

// readDatacenter silently leaves next-id out for a caller without Sys.Audit. Its bounds are strings.
func (c *Cluster) readDatacenter(r *request) (any, error) {
	reply := object{"allowed-tags": []string{}}
	if bounds := c.datacenter["next-id"]; bounds != "" && c.allowedAny(r.who, "/", "Sys.Audit") {
		reply["next-id"] = nextIDFormat.read(bounds)
	}
	return reply, nil
}

func (c *Cluster) updateDatacenter(r *request) (any, error) {
	return nil, r.editShared("file-datacenter_cfg", "", func() error {
		maps.Copy(c.datacenter, r.params)
		for _, key := range append(splitList(r.params["delete"]), "delete") {
			delete(c.datacenter, key)
		}
		return nil
	})
}

// nextVMID reserves nothing, and counts a vmid that only owns volumes as free.
// A vmid that the caller names may be outside the range.
func (c *Cluster) nextVMID(r *request) (any, error) {
	switch {
	case c.guests[r.vmid] != nil:
		return nil, badParam("vmid", "VM %d already exists", r.vmid)
	case r.vmid != 0:
		return strconv.Itoa(r.vmid), nil
	}
	bounds := nextIDFormat.read(c.datacenter["next-id"])
	lower, upper := bounds.integerOr("lower", firstVMID), bounds.integerOr("upper", nextIDBeyond)
	for vmid := lower; vmid < upper; vmid++ {
		if c.guests[vmid] == nil {
			return strconv.Itoa(vmid), nil
		}
	}
	return nil, fail("unable to get any free VMID in range [%d, %d]", lower, upper)
}
