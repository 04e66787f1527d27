package policy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/policy"
)

func TestADisagreementIsDatedByTheLatestChange(t *testing.T) {
	now := time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
	ago := func(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }
	machines := []clusterv1.Machine{
		{Status: clusterv1.MachineStatus{Conditions: []metav1.Condition{{Type: "Ready", LastTransitionTime: ago(time.Minute)}}}},
	}
	owner := func(replicas int64, published, manager string) *unstructured.Unstructured {
		object := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{
			"replicas": replicas, "conditions": []any{map[string]any{"type": convergence.ConditionType, "reason": published}},
		}}}
		object.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: manager, Subresource: "status", Time: new(ago(2 * time.Second))}})
		return object
	}
	const ours = "capiguard-controlplaneconverged"
	assert.Equal(t, 59*time.Second, policy.DisagreedFor(owner(1, "Degraded", ours), machines, now, now), "our own write is no change")
	assert.Equal(t, time.Second, policy.DisagreedFor(owner(1, "Degraded", "manager"), machines, now, now), "Cluster API's write is")
	assert.Zero(t, policy.DisagreedFor(owner(2, "Scaling", ours), machines, now, now), "a Machine may have gone just now")
	assert.Equal(t, time.Hour, policy.DisagreedFor(owner(2, "Scaling", ours), machines, now.Add(-time.Hour), now),
		"unless the caller has watched")
	assert.Equal(t, convergence.StaleAfter, policy.DisagreedFor(owner(2, "StatusStale", ours), machines, now, now), "or our server has")
}
