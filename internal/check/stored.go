package check

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/preflight"
)

// versions are an object before and after it is applied.
type versions struct {
	// before is nil if the object is new, or if readErr says why it is not known.
	before, after *unstructured.Unstructured
	readErr       error
	// answer is that of the dry run. If that did not show what would be stored, isEstimate is set.
	answer     preflight.Finding
	isEstimate bool
	// skippedBecause says why the object's applier leaves it alone, or is "".
	skippedBecause string
}

func (v *versions) isNew() bool { return v.before == nil && v.readErr == nil }

func (v *versions) estimatedBecause() string {
	if v.isEstimate {
		return "no dry run showed what would be stored"
	}
	return ""
}

// read sets before, and takes the object as it is written for after.
func (n *namespace) read(ctx context.Context, written *unstructured.Unstructured) (v versions) {
	v.before, v.readErr = n.stored(ctx, written)
	v.after, v.answer = withLeastDefaults(apply.Content(written), v.before), admitted
	if v.readErr != nil {
		v.answer = failed(v.readErr)
	}
	n.addSources(v.before, written)
	return v
}

// change sets after to before, with the changes that lead from one object to another. Those two may be in another API version.
func (v *versions) change(ctx context.Context, from, to *unstructured.Unstructured) {
	if from == to {
		v.after = v.before.DeepCopy()
		return
	}
	version := v.before.GroupVersionKind().Version
	from, errFrom := convert.To(ctx, from, version)
	to, errTo := convert.To(ctx, to, version)
	if errFrom == nil && errTo == nil {
		after, _ := capi.CarryOver(apply.Content(from), apply.Content(to), v.before) // All three were decoded from JSON.
		v.after = withLeastDefaults(after, v.before)
	}
}

// withLeastDefaults gives an object that no dry run has returned the two defaults of Cluster API without
// which its plan would be absurd: the replicas, and the "v" of a version. Live may be nil.
func withLeastDefaults(object, live *unstructured.Unstructured) *unstructured.Unstructured {
	versionField := graph.TopologyVersion
	if kind := capi.KindOf(object); kind != nil && !kind.FollowsContract() {
		versionField = kind.KubernetesVersion
		replicas := int64(1)
		if live != nil && object.GetAnnotations()[clusterv1.AutoscalerMinSizeAnnotation] != "" {
			replicas = plan.Replicas(live)
		}
		if kind.Replicas.In(object.Object) == nil {
			_ = unstructured.SetNestedField(object.Object, replicas, kind.Replicas.Names()...) // The types of its fields have been checked.
		}
	}
	if version := capi.StringAt(object, versionField); version != "" && version[0] != 'v' {
		_ = unstructured.SetNestedField(object.Object, "v"+version, versionField.Names()...) // It has that path.
	}
	return object
}

// stored returns the live object that has the name and the API version of another, or nil.
func (n *namespace) stored(ctx context.Context, like *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	key := client.ObjectKeyFromObject(like)
	if namespaced, err := n.Client.IsObjectNamespaced(like); err == nil && !namespaced {
		key.Namespace = ""
	}
	switch {
	case key.Namespace != "" && n.probeIn != n.name:
		return nil, nil
	case like.GroupVersionKind() == capi.Cluster:
		return n.liveClusters[key.Name], n.clustersErr
	case isOwner(like) && kinds.Of(like.GroupVersionKind()) == kinds.Preferred(like.GroupVersionKind().GroupKind()):
		return n.liveOwners[capi.RefTo(like)], n.ownersErr
	}
	live := capi.New(like.GroupVersionKind())
	if err := n.Client.Get(ctx, key, live); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}
