package controllers

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/server/conditions"
)

// publishOnCluster copies a control plane's verdict to its Cluster, which may be nil. With a ClusterClass,
// the Cluster is the only object in Git, and so the only one that a GitOps health check sees.
func (c *converged) publishOnCluster(ctx context.Context, owner *unstructured.Unstructured, cluster *clusterv1.Cluster, verdict convergence.Verdict) error {
	if cluster == nil || cluster.Spec.ControlPlaneRef != capi.RefTo(owner) {
		return nil
	}
	if topology := cluster.Spec.Topology; topology.IsDefined() && verdict.Reason == convergence.Converged {
		// Until the topology controller has acted, the control plane says nothing about this generation of the Cluster.
		if capi.CurrentOf(cluster, cluster.Status.Conditions, clusterv1.ClusterTopologyReconciledCondition) == nil {
			return nil
		}
		if !capi.SameVersion(capi.KubernetesVersion(owner), topology.Version) {
			verdict.Reason, verdict.Cause = convergence.RollingOut, "the topology has yet to give the control plane "+topology.Version
		}
	}
	return c.setOnCluster(ctx, cluster, verdict.Condition())
}

// withdrawFromCluster removes the verdict on a control plane that is gone.
func (c *converged) withdrawFromCluster(ctx context.Context, key ownerKey) error {
	gone := capi.New(key.kind)
	gone.SetNamespace(key.Namespace)
	gone.SetName(key.Name)
	cluster, err := c.Cache.ClusterOf(ctx, gone)
	if cluster == nil {
		return err
	}
	return c.setOnCluster(ctx, cluster, metav1.Condition{Type: convergence.ConditionType})
}

func (c *converged) setOnCluster(ctx context.Context, cluster *clusterv1.Cluster, condition metav1.Condition) error {
	return ignoreConflict(c.Publisher.Publish(ctx, conditions.Target{Kind: capi.Cluster, Object: cluster, Conditions: cluster.Status.Conditions}, condition))
}
