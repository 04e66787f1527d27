package plan

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Limits say how far a rolling update may take an owner above and below its replicas.
type Limits struct{ Surge, Unavailable int }

// LimitsOf resolves an owner's strategy as its controller does. It is not ok for an owner that
// replaces no Machine by itself, as under OnDelete, or whose strategy we cannot read.
func LimitsOf(owner *unstructured.Unstructured) (_ Limits, ok bool) {
	kind := graph.OwnerKind(owner)
	if kind == nil || kind.RolloutStrategy == "" ||
		graph.ValueAt[string](owner, kind.RolloutStrategy.Child("type")) == string(clusterv1.OnDeleteMachineDeploymentStrategyType) {
		return Limits{}, false
	}
	limit := func(name kinds.Path, byDefault int, roundUp bool) int {
		value := intstr.FromInt(byDefault)
		if given := graph.ValueAt[any](owner, kind.RolloutStrategy.Child("rollingUpdate").Child(name)); given != nil {
			value = intstr.Parse(fmt.Sprint(given))
		}
		// A malformed one is the API server's to refuse.
		scaled, _ := intstr.GetScaledValueFromIntOrPercent(&value, int(Replicas(owner)), roundUp)
		return scaled
	}
	limits := Limits{limit("maxSurge", 1, true), limit("maxUnavailable", 0, false)}
	if limits == (Limits{}) {
		limits.Unavailable = 1 // Otherwise the rollout could not start.
	}
	return limits, true
}
