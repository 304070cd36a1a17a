// Package config tests how a guest is made and kept as its document says:
// options, restarts, media, cloud-init, clones, placement and identity.
package config
