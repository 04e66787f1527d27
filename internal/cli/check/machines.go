package check

import (
	"context"
	"errors"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/collections"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
)

// outOfDate counts the Machines that will not match next. A rollout that is
// taken back halfway leaves those alone that it had not reached.
func (n *namespace) outOfDate(ctx context.Context, live, next *unstructured.Unstructured, effect history.Effect) (int, error) {
	var machines clusterv1.MachineList
	if err := n.Client.List(ctx, &machines, n.belongingTo(next)...); err != nil {
		return 0, err
	}
	all := collections.FromMachineList(&machines)
	var stale collections.Func
	var err error
	if capi.IsKCP(next) {
		stale, err = n.staleInControlPlane(ctx, live, next, effect, firstMachine(live, all))
	} else {
		stale, err = n.staleInDeployment(ctx, next)
	}
	if err != nil {
		return 0, err
	}
	return all.Filter(collections.ActiveMachines, stale).Len(), nil
}

func (n *namespace) belongingTo(owner *unstructured.Unstructured) []client.ListOption {
	label := clusterv1.MachineDeploymentNameLabel
	if capi.IsKCP(owner) {
		label = clusterv1.MachineControlPlaneNameLabel
	}
	return []client.ListOption{client.InNamespace(n.name), client.MatchingLabels{label: format.MustFormatValue(owner.GetName())}}
}

func (n *namespace) staleInControlPlane(ctx context.Context, live, next *unstructured.Unstructured, effect history.Effect, first string) (collections.Func, error) {
	kubeadm, errCompare := compareKubeadm(live, next)
	kcp, errTyped := capi.Typed[controlplanev1.KubeadmControlPlane](next)
	if err := errors.Join(errCompare, errTyped); err != nil {
		return nil, err
	}
	expiring := collections.ShouldRolloutBefore(new(metav1.Now()), kcp.Spec.Rollout.Before)
	return func(machine *clusterv1.Machine) bool {
		if machine.Name == first && kubeadm.first || machine.Name != first && kubeadm.joined || expiring(machine) {
			return true
		}
		return effect == history.Rollout &&
			(machine.Spec.Version != kcp.Spec.Version || machine.CreationTimestamp.Before(&kcp.Spec.Rollout.After) || n.clonedFromAnother(ctx, machine, live, next))
	}, nil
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

func (n *namespace) staleInDeployment(ctx context.Context, next *unstructured.Unstructured) (collections.Func, error) {
	var sets clusterv1.MachineSetList
	md, err := capi.Typed[clusterv1.MachineDeployment](next)
	if err := errors.Join(err, n.Client.List(ctx, &sets, n.belongingTo(next)...)); err != nil {
		return nil, err
	}
	return func(machine *clusterv1.Machine) bool {
		return !slices.ContainsFunc(sets.Items, func(set clusterv1.MachineSet) bool {
			has, wants := set.Spec.Template.Spec, md.Spec.Template.Spec
			return format.MustEqualValue(set.Name, machine.Labels[clusterv1.MachineSetNameLabel]) && !set.CreationTimestamp.Before(&md.Spec.Rollout.After) &&
				has.Version == wants.Version && has.FailureDomain == wants.FailureDomain &&
				has.InfrastructureRef == wants.InfrastructureRef && reflect.DeepEqual(has.Bootstrap, wants.Bootstrap)
		})
	}, nil
}
