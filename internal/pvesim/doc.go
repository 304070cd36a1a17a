// Package pvesim simulates a Proxmox VE cluster behind its HTTP API. It models
// state and rules, traps included, and keeps volumes as real sparse files.
//
// It shares no code with the client in package pve, so that one mistake cannot
// hide in both.
//
// # How it is built
//
// One mutex guards the whole cluster. Handlers and tasks run with it held and
// let go only while they wait (see worker), so each reads like the sequential
// program that it stands for. Exported methods take the mutex themselves, and
// no other code calls them.
//
// Each file registers its endpoints with handle. Error texts are Proxmox's,
// since callers classify them.
//
// # In a test
//
//	c := pvetest.Start(t, pvesim.Options{Nodes: 3}) // checks each request against Proxmox's schema
//	c.Inject(pvesim.Fault{Match: pvesim.Matching(`POST .*/move_disk`), Mishap: pvesim.DropAfter})
//	c.NextTask("qmconfig", pvesim.Fate{Kill: true})
//
// Seed, WriteFile, Edit and Do set the scene. Inject, Chaos, Race and Intercept
// break a request, and SetTaskTime, NextTask and KillTask a task. StopNode,
// IsolateNode, Crash and SetLock break the cluster. Guest, Volumes, Requests
// and Writes show what happened.
//
// Options.Seed decides all that is left to chance. Proxmox's own delays pass 20
// times faster unless Options.Speed says otherwise, and tasks take no time unless
// one is set. A cluster from New opens no socket, so it runs under testing/synctest.
// Package sandboxtest runs the built daemons beside a cluster, with booted VMs if asked.
//
// # Guests that are not booted
//
// A VM that boots a disk counts 48 MiB read, 8 MiB written and 656 bytes sent by
// each NIC. From an ISO it writes nothing, and with WordHang it sends nothing either.
// Each drive that its vendor data mounts counts 1 MiB written, though its bytes do
// not change. A guest without a static address reports one on loopback, so that a
// health check stays on the machine. A container's template must be a real tar
// archive, such as Template makes.
//
// On 9.2 an OCI archive, such as imagetest.OCI makes, gives its layers to the root volume,
// and its entrypoint, environment, host-managed NICs and raw lxc.* lines to the config.
// Whiteouts and nested indexes are not modelled. 8.4 refuses every plain .tar, and
// unpacks a compressed one as a root file system.
//
// # Storage, replication and HA
//
// On lvm, and on zfspool without sparse, a volume takes its whole size; elsewhere only
// its data does. An import keeps its format where the storage allows that.
//
// The replication scheduler looks at each full minute, and retries a failed job after
// 5, 10, 15 and then 30 minutes. A run fails whole if the target has a volume with no
// snapshot in common, which a reassignment deletes. A failover moves only the config,
// so a VM whose zvol is not on the new node fails to start.
//
// # Booted VMs
//
// Their volumes are raw files, even if named .qcow2, and a VM is paused while one is
// copied. A machine version becomes QEMU's newest pc or q35. Disks and NICs are
// hot-plugged, while changes of memory and CPUs stay pending.
package pvesim
