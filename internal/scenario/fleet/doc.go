// Package fleet tests replicas, placement, drains, the order of first starts and vars, on the rig.
package fleet
