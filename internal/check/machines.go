package check

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/collections"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
)

// machinesOf returns a live owner's Machines, those that are being deleted included.
func (n *namespace) machinesOf(ctx context.Context, owner *unstructured.Unstructured) (collections.Machines, error) {
	machines, err := fleet.MachinesOf(ctx, n.Client, owner)
	return collections.FromMachineList(&clusterv1.MachineList{Items: machines}), err
}

func (n *namespace) labelledFor(owner *unstructured.Unstructured) []client.ListOption {
	return []client.ListOption{client.InNamespace(n.name), client.MatchingLabels{capi.KindOf(owner).MachineLabel: format.MustFormatValue(owner.GetName())}}
}

// outOfDate counts the Machines that will not match next. A rollout that is
// taken back halfway leaves those alone that it had not reached.
func (n *namespace) outOfDate(ctx context.Context, live, next *unstructured.Unstructured, difference history.Difference) (int, error) {
	machines, err := n.machinesOf(ctx, live)
	if err != nil {
		return 0, err
	}
	stale := n.staleByContract(ctx, live, next, difference)
	switch capi.KindOf(next).Cloner {
	case kinds.ByMachineSet:
		stale, err = n.staleByMachineSet(ctx, next)
	case kinds.ByKubeadm:
		var byConfig collections.Func
		byConfig, err = staleByKubeadm(live, next, machines, capi.IsV111(ctx, n.Client))
		stale = collections.Or(stale, byConfig)
	case kinds.ByContract, kinds.AsMachineSet:
	}
	if err != nil {
		return 0, err
	}
	return machines.Filter(collections.ActiveMachines, stale).Len(), nil
}

// staleByContract compares what a Machine shows of its owner: the version and
// the template. A change to any other field that rolls makes all of them stale.
func (n *namespace) staleByContract(ctx context.Context, live, next *unstructured.Unstructured, difference history.Difference) collections.Func {
	kind, after := capi.KindOf(next), rolloutAfter(next)
	all := slices.ContainsFunc(difference.AlsoChanged, func(field string) bool { return kind.Rolls(splitPath(field), next.Object) }) ||
		slices.ContainsFunc(difference.Changes, func(c history.Change) bool {
			return c.Effect == history.Rollout && !kind.KubernetesVersion.Covers(c.Path) && !kind.InfrastructureRefIn(next.Object).Covers(c.Path)
		})
	return func(machine *clusterv1.Machine) bool {
		return difference.Effect == history.Rollout && (all || !capi.SameVersion(machine.Spec.Version, capi.KubernetesVersion(next)) ||
			machine.CreationTimestamp.Time.Before(after) || n.clonedFromAnother(ctx, machine, live, next))
	}
}

// rolloutAfter is the zero time if the owner sets none.
func rolloutAfter(owner *unstructured.Unstructured) time.Time {
	written, _ := capi.KindOf(owner).RolloutAfter.In(owner.Object).(string)
	after, _ := time.Parse(time.RFC3339, written)
	return after
}

func (n *namespace) clonedFromAnother(ctx context.Context, machine *clusterv1.Machine, live, next *unstructured.Unstructured) bool {
	template := capi.InfrastructureRef(next)
	clone, err := capi.GetRef(ctx, n.Client, n.name, machine.Spec.InfrastructureRef)
	if err != nil {
		return template != capi.InfrastructureRef(live)
	}
	name, kind := clone.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation], clone.GetAnnotations()[clusterv1.TemplateClonedFromGroupKindAnnotation]
	// An adopted Machine names no template, and Cluster API leaves it.
	return name != "" && (name != template.Name || kind != template.GroupKind().String())
}

func (n *namespace) staleByMachineSet(ctx context.Context, next *unstructured.Unstructured) (collections.Func, error) {
	sets := capi.NewList(capi.MachineSet)
	if err := n.Client.List(ctx, sets, n.labelledFor(next)...); err != nil {
		return nil, err
	}
	current := slices.DeleteFunc(sets.Items, func(set unstructured.Unstructured) bool {
		return set.GetCreationTimestamp().Time.Before(rolloutAfter(next)) || capi.IsOutdated(&set, next)
	})
	return func(machine *clusterv1.Machine) bool {
		return !slices.ContainsFunc(current, func(set unstructured.Unstructured) bool {
			return format.MustEqualValue(set.GetName(), machine.Labels[clusterv1.MachineSetNameLabel])
		})
	}, nil
}
