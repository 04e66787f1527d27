package offline

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels/format"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
)

// maxMachines bounds those that are made up for one namespace.
const maxMachines = 100_000

// converged is an object as it is stored once its controller has done all that it asks. It may change object,
// and is nil for one that cannot have been applied.
func (s *Server) converged(object *unstructured.Unstructured) *unstructured.Unstructured {
	ctx, key := context.Background(), graph.KeyOf(object)
	schema, _ := s.options.Schemas.of(object.GroupVersionKind()) // The dry run of the input reports that.
	if schema != nil {
		schema.decode(object)
	}
	object, err := s.withDefaults(ctx, object, nil, schema)
	if err == nil && convert.Knows(key.GroupKind) {
		object, err = convert.To(ctx, object, clusterv1.GroupVersion.Version)
	}
	if err != nil || convert.Validate(object) != nil {
		return nil
	}
	object.SetUID(uidOf(key))

	replicas := plan.Replicas(object)
	initialization := map[string]any{"controlPlaneInitialized": true, "infrastructureProvisioned": true}
	switch {
	case key.GroupKind == graph.ClusterKind:
		object.Object["status"] = map[string]any{"initialization": initialization}
	case key.GroupKind == graph.ClassKind:
		ready := map[string]any{"type": clusterv1.ClusterClassVariablesReadyCondition, "status": string(metav1.ConditionTrue)}
		object.Object["status"] = map[string]any{"conditions": []any{ready}}
	case graph.OwnerKind(object) != nil:
		object.Object["status"] = map[string]any{
			"initialization": initialization, "replicas": replicas, "readyReplicas": replicas, "upToDateReplicas": replicas,
		}
	}
	if graph.IsControlPlane(key.GroupKind) {
		s.adopt(object)
	}
	return object
}

// adopt gives a control plane the owner reference to its Cluster.
func (s *Server) adopt(controlPlane *unstructured.Unstructured) {
	key := graph.KeyOf(controlPlane)
	if cluster := cmp.Or(capi.ClusterName(controlPlane), s.clusterOfControlPlane[key]); cluster != "" {
		controlPlane.SetOwnerReferences([]metav1.OwnerReference{referenceTo(graph.ClusterKey(key.Namespace, cluster))})
	}
}

func referenceTo(owner graph.Key) metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: owner.Group + "/" + clusterv1.GroupVersion.Version, Kind: owner.Kind, Name: owner.Name,
		UID: uidOf(owner), Controller: new(true),
	}
}

// madeByOwners makes up the Machines or the MachineSets of a namespace. It has nothing of another kind.
func (s *Server) madeByOwners(in scope) (made []*unstructured.Unstructured, _ error) {
	if in.kind != graph.MachineKind && in.kind != capi.MachineSet.GroupKind() {
		return nil, nil
	}
	for _, kind := range kinds.All() {
		for _, key := range s.byScope[scope{kind.GroupKind(), in.namespace}] {
			owner := s.objects[key]()
			switch {
			case owner == nil || capi.KindOf(owner) == nil:
			case in.kind == graph.MachineKind && plan.Replicas(owner) > int64(maxMachines-len(made)):
				return nil, s.cannotTry(fmt.Sprintf("the Machines of a namespace that has more than %d", maxMachines))
			case in.kind == graph.MachineKind:
				made = append(made, machinesOf(owner)...)
			case kind.Cloner == kinds.ByMachineSet:
				set := partOf(owner, capi.MachineSet, owner.GetName())
				set.Object["spec"] = map[string]any{"clusterName": capi.ClusterName(owner), "template": kind.MachineTemplate.In(owner.Object)}
				made = append(made, set)
			}
		}
	}
	return made, nil
}

// partOf is an object that an owner controls, with the labels of its Machines.
func partOf(owner *unstructured.Unstructured, kind schema.GroupVersionKind, name string) *unstructured.Unstructured {
	of, part := capi.KindOf(owner), capi.New(kind)
	template := unstructured.Unstructured{Object: graph.ValueAt[map[string]any](owner, of.MachineTemplate)}
	own := labels.Merge(template.GetLabels(), labels.Set{clusterv1.ClusterNameLabel: capi.ClusterName(owner)})
	if of.MachineLabel != "" {
		own[of.MachineLabel] = format.MustFormatValue(owner.GetName())
	}
	if of.Role == kinds.ControlPlane {
		own[clusterv1.MachineControlPlaneLabel] = ""
	} else {
		own[clusterv1.MachineSetNameLabel] = format.MustFormatValue(owner.GetName())
	}
	part.SetNamespace(owner.GetNamespace())
	part.SetName(name)
	part.SetLabels(own)
	part.SetOwnerReferences([]metav1.OwnerReference{referenceTo(graph.KeyOf(owner))})
	// A rollout that the base asks for by rollout.after is over, if its time has come.
	if after := plan.RolloutAfter(owner); !after.IsZero() && after.Before(time.Now()) {
		part.SetCreationTimestamp(metav1.NewTime(after))
	}
	return part
}

// machinesOf are up to date, and each has a Node. They share all but their names.
func machinesOf(owner *unstructured.Unstructured) (machines []*unstructured.Unstructured) {
	spec := map[string]any{"clusterName": capi.ClusterName(owner), "version": capi.KubernetesVersion(owner)}
	status := map[string]any{"nodeRef": map[string]any{"name": owner.GetName()}}
	metadata := graph.ValueAt[map[string]any](partOf(owner, capi.Machine, ""), "metadata")
	for i := range plan.Replicas(owner) {
		machine := capi.New(capi.Machine)
		machine.Object["metadata"], machine.Object["spec"], machine.Object["status"] = maps.Clone(metadata), spec, status
		machine.SetName(fmt.Sprintf("%s-%s-%d", owner.GetName(), strings.ToLower(owner.GetKind()), i))
		machines = append(machines, machine)
	}
	return machines
}
