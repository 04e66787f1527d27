// Package conditions is the one place that writes our conditions.
package conditions

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

// maxMessage is well under the API server's limit of 32 KiB.
const maxMessage = 8 << 10

// Target is an object as it was judged.
type Target struct {
	Kind   schema.GroupVersionKind
	Object client.Object
	// Conditions are those that it has.
	Conditions []metav1.Condition
}

// OnOwner is the Target for an owner.
func OnOwner(owner *unstructured.Unstructured) Target {
	return Target{owner.GroupVersionKind(), owner, capi.Conditions(owner)}
}

// OnCluster is the Target for a Cluster.
func OnCluster(cluster *clusterv1.Cluster) Target {
	return Target{capi.Cluster, cluster, cluster.Status.Conditions}
}

func (t Target) key() graph.Key {
	return graph.Key{GroupKind: t.Kind.GroupKind(), Namespace: t.Object.GetNamespace(), Name: t.Object.GetName()}
}

// isAtomic reports whether an apply of ours would erase the target's own conditions.
func (t Target) isAtomic() bool {
	kind := kinds.Of(t.Kind)
	return kind != nil && kind.AtomicConditions
}

// Apply sets a condition by server-side apply, or removes it if it has no
// status. It fails with a conflict if the target has a resource version that is
// out of date. It does nothing to a kind whose conditions are atomic. No other kind of patch
// will do: while Cluster API's conversion webhook is down, a merge patch erases an object's managed fields.
func Apply(ctx context.Context, c client.Client, target Target, condition metav1.Condition) error {
	if target.isAtomic() {
		return nil
	}
	applied := capi.New(target.Kind)
	applied.SetNamespace(target.Object.GetNamespace())
	applied.SetName(target.Object.GetName())
	applied.SetUID(target.Object.GetUID())
	applied.SetResourceVersion(target.Object.GetResourceVersion())
	if condition.Status != "" {
		condition, _ = stamp(target, condition)
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&condition)
		if err != nil {
			return err
		}
		applied.Object["status"] = map[string]any{"conditions": []any{fields}}
	}
	if err := c.Status().Apply(ctx, client.ApplyConfigurationFromUnstructured(applied),
		client.FieldOwner(install.ConditionManager(condition.Type)), client.ForceOwnership); err != nil {
		return fmt.Errorf("writing %s: %w", condition.Type, err)
	}
	return nil
}

// stamp gives a condition its time and generation, and says if the target needs it.
func stamp(target Target, condition metav1.Condition) (stamped metav1.Condition, changed bool) {
	var conditions []metav1.Condition
	if previous := meta.FindStatusCondition(target.Conditions, condition.Type); previous != nil {
		conditions = append(conditions, *previous)
	}
	if condition.Status == "" {
		return condition, conditions != nil
	}
	condition.ObservedGeneration = target.Object.GetGeneration()
	condition.Message = text.Clip(condition.Message, maxMessage)
	changed = meta.SetStatusCondition(&conditions, condition)
	return conditions[0], changed
}
