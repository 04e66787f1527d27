//go:build !linux || race

package isolate

// capAddressSpace does nothing: other systems have no such limit, and the race detector maps several times the heap.
func capAddressSpace() {}
