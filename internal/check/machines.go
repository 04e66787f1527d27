package check

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/collections"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
)

// machinesOf reads what the plan needs to know of a live owner's Machines.
func (n *namespace) machinesOf(ctx context.Context, owner *unstructured.Unstructured) (plan.Machines, error) {
	list, err := fleet.MachinesOf(ctx, n.Client, owner)
	machines := plan.Machines{All: collections.FromMachineList(&clusterv1.MachineList{Items: list})}
	if err != nil {
		return machines, err
	}
	kind := capi.KindOf(owner)
	if kind.Cloner == kinds.ByMachineSet {
		sets := capi.NewList(capi.MachineSet)
		ofOwner := client.MatchingLabels{kind.MachineLabel: format.MustFormatValue(owner.GetName())}
		err := n.Client.List(ctx, sets, client.InNamespace(n.name), ofOwner)
		machines.Sets = sets.Items
		return machines, err
	}
	machines.OnV111, machines.Infrastructure = capi.IsV111(ctx, n.Client), map[string]*unstructured.Unstructured{}
	for name, machine := range machines.All {
		if clone, err := capi.GetRef(ctx, n.Client, n.name, machine.Spec.InfrastructureRef); err == nil {
			machines.Infrastructure[name] = clone
		}
	}
	return machines, nil
}
