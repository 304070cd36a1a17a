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
package pvesim
