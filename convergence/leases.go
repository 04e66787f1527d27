package convergence

import (
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/capiguard/capiguard/internal/capi"
)

// leaseSlack makes up for the time of a renewal, which is cut to whole seconds.
const leaseSlack = time.Second

// ExpiredLeases names those of Cluster API's Leases that have run out. Now must
// be on the API server's clock. A Lease that is absent is no evidence, and a
// leftover in one namespace does not outweigh a live one in another.
func ExpiredLeases(leases []coordinationv1.Lease, now time.Time) []string {
	var expired []string
	for _, name := range capi.Leases() {
		named := func(lease coordinationv1.Lease) bool { return lease.Name == name }
		held := func(lease coordinationv1.Lease) bool { return named(lease) && !HasExpired(lease, now) }
		if slices.ContainsFunc(leases, named) && !slices.ContainsFunc(leases, held) {
			expired = append(expired, name)
		}
	}
	return expired
}

// HasExpired reports whether a Lease has run out. Now must be on the API server's clock.
func HasExpired(lease coordinationv1.Lease, now time.Time) bool {
	if lease.Spec.RenewTime == nil || lease.Spec.LeaseDurationSeconds == nil {
		return false
	}
	// The holder writes renewTime by its own clock, which may be wrong. The API
	// server dates the same write in the managed fields.
	var renewed time.Time
	for _, entry := range lease.ManagedFields {
		if entry.Time != nil && entry.Time.After(renewed) && capi.Holds(entry, "spec", "renewTime") {
			renewed = entry.Time.Time
		}
	}
	if renewed.IsZero() {
		renewed = lease.Spec.RenewTime.Time
	}
	return now.Sub(renewed) > time.Duration(*lease.Spec.LeaseDurationSeconds)*time.Second+leaseSlack
}
