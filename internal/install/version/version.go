// Package version tells which release a program is.
package version

import (
	"cmp"
	"runtime/debug"
)

// release is set by the linker in release builds.
var release string

// String is the release, or else the version that the go command recorded.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(release, info.Main.Version, "(devel)")
	}
	return cmp.Or(release, "(devel)")
}
