// Package rollout holds the scenarios of a rollout that is left alone: its
// pace, its checks, its failures and a cluster that lives on meanwhile.
package rollout
