package execute

import (
	"context"
	"slices"
	"strings"
	"sync"

	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/pve"
)

// A task outlives the request that began it, and the orchestrator too. While one
// of ours runs, Proxmox shows neither the state before it nor the one after, so
// planning then could repeat it.

// inherited holds, by node, the tasks that an earlier orchestrator left running.
type inherited struct {
	mu    sync.Mutex
	nodes map[string]*nodeTasks
}

type nodeTasks struct {
	mu     latch.Mutex
	listed bool
	tasks  []pve.Task
}

// AwaitInherited waits for the tasks that an earlier orchestrator began on some
// guests, and with creations for every one that makes a guest. It reports
// whether there were any. A node is asked once, before our first write to it.
func (e *Executor) AwaitInherited(ctx context.Context, node string, vmids []int, creations bool, awaiting func(pve.Task)) (bool, error) {
	e.inherited.mu.Lock()
	if e.inherited.nodes == nil {
		e.inherited.nodes = map[string]*nodeTasks{}
	}
	n := e.inherited.nodes[node]
	if n == nil {
		n = &nodeTasks{}
		e.inherited.nodes[node] = n
	}
	e.inherited.mu.Unlock()

	tasks, err := n.list(func() ([]pve.Task, error) { return e.ourTasks(ctx, node) })
	tasks = slices.DeleteFunc(tasks, func(task pve.Task) bool {
		return !slices.ContainsFunc(vmids, task.Concerns) && (!creations || !creates(task))
	})
	for _, task := range tasks {
		awaiting(task)
		if err = e.awaitTask(ctx, task); err != nil {
			break
		}
		n.mu.Lock()
		n.tasks = slices.DeleteFunc(n.tasks, func(other pve.Task) bool { return other.UPID == task.UPID })
		n.mu.Unlock()
	}
	return len(tasks) > 0, err
}

func (n *nodeTasks) list(ask func() ([]pve.Task, error)) (tasks []pve.Task, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.listed {
		n.tasks, err = ask()
		n.listed = err == nil
	}
	return slices.Clone(n.tasks), err
}

func creates(task pve.Task) bool {
	return strings.HasSuffix(task.Type, "create") || strings.HasSuffix(task.Type, "clone") || strings.HasSuffix(task.Type, "restore")
}

// Settle waits for our tasks on a guest, after a write whose reply was lost.
func (e *Executor) Settle(ctx context.Context, guest pve.Address) error {
	tasks, err := e.ourTasks(ctx, guest.Node)
	for _, task := range tasks {
		if err == nil && task.Concerns(guest.VMID) {
			err = e.awaitTask(ctx, task)
		}
	}
	return err
}

func (e *Executor) ourTasks(ctx context.Context, node string) ([]pve.Task, error) {
	tasks, err := e.Client.ActiveTasks(ctx, node)
	return slices.DeleteFunc(tasks, func(task pve.Task) bool { return task.User != e.Client.TokenID() }), err
}

// awaitTask waits for a task to end, well or not, and reads what it left.
func (e *Executor) awaitTask(ctx context.Context, task pve.Task) error {
	if _, err := e.Client.Await(ctx, task.UPID); err != nil {
		running, listErr := e.ourTasks(ctx, task.Node)
		if listErr != nil || slices.ContainsFunc(running, func(other pve.Task) bool { return other.UPID == task.UPID }) {
			return err
		}
	}
	guests := make([]pve.Address, len(task.VMIDs))
	for i, vmid := range task.VMIDs {
		guests[i].VMID = vmid
	}
	return e.Observer.Refresh(ctx, observer.Wholes(guests...))
}
