package undo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/fields"
	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	clientSideManager = "kubectl-client-side-apply"
	serverSideManager = "kubectl"
	// FieldManager is the plugin's own.
	FieldManager = "kubectl-capiguard"
)

// whileBusy is for a rollout, in which controllers may write a status faster than slow webhooks admit our write. The
// pauses add up to about five seconds, and each is short, so that our own webhook still has its answer to the last try.
var whileBusy = wait.Backoff{Steps: 60, Duration: 10 * time.Millisecond, Factor: 1.05, Jitter: 1}

// ErrNotHandedOver says that the undo is written, but that its fields are still ours.
var ErrNotHandedOver = errors.New("the next server-side apply may need --force-conflicts")

// Write carries out the plan.
//
// A write under a field manager of our own would keep the restored fields, and
// the next apply would conflict with them or leave them behind. So it is made
// in the way, and under the name, of whoever applies the object.
func (p *Plan) Write(ctx context.Context, c client.Client, dryRun bool) error {
	if dryRun {
		c = client.NewDryRunClient(c)
	}
	if p.Creates {
		return p.create(ctx, c, dryRun)
	}
	before, after, heir := p.Before, p.After, ""
	err := capi.Retry(whileBusy, apierrors.IsConflict, func() (conflict error) {
		heir, conflict = write(ctx, c, before, after.DeepCopy())
		if !apierrors.IsConflict(conflict) {
			return conflict
		}
		// A controller's write to the status changes nothing that was planned.
		live := capi.New(before.GroupVersionKind())
		if err := c.Get(ctx, client.ObjectKeyFromObject(before), live); err != nil {
			return err
		}
		if live.GetUID() != before.GetUID() || live.GetGeneration() != before.GetGeneration() {
			return refuse("%s has been changed in the meantime, so nothing was written; run the undo again", capi.Short(live))
		}
		carried, err := capi.CarryOver(before, after, live)
		before, after = live, carried
		return cmp.Or(err, conflict)
	})
	var kept []kinds.Path
	if !capi.TopologyOwned(after) {
		_, kept = withoutKeptSections(after)
	}
	if err != nil || dryRun || heir == "" && kept == nil {
		return err
	}
	return handOver(ctx, c, after, heir, kept)
}

// create is no server-side apply, which would overwrite an object that someone has created in the meantime.
func (p *Plan) create(ctx context.Context, c client.Client, dryRun bool) error {
	applier := p.applier()
	if applier.Operation != metav1.ManagedFieldsOperationApply {
		return c.Create(ctx, p.After.DeepCopy(), client.FieldOwner(cmp.Or(applier.Manager, FieldManager)))
	}
	if err := c.Create(ctx, p.After.DeepCopy(), client.FieldOwner(FieldManager)); err != nil || dryRun {
		return err
	}
	var notApplied []kinds.Path
	if !capi.Holds(applier, "spec", "replicas") { // An autoscaler's. The next apply would remove them.
		notApplied = []kinds.Path{"spec.replicas"}
	}
	return handOver(ctx, c, p.After, applier.Manager, notApplied)
}

// write changes the object. If that leaves fields with our own manager, heir is the server-side applier who should have them.
func write(ctx context.Context, c client.Client, before, after *unstructured.Unstructured) (heir string, err error) {
	// Nobody applies what the topology controller maintains.
	if capi.TopologyOwned(before) && before.GetKind() != capi.Cluster.Kind {
		_, err := patch(ctx, c, before, after, FieldManager)
		return "", err
	}
	applier, hasLastApplied := applierOf(before), lastApplied(before) != ""
	if applier == nil || hasLastApplied {
		if err := updateLastApplied(ctx, before, after); err != nil {
			return "", err
		}
	}
	// kubectl takes over server-side what it applied client-side. An apply under its name would
	// have the API server copy our resourceVersion into the annotation, which breaks client-side apply.
	if applier == nil || hasLastApplied && applier.Manager == serverSideManager {
		_, err := patch(ctx, c, before, after, clientSideManager)
		return "", err
	}

	// An applier's fields are recorded in the version of its file, so that is the version to write in. But a write
	// in another version can change more than it says, and an apply cannot remove a field that another manager holds.
	isExact := func(result *unstructured.Unstructured, err error) bool {
		if err == nil {
			result, err = convert.To(ctx, result, after.GroupVersionKind().Version)
		}
		return err == nil && fields.Leaves(result.Object["spec"], after.Object["spec"], nil) == nil
	}
	trial := client.NewDryRunClient(c)
	from, to, err := inVersion(ctx, applier.APIVersion, before, after)
	if err == nil && isExact(apply(ctx, trial, applier.Manager, configuration(*applier, from, to))) {
		_, err := apply(ctx, c, applier.Manager, configuration(*applier, from, to))
		return "", err
	}
	if err != nil || from != before && !isExact(patch(ctx, trial, from, to, FieldManager)) {
		from, to = before, after
	}
	_, err = patch(ctx, c, from, to, FieldManager)
	return applier.Manager, err
}

func apply(ctx context.Context, c client.Client, manager string, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return object, c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner(manager), client.ForceOwnership)
}

func patch(ctx context.Context, c client.Client, from, to *unstructured.Unstructured, manager string) (*unstructured.Unstructured, error) {
	result := to.DeepCopy()
	return result, c.Patch(ctx, result, client.MergeFromWithOptions(from, client.MergeFromWithOptimisticLock{}), client.FieldOwner(manager))
}

// handOver gives the fields that our patch took to an heir, if there is one. It takes some sections
// from every field manager, so that no server-side apply removes them. It changes no field.
func handOver(ctx context.Context, c client.Client, object *unstructured.Unstructured, heir string, sections []kinds.Path) error {
	try := func() error { return tryHandOver(ctx, c, object, heir, sections) }
	if err := capi.Retry(whileBusy, apierrors.IsConflict, try); err != nil {
		return fmt.Errorf("%w: %v", ErrNotHandedOver, err) //nolint:errorlint // A conflict here must not repeat the undo.
	}
	return nil
}

func tryHandOver(ctx context.Context, c client.Client, object *unstructured.Unstructured, heir string, sections []kinds.Path) error {
	live := capi.New(object.GroupVersionKind())
	if err := c.Get(ctx, client.ObjectKeyFromObject(object), live); err != nil {
		return err
	}
	after := live.DeepCopy()
	if heir != "" {
		if err := csaupgrade.UpgradeManagedFields(after, sets.New(FieldManager), heir); err != nil {
			return err
		}
	}
	entries := after.GetManagedFields()
	for _, section := range sections {
		var path fieldpath.Path
		for _, name := range section.Names() {
			path = append(path, fieldpath.FieldNameElement(name))
		}
		for i, entry := range entries {
			held, _ := capi.HeldFields(entry).RecursiveDifference(fieldpath.NewSet(path)).ToJSON() // They were decoded from JSON.
			entries[i].FieldsV1 = metav1.NewFieldsV1(string(held))
		}
	}
	after.SetManagedFields(entries)
	_, err := patch(ctx, c, live, after, FieldManager)
	return err
}
