package cluster

import "pve-operator/internal/pve/option"

// Node is what a node has to give. Both are zero where the token may not see them.
type Node struct {
	CPUs   int
	Memory option.Size
}

// ReplicationJob copies a guest's volumes to another node.
type ReplicationJob struct {
	ID, Target        string
	Disabled, Running bool
	// LastTry and LastSync are when the latest run, and the latest that succeeded, began, in
	// seconds of the node's clock. LastTry is zero for a job that is due now.
	LastTry, LastSync int64
	// Error is that of the latest run.
	Error string
}

// Migration is what Proxmox knows against moving a guest to some node.
type Migration struct {
	// Devices are the options that tie it to its node.
	Devices []string
	// Priorities has the nodes of its HA group or rule, if it has one. Strict allows no
	// other, and Failback has HA move it to the best that is online.
	Priorities       map[string]int
	Strict, Failback bool
}

// Mounts is what a VM's guest agent says of its disks.
type Mounts struct {
	// Known is false if the agent does not answer.
	Known bool
	// Paths has a mount point for each slot that has any.
	Paths map[string]string
}
