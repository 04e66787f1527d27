package rules

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Paused is a change to an owner or a topology that Cluster API will not act on until a pause ends.
const Paused finding.Reason = "Paused"

func init() { define(rule{reason: Paused, find: paused, sparesCreation: true}) }

func paused(ctx context.Context, s *subject) ([]finding.Finding, error) {
	kind := graph.OwnerKind(s.object)
	if !s.after.Changes(s.key) || kind == nil && s.key.GroupKind != graph.ClusterKind {
		return nil, nil
	}
	cluster, err := s.cluster(ctx)
	if cluster == nil {
		return nil, err
	}
	pausedObject, pause := cluster, pausedBy(cluster)
	if pause == "" {
		pausedObject, pause = s.object, pausedBy(s.object)
	}
	if pause == "" {
		return nil, nil
	}
	storedCluster, err := s.before.Get(ctx, graph.KeyOf(cluster))
	if storedCluster == nil {
		return nil, err // Whoever writes a new Cluster paused means it.
	}
	stored, err := s.stored(ctx)
	if err != nil {
		return nil, err
	}
	waitingFields := differingFields(storedCluster, cluster, graph.Topology)
	switch {
	case kind == nil:
	case capi.TopologyOwned(s.object) && pausedObject == cluster && len(waitingFields) > 0:
		return nil, nil // The Cluster has the finding.
	case pausedObject == s.object && pause == string(kind.Paused) && stored != nil:
		// A MachineDeployment with spec.paused still scales, and passes on what changes in place.
		waitingFields = rollingFields(stored, s.object)
	default:
		waitingFields = differingFields(stored, s.object, append(kind.With(kinds.Tracked|kinds.Secret), kind.MachineTemplate, kind.Replicas)...)
	}
	if len(waitingFields) == 0 {
		return nil, nil
	}
	return []finding.Finding{{
		Severity: finding.Warning, Field: waitingFields[0],
		Message: fmt.Sprintf("the change to %s will do nothing yet, since %s is paused. Remove %s to let it go ahead",
			s.key, graph.KeyOf(pausedObject), pause),
	}}, nil
}

// pausedBy names what pauses a Cluster or an owner, or is "".
func pausedBy(object *unstructured.Unstructured) string {
	field := kinds.Path("spec.paused")
	if kind := graph.OwnerKind(object); kind != nil {
		field = kind.Paused
	}
	switch {
	case capi.HasPausedAnnotation(object):
		return "the annotation " + clusterv1.PausedAnnotation
	case graph.ValueAt[bool](object, field):
		return string(field)
	default:
		return ""
	}
}
