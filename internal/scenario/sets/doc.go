// Package sets tests sets, pruning, plan ids and limited credentials, on the rig.
package sets
