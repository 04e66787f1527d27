package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/undo"
)

// inFlight is low because each write wakes a controller of Cluster API's.
const inFlight = 8

// Those controllers then write too, so conflicts come in bursts. These retries span about 5 s.
var onConflict = wait.Backoff{Steps: 9, Duration: 20 * time.Millisecond, Factor: 2, Jitter: 0.2}

// Remove cleans each object, and returns an error or nil for each. One that is gone counts as clean.
func (c Cleaner) Remove(ctx context.Context, found []Traces) []error {
	errs := make([]error, len(found))
	var group errgroup.Group
	group.SetLimit(inFlight)
	for i, t := range found {
		group.Go(func() error {
			errs[i] = client.IgnoreNotFound(c.remove(ctx, t))
			return nil
		})
	}
	_ = group.Wait() // None returns an error.
	return errs
}

func (c Cleaner) remove(ctx context.Context, t Traces) error {
	// An apply of nothing takes away a condition and its manager. It must come
	// first: it fails while Cluster API's conversion webhook is down, when the
	// patches below would erase all of the object's managed fields.
	for _, name := range conditionTypes {
		if manager := install.ConditionManager(name); slices.Contains(t.Conditions, name) || slices.Contains(t.Managers, manager) {
			nothing := capi.New(t.Object.GroupVersionKind())
			nothing.SetNamespace(t.Object.GetNamespace())
			nothing.SetName(t.Object.GetName())
			nothing.SetUID(t.Object.GetUID())
			applied := client.ApplyConfigurationFromUnstructured(nothing)
			if err := c.Client.Status().Apply(ctx, applied, client.FieldOwner(manager), client.ForceOwnership); err != nil {
				return fmt.Errorf("writing %s: %w", name, err)
			}
		}
	}
	return capi.Retry(onConflict, apierrors.IsConflict, func() error {
		object := capi.New(t.Object.GroupVersionKind())
		if err := c.Client.Get(ctx, client.ObjectKeyFromObject(t.Object), object); err != nil {
			return err
		}
		if err := c.dropConditions(ctx, object); err != nil {
			return err
		}
		if err := c.dropMetadata(ctx, object); err != nil {
			return err
		}
		if !c.tracesOn(object).none() {
			return errors.New("the write was accepted, but something put back what it removed")
		}
		return nil
	})
}

// dropConditions is for those that another manager holds, as after a restore from a backup.
func (c Cleaner) dropConditions(ctx context.Context, object *unstructured.Unstructured) error {
	ours, before := c.tracesOn(object).Conditions, object.DeepCopy()
	if ours == nil {
		return nil
	}
	kept := []any{}
	for _, condition := range graph.ItemsAt(object, "status.conditions") {
		if !slices.Contains(ours, capi.StringAt(condition, "type")) {
			kept = append(kept, condition.Object)
		}
	}
	graph.ValueAt[map[string]any](object, "status")["conditions"] = kept
	return c.Client.Status().Patch(ctx, object, lockedMerge(before), client.FieldOwner(undo.FieldManager))
}

func (c Cleaner) dropMetadata(ctx context.Context, object *unstructured.Unstructured) error {
	t, before := c.tracesOn(object), object.DeepCopy()
	if t.Managers == nil && t.Annotations == nil {
		return nil
	}
	for _, key := range t.Annotations {
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", key)
	}
	if t.Managers != nil {
		kept := slices.DeleteFunc(object.GetManagedFields(), isOurs)
		if len(kept) == 0 {
			kept = []metav1.ManagedFieldsEntry{{}} // The API server takes an empty list for no change.
		}
		object.SetManagedFields(kept)
	}
	return c.Client.Patch(ctx, object, lockedMerge(before), client.FieldOwner(undo.FieldManager))
}

// lockedMerge fails on a newer object, since a merge patch replaces lists whole.
func lockedMerge(before client.Object) client.Patch {
	return client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
}
