package image

import (
	"slices"
	"strings"
	"unicode"
)

// OCI is what an OCI archive says of the container that it makes.
type OCI struct {
	// Platform is such as linux/amd64.
	Platform string `json:"platform"`
	// Program is the first word of the entrypoint, or else of the command.
	Program    string `json:"program,omitempty"`
	User       string `json:"user,omitempty"`
	WorkingDir string `json:"workingDir,omitempty"`
	StopSignal string `json:"stopSignal,omitempty"`
	// Volumes are the paths at which the image keeps data: absolute, clean and sorted.
	Volumes []string `json:"volumes,omitempty"`
}

// maxOCIText bounds a description, which goes into inventories and into a guest's notes.
const maxOCIText = 1024

// HasEntrypoint reports whether the image runs a program of its own, in place of a system's init.
func (o *OCI) HasEntrypoint() bool { return o != nil && o.Program != "" && o.Program != "/sbin/init" }

// Check rejects a description that is unfit to keep and to show. A nil one passes.
func (o *OCI) Check() *Rejection {
	if o == nil {
		return nil
	}
	texts := append([]string{o.Platform, o.Program, o.User, o.WorkingDir, o.StopSignal}, o.Volumes...)
	if length := len(strings.Join(texts, " ")); length > maxOCIText {
		return Reject(ReasonTooLarge, "the OCI image's program, user, folder and volumes take %d characters, and the limit is %d; build it with fewer volumes or shorter paths", length, maxOCIText)
	}
	return CheckOCITexts(texts)
}

// CheckOCITexts rejects settings that would not stay on one line of a container's config.
func CheckOCITexts(texts []string) *Rejection {
	hasControl := func(text string) bool {
		return strings.ContainsFunc(text, func(r rune) bool { return r != '\t' && unicode.IsControl(r) })
	}
	if slices.ContainsFunc(texts, hasControl) {
		return Reject(ReasonUnsupported, "a setting of the OCI image holds a line break or another control character, which a container's config cannot hold; build it without")
	}
	return nil
}
