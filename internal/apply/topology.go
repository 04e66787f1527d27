package apply

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// ByTopology dry-runs what the topology controller does to bring live in line with the object that its class renders.
// If the specs in the outcome differ, the controller updates the object or, if that is a template, replaces it.
func ByTopology(rendered, live *unstructured.Unstructured, dryRun DryRun) Outcome {
	controller := metav1.ManagedFieldsEntry{Manager: capi.TopologyManager}
	if i := slices.IndexFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == capi.TopologyManager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
	}); i >= 0 {
		controller = live.GetManagedFields()[i]
	}
	update := Update{file: Content(rendered), live: Content(live)}.serverSide(controller, live)
	if !kinds.IsTemplate(live.GetKind()) {
		return update.Try(dryRun)
	}
	pastImmutability := func(write preflight.Write) (preflight.Finding, *unstructured.Unstructured) {
		write.Object = write.Object.DeepCopy()
		write.Object.SetAnnotations(labels.Merge(write.Object.GetAnnotations(), labels.Set{clusterv1.TopologyDryRunAnnotation: ""}))
		return dryRun(write)
	}
	outcome := update.Try(pastImmutability)
	if outcome.ChangesSpec() && !outcome.IsEstimate {
		// The live template is dry-run too, so that a default which a provider has gained since is no change.
		again := preflight.Write{Object: Content(live), Old: update.live, Manager: capi.TopologyManager}
		again.Object.SetOwnerReferences(live.GetOwnerReferences())
		if _, stored := pastImmutability(again); stored != nil {
			outcome.From = stored
		}
	}
	return outcome
}

// ChangesSpec reports whether the update changes more than labels and annotations.
func (o Outcome) ChangesSpec() bool {
	return !reflect.DeepEqual(o.From.Object["spec"], o.To.Object["spec"])
}
