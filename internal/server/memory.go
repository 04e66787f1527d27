package server

import (
	"github.com/KimMachineGun/automemlimit/memlimit"
	ctrl "sigs.k8s.io/controller-runtime"
)

// heapShare leaves the rest of a container's limit to the program's own pages, and to the child processes that render classes.
const heapShare = 0.7

// limitMemory has the garbage collector work harder near the container's memory limit, if there is one and GOMEMLIMIT is not set.
func limitMemory() {
	limit, err := memlimit.SetGoMemLimitWithOpts(memlimit.WithRatio(heapShare))
	if err != nil {
		ctrl.Log.V(1).Info("Found no memory limit", "cause", err.Error())
	} else if limit > 0 {
		ctrl.Log.Info("Set GOMEMLIMIT", "bytes", limit)
	}
}
