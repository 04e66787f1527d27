package undo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

const (
	untilResync = "until the Cluster is next written to, or Cluster API resyncs, which can take 10 minutes"
)

// planTouches finds the objects to write to once a class's template is restored. The topology controller does not
// watch templates, but renders a Cluster again after any write to it or to its class. One write to a class serves all its Clusters.
func (p *planner) planTouches(ctx context.Context, u users) {
	if p.kind.GroupVersionKind == capi.ClusterClass || len(u.topologies) == 0 {
		return
	}
	classes, clusters := objectsAt(capi.ClusterClass, u.classes), objectsAt(capi.Cluster, u.topologies)
	dryRun := client.NewDryRunClient(p.client)
	errClasses := touch(ctx, dryRun, classes)
	switch {
	case errClasses == nil:
		p.touches = classes
	case touch(ctx, dryRun, clusters) == nil:
		p.touches = clusters
	default:
		_, why := preflight.Explain(errClasses)
		p.lose(fmt.Sprintf("the undo does not reach %s %s: neither the class nor each Cluster can be written to (%s)",
			clusterNames(u.topologies), untilResync, why))
	}
}

// ReconcileTopologies has Cluster API carry the class's templates that steps have restored to the Clusters of the class.
func ReconcileTopologies(ctx context.Context, c client.Client, steps []*Plan) error {
	var objects []*unstructured.Unstructured
	for _, step := range steps {
		for _, object := range step.touches {
			if !slices.ContainsFunc(objects, func(other *unstructured.Unstructured) bool { return isSameObject(object, other) }) {
				objects = append(objects, object)
			}
		}
	}
	if err := touch(ctx, c, objects); err != nil {
		return refuse("all is written, but a restored template may not reach a Cluster of its class %s: %v", untilResync, err)
	}
	return nil
}

func isSameObject(a, b *unstructured.Unstructured) bool {
	return a.GetNamespace() == b.GetNamespace() && capi.RefTo(a) == capi.RefTo(b)
}

func objectsAt(kind schema.GroupVersionKind, keys []client.ObjectKey) (objects []*unstructured.Unstructured) {
	for _, key := range keys {
		object := capi.New(kind)
		object.SetNamespace(key.Namespace)
		object.SetName(key.Name)
		objects = append(objects, object)
	}
	return objects
}

// touch writes to each object, and leaves it as it was. The API server tells no controller of a write that changes nothing.
func touch(ctx context.Context, c client.Client, objects []*unstructured.Unstructured) error {
	for _, object := range objects {
		for _, value := range []string{`"` + time.Now().UTC().Format(time.RFC3339Nano) + `"`, "null"} {
			change := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, capi.ReconcileAnnotation, value))
			if err := c.Patch(ctx, object.DeepCopy(), change, client.FieldOwner(FieldManager)); err != nil {
				return err
			}
		}
	}
	return nil
}
