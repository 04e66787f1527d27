package capi

import (
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// Retry calls try again for as long as its error may pass, and returns the last one.
// client-go's own functions return nil for a request that was cancelled or timed out, as if it had gone through.
func Retry(backoff wait.Backoff, mayPass func(error) bool, try func() error) (last error) {
	_ = retry.OnError(backoff, mayPass, func() error {
		last = try()
		return last
	})
	return last
}
