package observer

import (
	"cmp"
	"context"
	"slices"
)

// Expect asks whether those of some vmids are free that the list lacks. The list
// leaves out what the token may not see, which is not therefore gone.
func (o *Observer) Expect(ctx context.Context, vmids []int) error {
	vmids = slices.DeleteFunc(slices.Clone(vmids), func(vmid int) bool { return vmid == 0 || o.Taken(vmid) })
	errs := make([]error, len(vmids))
	each(vmids, func(i, vmid int) {
		free, err := o.cfg.Client.VMIDFree(ctx, vmid)
		if errs[i] = err; err == nil && !free {
			errs[i] = o.markTaken(vmid, nil)
		}
	})
	return cmp.Or(errs...)
}
