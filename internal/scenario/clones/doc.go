// Package clones tests boot disks that are cloned from an image which is imported once.
package clones
