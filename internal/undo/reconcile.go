package undo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/timeline"
)

const untilResync = "until the Cluster is next written to, or Cluster API resyncs, which can take 10 minutes"

// planTouches finds the objects to write to once a class's template is restored. The topology controller does not
// watch templates, but renders a Cluster again after any write to it or to its class. One write to a class serves all its Clusters.
func (p *planner) planTouches(ctx context.Context, u users) {
	if p.kind.GroupVersionKind == capi.ClusterClass || len(u.topologies) == 0 {
		return
	}
	dryRun := client.NewDryRunClient(p.client)
	switch err := touch(ctx, dryRun, u.classes); {
	case err == nil:
		p.touches = u.classes
	case touch(ctx, dryRun, u.topologies) == nil:
		p.touches = u.topologies
	default:
		p.lose("the undo does not reach %s %s: neither the class nor each Cluster can be written to (%s)",
			clusterNames(u.topologies), untilResync, timeline.Explain(err))
	}
}

// ReconcileTopologies has Cluster API carry the class's templates that steps have restored to the Clusters of the class.
func ReconcileTopologies(ctx context.Context, c client.Client, steps []*Plan) error {
	var keys []graph.Key
	for _, step := range steps {
		keys = append(keys, step.touches...)
	}
	slices.SortFunc(keys, graph.Compare)
	if err := touch(ctx, c, slices.Compact(keys)); err != nil {
		return refuse("all is written, but a restored template may not reach a Cluster of its class %s: %v", untilResync, err)
	}
	return nil
}

// touch writes to each object, and leaves it as it was. The API server tells no controller of a write that changes nothing.
func touch(ctx context.Context, c client.Client, keys []graph.Key) error {
	for _, key := range keys {
		for _, value := range []string{`"` + time.Now().UTC().Format(time.RFC3339Nano) + `"`, "null"} {
			object := capi.New(key.WithVersion(capi.Cluster.Version))
			object.SetNamespace(key.Namespace)
			object.SetName(key.Name)
			change := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, capi.ReconcileAnnotation, value)
			if err := c.Patch(ctx, object, client.RawPatch(types.MergePatchType, change), client.FieldOwner(FieldManager)); err != nil {
				return err
			}
		}
	}
	return nil
}
