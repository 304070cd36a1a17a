// Package buildinfo tells which build of the programs is running.
package buildinfo

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is set by the Makefile, through the linker.
var version = "0.0.0-dev"

// Version returns the release as SemVer, without a leading "v".
func Version() string { return version }

// Revision returns the commit that was built, or "unknown".
func Revision() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return fmt.Sprintf("%.12s", setting.Value)
			}
		}
	}
	return "unknown"
}

// String returns what --version prints after a program's name.
func String() string {
	return fmt.Sprintf("%s (commit %s, %s, %s/%s)", Version(), Revision(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
