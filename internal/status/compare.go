package status

import (
	"context"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

// differsFromClass reports whether the topology controller would change a part of the Cluster, or one of the part's templates.
// That is not known for a class with external patches, for a MachinePool, or without the right to dry-run a difference.
func (j *clusterJudge) differsFromClass(ctx context.Context, part capi.Ref, labels map[string]string) (differs, isKnown bool) {
	if part.Kind == capi.MachinePool.Kind {
		return false, false
	}
	if j.rendering == nil {
		j.rendering = j.render(ctx)
	}
	objects := j.renderedFor(j.rendering, part, labels)
	isKnown = len(objects) > 0
	for i, object := range objects {
		changes, err := j.wouldChange(ctx, object)
		if changes {
			// A patch that works on a generated name, as by hashing it, gives another result each time.
			again := j.renderedFor(j.render(ctx), part, labels)
			if i < len(again) && sameSpec(object, again[i]) {
				return true, true
			}
		}
		isKnown = isKnown && !changes && err == nil
	}
	return false, isKnown
}

// render is empty for a topology that cannot be rendered.
func (j *clusterJudge) render(ctx context.Context) *preflight.Rendering {
	// The Prober has a checker too, but its reads are not this survey's.
	checker := preflight.NewChecker(j.Client, preflight.Options{Timeout: 15 * time.Second})
	rendering, _ := checker.RenderAll(ctx, preflight.Topology{Cluster: j.cluster, Owners: j.owners})
	return &rendering
}

// renderedFor picks a part and its templates, under their live names.
func (j *clusterJudge) renderedFor(rendering *preflight.Rendering, part capi.Ref, labels map[string]string) []*unstructured.Unstructured {
	title := preflight.Part{Pool: labels[clusterv1.ClusterTopologyMachineDeploymentNameLabel]}.String()
	if part == j.cluster.Spec.InfrastructureRef {
		title = "infrastructure"
	}
	var objects []*unstructured.Unstructured
	for _, rendered := range rendering.Objects {
		if rendered.Part == title && rendered.GetKind() != capi.HealthCheck.Kind {
			if rendered.GetKind() == part.Kind {
				rendered.SetName(part.Name)
			}
			objects = append(objects, rendered.Unstructured)
		}
	}
	return objects
}

// wouldChange decides as the topology controller does. It dry-runs an apply of the
// rendered object and one of the live object, so that both have today's defaults.
func (j *clusterJudge) wouldChange(ctx context.Context, rendered *unstructured.Unstructured) (bool, error) {
	live := capi.New(rendered.GroupVersionKind())
	if err := j.Client.Get(ctx, client.ObjectKeyFromObject(rendered), live); err != nil || sameSpec(rendered, live) {
		return apierrors.IsNotFound(err), err
	}
	after, err := j.dryRunApply(ctx, rendered)
	if err != nil || sameSpec(after, live) {
		return false, err
	}
	before, err := j.dryRunApply(ctx, live)
	return err == nil && !sameSpec(before, after), err
}

func (j *clusterJudge) dryRunApply(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	intent := capi.New(object.GroupVersionKind())
	intent.SetNamespace(object.GetNamespace())
	intent.SetName(object.GetName())
	intent.SetLabels(object.GetLabels())
	// Providers let such a dry run past their check that a template is immutable.
	intent.SetAnnotations(map[string]string{clusterv1.TopologyDryRunAnnotation: ""})
	intent.Object["spec"] = object.DeepCopy().Object["spec"]
	return intent, j.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(intent),
		client.DryRunAll, client.FieldOwner(capi.TopologyManager), client.ForceOwnership)
}

func sameSpec(a, b *unstructured.Unstructured) bool {
	return reflect.DeepEqual(a.Object["spec"], b.Object["spec"])
}
