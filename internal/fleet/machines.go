package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// MachinesOf returns an owner's Machines, those that are being deleted included.
func MachinesOf(ctx context.Context, reader client.Reader, owner *unstructured.Unstructured) ([]clusterv1.Machine, error) {
	var machines clusterv1.MachineList
	if label := capi.KindOf(owner).MachineLabel; label != "" {
		err := reader.List(ctx, &machines, client.InNamespace(owner.GetNamespace()), client.MatchingLabels{label: format.MustFormatValue(owner.GetName())})
		return machines.Items, err
	}
	err := reader.List(ctx, &machines, client.InNamespace(owner.GetNamespace()), client.MatchingLabels{clusterv1.ClusterNameLabel: capi.ClusterName(owner)})
	return slices.DeleteFunc(machines.Items, func(machine clusterv1.Machine) bool { return !metav1.IsControlledBy(&machine, owner) }), err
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
				err = reader.List(ctx, machines, client.InNamespace(owners[0].Namespace), client.Limit(1), client.MatchingLabelsSelector{Selector: labels.NewSelector().Add(*ofThese)})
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
