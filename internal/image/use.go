package image

import "pve-operator/api"

// Use is what a guest does with an image.
type Use = api.Use

// The uses.
const (
	UseDisk     = api.UseDisk
	UseISO      = api.UseISO
	UseTemplate = api.UseTemplate
)
