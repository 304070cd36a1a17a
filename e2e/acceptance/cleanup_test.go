package acceptance

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pve-operator/internal/pve"
)

// claim makes sure that the range is ours, and empties it again when the test ends.
func claim(t *testing.T, a *admin) {
	ctx := t.Context()
	if a.site.simulator == nil {
		lock, err := os.Create(filepath.Join(os.TempDir(), "pve-"+a.site.name()+".lock"))
		must(t, err)
		t.Cleanup(func() { _ = lock.Close() })
		if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
			t.Fatal("another run is using this range of vmids")
		}
	}
	must(t, a.claim(ctx))
	t.Cleanup(func() {
		if err := a.sweep(context.WithoutCancel(ctx)); err != nil {
			t.Errorf("the cleanup failed, and the next run on this range tries again: %v", err)
		}
	})
}

func (a *admin) claim(ctx context.Context) error {
	// The pool is the first thing that a run makes, and the last that it removes.
	pools, err := a.Pools(ctx)
	if err == nil && slices.Contains(pools, a.site.name()) {
		err = a.sweep(ctx)
	}
	if err != nil {
		return err
	}
	found, err := a.occupants(ctx)
	if err != nil {
		return err
	}
	if len(found) > 0 {
		return fmt.Errorf("the range of vmids holds %s; give one that is free", strings.Join(found, ", "))
	}
	return a.CreatePool(ctx, a.site.name(), "Acceptance tests of pve-operator")
}

// occupants names the guests and volumes in the range.
func (a *admin) occupants(ctx context.Context) ([]string, error) {
	guests, errGuests := a.guests(ctx)
	volumes, errVolumes := a.volumes(ctx)
	var names []string
	for _, guest := range guests {
		names = append(names, guest.String())
	}
	for _, volume := range volumes {
		names = append(names, volume.ID)
	}
	return names, errors.Join(errGuests, errVolumes)
}

func (a *admin) guests(ctx context.Context) ([]pve.Guest, error) {
	cluster, err := a.Resources(ctx)
	return slices.DeleteFunc(cluster.Guests, func(g pve.Guest) bool { return !a.site.vmids.holds(g.VMID) }), err
}

func (a *admin) volumes(ctx context.Context) ([]pve.Volume, error) {
	var found []pve.Volume
	for _, storage := range a.site.storages() {
		volumes, err := a.Volumes(ctx, a.site.node, storage, 0)
		if err != nil {
			return nil, err
		}
		found = append(found, slices.DeleteFunc(volumes, func(v pve.Volume) bool {
			return !a.site.vmids.holds(v.Owner) || v.Content == "backup"
		})...)
	}
	return found, nil
}

// sweep removes all that a run makes. It needs no daemon, and no record of the run.
func (a *admin) sweep(ctx context.Context) error {
	if err := errors.Join(a.sweepGuests(ctx), a.sweepVolumes(ctx), a.sweepImages(ctx), a.sweepAccount(ctx)); err != nil {
		return err
	}
	return a.delete(ctx, "/pools?poolid="+a.site.name())
}

