package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// machinesOf says how many Machines each owner of a fleet's cluster has: 20 in all.
var machinesOf = map[string]int{"cp": 3, "workers": 9, "batch": 5, "edge": 3}

// runningConditions are the types that Cluster API reports as True on a Machine that runs.
var runningConditions = []string{
	"Available", "Ready", "UpToDate", "BootstrapConfigReady", "InfrastructureReady", "NodeHealthy", "NodeReady",
}

// addMachines gives a subject's owners their MachineSets and Machines, with the status of running ones.
// Its Cluster is paused, so that stays.
func (b *bench) addMachines(ctx context.Context, s subject) error {
	for name, count := range machinesOf {
		owner := s.pool(name)
		if name == "cp" {
			owner.SetGroupVersionKind(controlPlaneKind)
		}
		if err := b.Client.Get(ctx, client.ObjectKeyFromObject(owner), owner); err != nil {
			return err
		}
		if capi.KindOf(owner).Role == kinds.Workers {
			if err := b.Client.Create(ctx, setOf(owner)); err != nil {
				return err
			}
		}
		for i := range count {
			machine := machineOf(owner, fmt.Sprint(owner.GetName(), "-", i))
			status := machine.Status
			if err := b.Client.Create(ctx, machine); err != nil {
				return err
			}
			before := client.MergeFrom(machine.DeepCopy())
			machine.Status = status
			if err := b.Client.Status().Patch(ctx, machine, before); err != nil {
				return err
			}
		}
	}
	// A copy that lacked this condition would cost Cluster API a write.
	return until(ctx, "Cluster API has seen the Machines", 250*time.Millisecond, func(ctx context.Context) (bool, error) {
		var machines clusterv1.MachineList
		err := b.Client.List(ctx, &machines, client.InNamespace(s))
		return !slices.ContainsFunc(machines.Items, func(m clusterv1.Machine) bool {
			return !meta.IsStatusConditionTrue(m.Status.Conditions, clusterv1.PausedCondition)
		}), err
	})
}

// setOf has the annotations of its pool, history and all, as Cluster API's own would.
func setOf(pool *unstructured.Unstructured) *unstructured.Unstructured {
	set := capi.New(capi.MachineSet)
	set.SetNamespace(pool.GetNamespace())
	set.SetName(pool.GetName() + "-set")
	set.SetLabels(map[string]string{clusterv1.MachineDeploymentNameLabel: pool.GetName()})
	set.SetAnnotations(pool.GetAnnotations())
	set.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(pool, pool.GroupVersionKind())})
	spec := pool.Object["spec"].(map[string]any)
	set.Object["spec"] = map[string]any{
		"clusterName": spec["clusterName"], "replicas": spec["replicas"], "selector": spec["selector"], "template": spec["template"],
	}
	return set
}

func machineOf(owner *unstructured.Unstructured, name string) *clusterv1.Machine {
	kind := capi.KindOf(owner)
	machine := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: owner.GetNamespace(), Name: name, Finalizers: []string{clusterv1.MachineFinalizer},
			Labels:          map[string]string{clusterv1.ClusterNameLabel: "shop", kind.MachineLabel: owner.GetName()},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())},
		},
		Spec: clusterv1.MachineSpec{
			ClusterName: "shop", Version: capi.KubernetesVersion(owner), ProviderID: "aws:///zone-a/" + name,
			Bootstrap: clusterv1.Bootstrap{
				ConfigRef: capi.Ref{APIGroup: "bootstrap.cluster.x-k8s.io", Kind: "KubeadmConfig", Name: name}, DataSecretName: &name,
			},
			InfrastructureRef: capi.Ref{APIGroup: awsMachineTemplate.Group, Kind: "AWSMachine", Name: name},
		},
		Status: clusterv1.MachineStatus{
			Phase: string(clusterv1.MachinePhaseRunning), NodeRef: clusterv1.MachineNodeReference{Name: name},
			Addresses: clusterv1.MachineAddresses{
				{Type: clusterv1.MachineInternalIP, Address: "192.0.2.1"}, {Type: clusterv1.MachineInternalDNS, Address: name},
			},
		},
	}
	if kind.Role == kinds.ControlPlane {
		machine.Labels[clusterv1.MachineControlPlaneLabel] = ""
	}
	for _, conditionType := range runningConditions {
		meta.SetStatusCondition(&machine.Status.Conditions, metav1.Condition{
			Type: conditionType, Status: metav1.ConditionTrue, Reason: conditionType,
		})
	}
	return machine
}
