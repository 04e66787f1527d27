package status

import (
	"context"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

// differsFromClass reports whether the topology controller would change a part of the Cluster, or one of the part's templates.
// That is not known for a class with external patches, for a MachinePool, or without the right to dry-run a difference.
func (j *clusterJudge) differsFromClass(ctx context.Context, p part) (differs, isKnown bool) {
	if p.Kind == capi.MachinePool.Kind {
		return false, false
	}
	if j.rendering == nil {
		j.rendering = j.render(ctx)
	}
	objects := j.renderedFor(j.rendering, p)
	isKnown = len(objects) > 0
	for i, object := range objects {
		changes, wasTried := j.wouldChange(ctx, object)
		if changes {
			// A patch that works on a generated name, as by hashing it, gives another result each time.
			again := j.renderedFor(j.render(ctx), p)
			if i < len(again) && sameSpec(object, again[i]) {
				return true, true
			}
		}
		isKnown = isKnown && !changes && wasTried
	}
	return false, isKnown
}

// render is empty for a topology that cannot be rendered.
func (j *clusterJudge) render(ctx context.Context) *preflight.Rendering {
	rendering, _ := j.checker().Render(ctx, preflight.Topology{Cluster: j.cluster, Owners: j.owners})
	return &rendering
}

// renderedFor picks a part and its templates, under their live names.
func (j *clusterJudge) renderedFor(rendering *preflight.Rendering, p part) []*unstructured.Unstructured {
	title := preflight.Part{Pool: p.labels[clusterv1.ClusterTopologyMachineDeploymentNameLabel]}.String()
	if p.Ref == j.cluster.Spec.InfrastructureRef {
		title = "infrastructure"
	}
	var objects []*unstructured.Unstructured
	for _, rendered := range rendering.Objects {
		if rendered.Part == title && rendered.GetKind() != capi.HealthCheck.Kind {
			if rendered.GetKind() == p.Kind {
				rendered.SetName(p.Name)
			}
			objects = append(objects, rendered.Unstructured)
		}
	}
	return objects
}

// wouldChange decides as the topology controller does.
func (j *clusterJudge) wouldChange(ctx context.Context, rendered *unstructured.Unstructured) (changes, isKnown bool) {
	live := capi.New(rendered.GroupVersionKind())
	if err := j.client.Get(ctx, client.ObjectKeyFromObject(rendered), live); err != nil || sameSpec(rendered, live) {
		return apierrors.IsNotFound(err), err == nil
	}
	outcome := apply.ByTopology(rendered, live, func(write preflight.Write) (preflight.Finding, *unstructured.Unstructured) {
		return j.checker().Try(ctx, j.client, write)
	})
	return outcome.ChangesSpec() && !outcome.IsEstimate, !outcome.IsEstimate
}

// checker is not the Prober's, whose reads are not this survey's.
func (j *clusterJudge) checker() *preflight.Checker {
	return preflight.NewChecker(j.client, preflight.Options{Timeout: 15 * time.Second})
}

func sameSpec(a, b *unstructured.Unstructured) bool {
	return reflect.DeepEqual(a.Object["spec"], b.Object["spec"])
}