// sweepGuests spares a guest that a stranger has put in the range meanwhile.
func (a *admin) sweepGuests(ctx context.Context) error {
	if err := a.awaitTasks(ctx); err != nil {
		return err
	}
	guests, err := a.guests(ctx)
	errs := []error{err}
	// A base cannot go before its linked clones.
	for _, guest := range slices.Concat(slices.DeleteFunc(slices.Clone(guests), isBase), bases(guests)) {
		config, err := a.Config(ctx, guest.Address)
		if err == nil && (guest.Pool == a.site.name() || strings.Contains(config.Current["description"], strconv.Quote(a.site.name()))) {
			err = a.destroy(ctx, guest.Address, config)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// awaitTasks outwaits the tasks that the stopped orchestrator left running.
func (a *admin) awaitTasks(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, a.site.patience)
	defer cancel()
	tasks, err := a.ActiveTasks(ctx, a.site.node)
	for _, task := range tasks {
		if !strings.HasPrefix(task.User, a.user()+"!") {
			continue
		}
		if strings.HasSuffix(task.Type, "shutdown") {
			_ = a.delete(ctx, "/nodes/"+task.Node+"/tasks/"+url.PathEscape(string(task.UPID))) // It may have ended meanwhile.
		}
		_, _ = a.Await(ctx, task.UPID) // Its outcome no longer matters.
	}
	return err
}

func (a *admin) destroy(ctx context.Context, guest pve.Address, config pve.Config) error {
	if _, err := a.Stop(ctx, guest); err != nil {
		return err
	}
	if config.Current["protection"] == "1" {
		if _, err := a.Update(ctx, guest, pve.Update{Set: map[string]string{"protection": "0"}}); err != nil {
			return err
		}
	}
	_, err := a.Destroy(ctx, guest)
	return err
}

// sweepVolumes frees those that outlived their guests, as a Disk does.
func (a *admin) sweepVolumes(ctx context.Context) error {
	volumes, err := a.volumes(ctx)
	errs := []error{err}
	for _, volume := range volumes {
		orphan, err := a.VMIDFree(ctx, volume.Owner)
		if err == nil && orphan {
			err = a.delete(ctx, a.volumePath(volume.ID))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (a *admin) sweepImages(ctx context.Context) error {
	files, err := a.Volumes(ctx, a.site.node, a.site.imageStorage, 0)
	errs := []error{err}
	for _, file := range files {
		if strings.HasPrefix(file.ID, a.site.imageStorage+":"+file.Content+"/"+a.site.name()+"-") {
			errs = append(errs, a.delete(ctx, a.volumePath(file.ID)))
		}
	}
	return errors.Join(errs...)
}

func (a *admin) user() string { return "pve-operator-" + a.site.name() + "@pve" }

// sweepAccount undoes init. A user's tokens and permissions go with it.
func (a *admin) sweepAccount(ctx context.Context) error {
	users, errUsers := a.Users(ctx)
	roles, errRoles := a.Roles(ctx)
	errs := []error{errUsers, errRoles}
	if slices.ContainsFunc(users, func(u pve.User) bool { return u.ID == a.user() }) {
		errs = append(errs, a.delete(ctx, "/access/users/"+a.user()))
	}
	for _, role := range roles {
		if strings.HasPrefix(role.Name, "GuestOperator") && strings.HasSuffix(role.Name, "-"+a.site.name()) {
			errs = append(errs, a.delete(ctx, "/access/roles/"+role.Name))
		}
	}
	return errors.Join(errs...)
}

// inventory lists all that a run could leave behind or remove, anywhere.
func (a *admin) inventory(t *testing.T) []string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), time.Minute)
	defer cancel()
	users, errUsers := a.Users(ctx)
	roles, errRoles := a.Roles(ctx)
	acls, errACLs := a.ACLs(ctx)
	pools, errPools := a.Pools(ctx)
	files, errFiles := a.Volumes(ctx, a.site.node, a.site.imageStorage, 0)
	must(t, errors.Join(errUsers, errRoles, errACLs, errPools, errFiles))
	lines := []string{fmt.Sprint(users), fmt.Sprint(roles), fmt.Sprint(acls), fmt.Sprint(pools), fmt.Sprint(files), fmt.Sprint(a.site.simulator.Volumes())}
	for _, guest := range a.site.simulator.Guests() {
		lines = append(lines, fmt.Sprint(guest))
	}
	return lines
}

// expectNoTrace compares the whole simulator before and after a test. A real
// cluster has other users, so there a difference would prove nothing.
func expectNoTrace(t *testing.T, a *admin) {
	if a.site.simulator == nil {
		return
	}
	before := a.inventory(t)
	t.Cleanup(func() {
		if after := a.inventory(t); !slices.Equal(before, after) {
			t.Errorf("the cluster was:\n%s\nand is:\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
		}
	})
}

func TestARunRemovesWhatAKilledOneLeft(t *testing.T) {
	a := newAdmin(t, simulatedSite(t))
	expectNoTrace(t, a)
	ctx := t.Context()
	must(t, a.claim(ctx))
	guest := pve.Address{Node: a.site.node, Type: "qemu", VMID: a.site.vmids.first}
	_, errCreate := a.Create(ctx, guest, map[string]string{"pool": a.site.name(), "protection": "1", "scsi0": "data:1"})
	_, errStart := a.Start(ctx, guest) // With start=1, the create would return before the VM runs.
	_, errAllocate := a.Allocate(ctx, guest.Node, "fast", guest.VMID, "vm-9000-data.raw", 1<<20)
	must(t, errors.Join(errCreate, errStart, errAllocate, a.upload(ctx, "import", a.site.name()+"-a-1.raw", []byte("a")), a.CreateUser(ctx, a.user(), "")))

	claim(t, a)
}

func TestARangeInUseIsRefusedAndLeftAlone(t *testing.T) {
	here := simulatedSite(t)
	here.vmids.last++
	a := newAdmin(t, here)
	expectNoTrace(t, a)
	if err := a.claim(t.Context()); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("holds VM %d on pve1", here.vmids.last)) {
		t.Errorf("got %v", err)
	}
}
