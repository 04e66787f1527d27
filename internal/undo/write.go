package undo

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	clientSideManager = "kubectl-client-side-apply"
	serverSideManager = "kubectl"
	// FieldManager is the plugin's own.
	FieldManager = "kubectl-capiguard"
)

// whileBusy keeps trying for about four seconds: during a rollout, controllers write a status many times a second.
var whileBusy = wait.Backoff{Steps: 14, Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 0.1}

// ErrNotHandedOver says that the undo is written, but that its fields are still ours.
var ErrNotHandedOver = errors.New("the next server-side apply may need --force-conflicts")

// Write carries out the plan.
//
// A write under a field manager of our own would keep the restored fields, and
// the next apply would conflict with them or leave them behind. So it is made
// in the way, and under the name, of whoever applies the object.
func (p *Plan) Write(ctx context.Context, c client.Client, dryRun bool) error {
	w := writer{client: c, dryRun: dryRun}
	if dryRun {
		w.client = client.NewDryRunClient(c)
	}
	before, after := p.Before, p.After
	err := retry.RetryOnConflict(whileBusy, func() error {
		conflict := w.write(ctx, before, after.DeepCopy())
		if !apierrors.IsConflict(conflict) {
			return conflict
		}
		// A controller's write to the status changes nothing that was planned.
		live := capi.New(before.GroupVersionKind())
		err := c.Get(ctx, client.ObjectKeyFromObject(before), live)
		if err != nil {
			return err
		}
		if live.GetUID() != before.GetUID() || live.GetGeneration() != before.GetGeneration() {
			return refuse("%s has been changed in the meantime, so nothing was written; run the undo again", capi.Short(live))
		}
		if after, err = capi.CarryOver(before, after, live); err != nil {
			return err
		}
		before = live
		return conflict
	})
	if _, kept := withoutKeptSections(p.After); err == nil && kept != nil && !dryRun && !capi.TopologyOwned(p.After) {
		if err := w.disown(ctx, p.After.DeepCopy(), kept); err != nil {
			return fmt.Errorf("%w: %v", ErrNotHandedOver, err) //nolint:errorlint // A conflict here must not repeat the undo.
		}
	}
	return err
}

type writer struct {
	client client.Client
	dryRun bool
}

func (w writer) write(ctx context.Context, before, after *unstructured.Unstructured) error {
	// Nobody applies what the topology controller maintains.
	if capi.TopologyOwned(before) && before.GetKind() != capi.Cluster.Kind {
		_, err := patch(ctx, w.client, before, after, FieldManager)
		return err
	}
	applier, hasLastApplied := applierOf(before), lastApplied(before) != ""
	if applier == nil || hasLastApplied {
		if err := updateLastApplied(ctx, before, after); err != nil {
			return err
		}
	}
	// kubectl takes over server-side what it applied client-side. An apply under its name would
	// have the API server copy our resourceVersion into the annotation, which breaks client-side apply.
	if applier == nil || hasLastApplied && applier.Manager == serverSideManager {
		_, err := patch(ctx, w.client, before, after, clientSideManager)
		return err
	}
	return w.writeFor(ctx, *applier, before, after)
}

// writeFor leaves the changed fields with a server-side applier. Its fields are
// written in the version of its file, so that is the version to write in.
func (w writer) writeFor(ctx context.Context, applier metav1.ManagedFieldsEntry, before, after *unstructured.Unstructured) error {
	// A write in another version can change more than it says, and an apply cannot
	// remove a field that another manager holds.
	trial := client.NewDryRunClient(w.client)
	exact := func(result *unstructured.Unstructured, err error) bool {
		if err == nil {
			result, err = convert.To(ctx, result, after.GroupVersionKind().Version)
		}
		return err == nil && reflect.DeepEqual(result.Object["spec"], after.Object["spec"])
	}
	from, to, err := inVersion(ctx, applier.APIVersion, before, after)
	if err == nil && exact(apply(ctx, trial, applier, from, to)) {
		_, err := apply(ctx, w.client, applier, from, to)
		return err
	}
	if err != nil || from != before && !exact(patch(ctx, trial, from, to, FieldManager)) {
		from, to = before, after
	}
	if _, err := patch(ctx, w.client, from, to, FieldManager); err != nil || w.dryRun {
		return err
	}
	if err := w.handOver(ctx, after, applier.Manager); err != nil {
		return fmt.Errorf("%w: %v", ErrNotHandedOver, err) //nolint:errorlint // A conflict here must not repeat the undo.
	}
	return nil
}

func apply(ctx context.Context, c client.Client, applier metav1.ManagedFieldsEntry, before, after *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	result := configuration(applier, before, after)
	return result, c.Apply(ctx, client.ApplyConfigurationFromUnstructured(result), client.FieldOwner(applier.Manager), client.ForceOwnership)
}

func patch(ctx context.Context, c client.Client, before, after *unstructured.Unstructured, manager string) (*unstructured.Unstructured, error) {
	result := after.DeepCopy()
	return result, c.Patch(ctx, result, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}), client.FieldOwner(manager))
}

// handOver gives the fields that our patch took to the applier. It changes no field.
func (w writer) handOver(ctx context.Context, object *unstructured.Unstructured, applier string) error {
	return retry.RetryOnConflict(whileBusy, func() error {
		if err := w.client.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		patch, err := csaupgrade.UpgradeManagedFieldsPatch(object, sets.New(FieldManager), applier)
		if patch == nil {
			return err
		}
		return w.client.Patch(ctx, object, client.RawPatch(types.JSONPatchType, patch), client.FieldOwner(FieldManager))
	})
}

// disown takes sections from every field manager, so that no server-side apply removes them. It changes no field.
func (w writer) disown(ctx context.Context, object *unstructured.Unstructured, sections []kinds.Path) error {
	unowned := fieldpath.NewSet()
	for _, section := range sections {
		var path fieldpath.Path
		for _, name := range section.Names() {
			path = append(path, fieldpath.FieldNameElement(name))
		}
		unowned.Insert(path)
	}
	return retry.RetryOnConflict(whileBusy, func() error {
		if err := w.client.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		entries, after := object.GetManagedFields(), object.DeepCopy()
		for i, entry := range entries {
			held, err := capi.HeldFields(entry).RecursiveDifference(unowned).ToJSON()
			if err != nil {
				return err
			}
			entries[i].FieldsV1 = metav1.NewFieldsV1(string(held))
		}
		after.SetManagedFields(entries)
		_, err := patch(ctx, w.client, object, after, FieldManager)
		return err
	})
}
