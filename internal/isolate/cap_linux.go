//go:build !race

package isolate

import (
	"fmt"
	"os"
	"syscall"
)

// capAddressSpace has the kernel refuse a heap of more than twice maxMemory, in
// case the look at the memory comes late. The runtime reserves its heap in arenas
// of 64 MiB, and has one already. RLIMIT_DATA would not do: it lets through the
// first mapping that exceeds it, if that replaces a reservation.
func capAddressSpace() {
	const arena = 64 << 20
	var pages uint64
	statm, _ := os.ReadFile("/proc/self/statm")
	if _, err := fmt.Sscan(string(statm), &pages); err == nil {
		limit := pages*uint64(os.Getpagesize()) + 2*maxMemory - arena
		_ = syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit}) // A lower limit is set already.
	}
}
