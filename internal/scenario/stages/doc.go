// Package stages tests what keeps a bad image from real guests and their data: tests, promotions, canaries and snapshots.
package stages
