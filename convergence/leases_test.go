package convergence_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
)

func written(fields string, at time.Time) metav1.ManagedFieldsEntry {
	entry := metav1.ManagedFieldsEntry{Time: new(metav1.NewTime(at)), FieldsV1: &metav1.FieldsV1{}}
	entry.FieldsV1.SetRawString(fields)
	return entry
}

// lease lasts 15 s, and was renewed at some age before noon, by a holder whose clock is off by skew.
func lease(age, skew time.Duration, changes ...func(*coordinationv1.Lease)) coordinationv1.Lease {
	l := coordinationv1.Lease{
		Spec: coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(noon.Add(skew - age)))},
	}
	l.Name = capi.CoreLease
	l.ManagedFields = []metav1.ManagedFieldsEntry{written(`{"f:spec":{"f:renewTime":{}}}`, noon.Add(-age).Truncate(time.Second))}
	for _, change := range changes {
		change(&l)
	}
	return l
}

func TestExpiredLeases(t *testing.T) {
	type leases = []coordinationv1.Lease
	undated := func(l *coordinationv1.Lease) { l.ManagedFields = nil }
	for name, c := range map[string]struct {
		leases  leases
		expired bool
	}{
		"an absent Lease is no evidence":             {nil, false},
		"one within its duration is held":            {leases{lease(15*time.Second-time.Millisecond, 0)}, false},
		"one past its duration has expired":          {leases{lease(17*time.Second, 0)}, true},
		"a slow clock on the holder raises no alarm": {leases{lease(time.Second, -time.Hour)}, false},
		"a fast clock on the holder hides none":      {leases{lease(time.Minute, time.Hour)}, true},
		"its own duration counts": {
			leases{lease(time.Minute, 0, func(l *coordinationv1.Lease) { l.Spec.LeaseDurationSeconds = new(int32(120)) })}, false,
		},
		"with no managed fields, an old renewTime counts":  {leases{lease(time.Minute, 0, undated)}, true},
		"with no managed fields, a fresh renewTime counts": {leases{lease(time.Second, 0, undated)}, false},
		"one that was never held is no evidence": {
			leases{lease(time.Hour, 0, func(l *coordinationv1.Lease) { l.Spec.RenewTime = nil })}, false,
		},
		"a leftover does not outweigh a live one": {leases{lease(time.Hour, 0), lease(time.Second, 0)}, false},
		"another program's is ignored": {
			leases{lease(time.Hour, 0, func(l *coordinationv1.Lease) { l.Name = "other" })}, false,
		},
		"a new label is no renewal": {leases{lease(time.Hour, 0, func(l *coordinationv1.Lease) {
			l.ManagedFields = append(l.ManagedFields, written(`{"f:metadata":{"f:labels":{}}}`, noon))
		})}, true},
	} {
		t.Run(name, func(t *testing.T) {
			var want []string
			if c.expired {
				want = []string{capi.CoreLease}
			}
			assert.Equal(t, want, convergence.ExpiredLeases(c.leases, noon))
		})
	}
}
