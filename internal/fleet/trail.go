package fleet

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
)

// TrailOf names the objects that can tell why some Machines are not ready, for at most limit of
// them, and the infrastructure of a Cluster that is not provisioned. The Cluster may be nil.
func TrailOf(cluster *clusterv1.Cluster, machines []clusterv1.Machine, limit int) (refs []capi.Ref) {
	if cluster != nil && !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false) {
		refs = append(refs, cluster.Spec.InfrastructureRef)
	}
	troubled := slices.DeleteFunc(slices.Clone(machines), func(machine clusterv1.Machine) bool {
		return machine.DeletionTimestamp != nil || meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineReadyCondition)
	})
	slices.SortFunc(troubled, func(a, b clusterv1.Machine) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for _, machine := range troubled[:min(len(troubled), limit)] {
		if !meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineBootstrapConfigReadyCondition) {
			refs = append(refs, machine.Spec.Bootstrap.ConfigRef)
		}
		refs = append(refs, machine.Spec.InfrastructureRef)
	}
	return refs
}

// ReadAll returns those of refs that exist and could be read, and the first error of another kind.
func ReadAll(ctx context.Context, reader client.Reader, namespace string, refs []capi.Ref) (objects []*unstructured.Unstructured, unread error) {
	for _, ref := range refs {
		if !ref.IsDefined() {
			continue
		}
		if object, err := capi.GetRef(ctx, reader, namespace, ref); err == nil {
			objects = append(objects, object)
		} else {
			unread = cmp.Or(unread, ignoreAbsence(err))
		}
	}
	return objects, unread
}

// RoomMayFree is [convergence.RoomMayFree] for a namespace. In doubt, it may.
func RoomMayFree(ctx context.Context, reader client.Reader, namespace string) bool {
	var machines clusterv1.MachineList
	return reader.List(ctx, &machines, client.InNamespace(namespace)) != nil || convergence.RoomMayFree(machines.Items)
}
