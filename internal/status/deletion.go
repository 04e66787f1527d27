package status

import (
	"context"

	"github.com/capiguard/capiguard/internal/graph"
)

// withMissingInfrastructure amends the state of an owner whose Cluster is being deleted. Cluster API deletes the Cluster's
// infrastructure last, since a provider needs it to delete a machine. "helm uninstall" and "kubectl delete -f" delete it at once.
func (j *clusterJudge) withMissingInfrastructure(ctx context.Context, state State) State {
	if j.cluster == nil || j.cluster.DeletionTimestamp == nil || !j.cluster.Spec.InfrastructureRef.IsDefined() {
		return state
	}
	key := graph.KeyAt(j.Namespace, j.cluster.Spec.InfrastructureRef)
	if infrastructure, err := j.graph.Get(ctx, key); err != nil {
		j.cannotSee("whether a deletion hangs on a missing " + key.Kind + ": " + explain(err))
	} else if infrastructure == nil {
		state.Cause = key.String() + " is gone, and a provider needs it to delete machines; " + state.Cause
		state.Command = "kubectl get -n " + j.Namespace + " tombstones"
		state.Next = "if the Machines stay, create " + key.String() + " again, from your files or its tombstone: " + state.Command
	}
	return state
}
