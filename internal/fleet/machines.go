package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// MachinesOf returns an owner's Machines, those that are being deleted included.
func MachinesOf(ctx context.Context, reader client.Reader, owner *unstructured.Unstructured) ([]clusterv1.Machine, error) {
	label := capi.KindOf(owner).MachineLabel
	selector := client.MatchingLabels{label: format.MustFormatValue(owner.GetName())}
	if label == "" {
		selector = client.MatchingLabels{clusterv1.ClusterNameLabel: capi.ClusterName(owner)}
	}
	var machines clusterv1.MachineList
	err := reader.List(ctx, &machines, client.InNamespace(owner.GetNamespace()), selector)
	return slices.DeleteFunc(machines.Items, func(m clusterv1.Machine) bool { return label == "" && !metav1.IsControlledBy(&m, owner) }), err
}

// RunningControlPlane names one among owners that has Machines, or returns "".
// While its template is missing, Cluster API stops reconciling it.
func RunningControlPlane(ctx context.Context, reader client.Reader, owners []*Owner) (string, error) {
	for _, kind := range kinds.All() {
		names := map[string]string{}
		for _, owner := range owners {
			switch {
			case kind.Role != kinds.ControlPlane || owner.GroupVersionKind() != kind.GroupVersionKind:
			case kind.MachineLabel != "":
				names[format.MustFormatValue(owner.Name)] = owner.Name
			default:
				if machines, err := MachinesOf(ctx, reader, owner.Untyped()); err != nil {
					return "", fmt.Errorf("listing Machines: %w", err)
				} else if len(machines) > 0 {
					return kind.Kind + " " + owner.Name, nil
				}
			}
		}
		// A hundred names keep the URL well within what proxies take.
		for values := range slices.Chunk(slices.Sorted(maps.Keys(names)), 100) {
			ofThese, err := labels.NewRequirement(kind.MachineLabel, selection.In, values)
			machines := capi.MetadataList(capi.Machine)
			if err == nil {
				selector := labels.NewSelector().Add(*ofThese)
				err = reader.List(ctx, machines, &client.ListOptions{Namespace: owners[0].Namespace, LabelSelector: selector, Limit: 1})
			}
			if err != nil {
				return "", fmt.Errorf("listing Machines: %w", err)
			}
			if len(machines.Items) > 0 {
				return kind.Kind + " " + names[machines.Items[0].Labels[kind.MachineLabel]], nil
			}
		}
	}
	return "", nil
}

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
func ReadAll(ctx context.Context, reader client.Reader, namespace string, refs []capi.Ref) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	var unread error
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
