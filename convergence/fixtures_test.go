package convergence_test

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	version, nextVersion = "v1.34.3", "v1.35.0"
	components, etcd     = "ControlPlaneComponentsHealthy", "EtcdClusterHealthy"
)

var noon = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)

// world is an owner of each kind over the same Machines, with the evidence about them.
type world struct {
	convergence.Evidence
	kcp    controlplanev1.KubeadmControlPlane
	md     clusterv1.MachineDeployment
	sets   []clusterv1.MachineSet
	skewed bool
}

type change func(*world)

// sound is three of three, with changes made to it.
func sound(changes ...change) *world {
	w := &world{sets: make([]clusterv1.MachineSet, 1)}
	w.Cluster = &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}
	w.Cluster.Status.Initialization = clusterv1.ClusterInitializationStatus{
		InfrastructureProvisioned: new(true), ControlPlaneInitialized: new(true),
	}
	set(&w.Cluster.Status.Conditions, "RemoteConnectionProbe", "True", "")
	w.kcp.Status.Initialization.ControlPlaneInitialized = new(true)
	set(&w.kcp.Status.Conditions, components, "True", "")
	set(&w.kcp.Status.Conditions, etcd, "True", "")
	w.sets[0].Name = "pool-a"
	for _, change := range append([]change{desire(3), upgrade(version), machines(3), recount, observe}, changes...) {
		change(w)
	}
	return w
}

func (w *world) controlPlane() convergence.Verdict {
	return convergence.Judge(untyped(kinds.KubeadmControlPlane, &w.kcp), w.Evidence)
}

func (w *world) workers() convergence.Verdict {
	evidence := w.Evidence
	evidence.MachineSets, evidence.Skewed = w.sets, w.skewed
	return convergence.Judge(untyped(kinds.MachineDeployment, &w.md), evidence)
}

func untyped(kind *kinds.Kind, object runtime.Object) *unstructured.Unstructured {
	converted, _ := capi.Untyped(kind.GroupVersionKind, object) // Cluster API's own types always convert.
	return converted
}

// set dates every condition an hour after its Machine came up.
func set(conditions *[]metav1.Condition, conditionType string, status metav1.ConditionStatus, message string) {
	meta.RemoveStatusCondition(conditions, conditionType)
	*conditions = append(*conditions, metav1.Condition{
		Type: conditionType, Status: status, Message: message, LastTransitionTime: metav1.NewTime(noon.Add(time.Hour)),
	})
}

func edit(w *world) { w.kcp.Generation, w.md.Generation = w.kcp.Generation+1, w.md.Generation+1 }

func desire(replicas int32) change {
	return func(w *world) {
		w.kcp.Spec.Replicas, w.md.Spec.Replicas = &replicas, &replicas
		edit(w)
	}
}

func upgrade(to string) change {
	return func(w *world) {
		w.kcp.Spec.Version, w.md.Spec.Template.Spec.Version = to, to
		edit(w)
	}
}

// observe is Cluster API acting on the spec.
func observe(w *world) {
	w.kcp.Status.ObservedGeneration, w.md.Status.ObservedGeneration = w.kcp.Generation, w.md.Generation
	w.sets[0].Spec.Replicas, w.sets[0].Spec.Template = w.md.Spec.Replicas, w.md.Spec.Template
}

// recount is Cluster API updating the counters.
func recount(w *world) {
	var ready, upToDate int32
	for _, machine := range w.Machines {
		if meta.IsStatusConditionTrue(machine.Status.Conditions, "Ready") {
			ready++
		}
		if meta.IsStatusConditionTrue(machine.Status.Conditions, "UpToDate") {
			upToDate++
		}
	}
	current := int32(len(w.Machines))
	w.kcp.Status.Replicas, w.kcp.Status.ReadyReplicas, w.kcp.Status.UpToDateReplicas = &current, &ready, &upToDate
	w.md.Status.Replicas, w.md.Status.ReadyReplicas, w.md.Status.UpToDateReplicas = &current, &ready, &upToDate
}

// machines replaces the Machines with n sound ones, m0 and so on.
func machines(n int) change {
	return func(w *world) {
		w.Machines = make([]clusterv1.Machine, n)
		for i := range w.Machines {
			m := &w.Machines[i]
			m.Name, m.Spec.Version, m.Status.NodeRef.Name = fmt.Sprint("m", i), w.kcp.Spec.Version, "node"
			m.Status.Conditions = []metav1.Condition{{Type: "InfrastructureReady", Status: "True", LastTransitionTime: metav1.NewTime(noon)}}
			for _, conditionType := range []string{"Ready", "Available", "UpToDate"} {
				set(&m.Status.Conditions, conditionType, "True", "")
			}
		}
	}
}

// onMachine changes one Machine, if there are that many.
func onMachine(i int, do func(*clusterv1.Machine)) change {
	return func(w *world) {
		if i < len(w.Machines) {
			do(&w.Machines[i])
		}
	}
}

func fail(i int, message string) change {
	return onMachine(i, func(m *clusterv1.Machine) {
		set(&m.Status.Conditions, "Ready", "False", message)
		set(&m.Status.Conditions, "Available", "False", "")
	})
}

// withoutNode is a Machine whose Node has not joined.
func withoutNode(i int, message string) change {
	return onMachine(i, func(m *clusterv1.Machine) {
		m.Status.NodeRef.Name = ""
		set(&m.Status.Conditions, "Ready", "False", message)
	})
}

// joining is a Machine whose Node has joined, and has never been ready.
func joining(i int) change {
	return onMachine(i, func(m *clusterv1.Machine) {
		set(&m.Status.Conditions, "Ready", "False", "")
		*meta.FindStatusCondition(m.Status.Conditions, "Available") = metav1.Condition{
			Type: "Available", Status: "False", LastTransitionTime: metav1.NewTime(noon.Add(-time.Minute)),
		}
	})
}

func upToDate(i int, status metav1.ConditionStatus) change {
	return onMachine(i, func(m *clusterv1.Machine) { set(&m.Status.Conditions, "UpToDate", status, "") })
}

func leave(i int) change {
	return onMachine(i, func(m *clusterv1.Machine) { m.DeletionTimestamp = new(metav1.NewTime(noon)) })
}

func report(conditionType string, status metav1.ConditionStatus, message string) change {
	return func(w *world) { set(&w.kcp.Status.Conditions, conditionType, status, message) }
}

func unreported(conditionType string) change {
	return func(w *world) { meta.RemoveStatusCondition(&w.kcp.Status.Conditions, conditionType) }
}

func admissible(status metav1.ConditionStatus, reason, message string) change {
	return func(w *world) { w.Admissible = &metav1.Condition{Status: status, Reason: reason, Message: message} }
}

var (
	denied  = admissible("False", "InfrastructureDenied", "the key is forbidden")
	missing = admissible("False", "TemplateNotFound", "the template does not exist")
)

func expire(lease string) change {
	return func(w *world) { w.ExpiredLeases = append(w.ExpiredLeases, lease) }
}

func after(d time.Duration) change { return func(w *world) { w.DisagreedFor = d } }

// onCluster changes the Cluster, if there is one.
func onCluster(do func(*clusterv1.Cluster)) change {
	return func(w *world) {
		if w.Cluster != nil {
			do(w.Cluster)
		}
	}
}

var (
	pauseCluster  = onCluster(func(c *clusterv1.Cluster) { c.Spec.Paused = new(true) })
	deleteCluster = onCluster(func(c *clusterv1.Cluster) { c.DeletionTimestamp = new(metav1.NewTime(noon)) })
	unprovisioned = onCluster(func(c *clusterv1.Cluster) { c.Status.Initialization.InfrastructureProvisioned = nil })
	unreachable   = onCluster(func(c *clusterv1.Cluster) { set(&c.Status.Conditions, "RemoteConnectionProbe", "False", "") })
)

func noCluster(w *world) { w.Cluster = nil }

func uninitialized(w *world) {
	w.kcp.Status.Initialization.ControlPlaneInitialized = nil
	onCluster(func(c *clusterv1.Cluster) { c.Status.Initialization.ControlPlaneInitialized = nil })(w)
}

func pauseOwner(w *world) {
	w.kcp.Annotations = map[string]string{clusterv1.PausedAnnotation: ""}
	w.md.Annotations = w.kcp.Annotations
}

func deleteOwner(w *world) {
	w.kcp.DeletionTimestamp, w.md.DeletionTimestamp = new(metav1.NewTime(noon)), new(metav1.NewTime(noon))
}

func externalEtcd(w *world) {
	w.kcp.Spec.KubeadmConfigSpec.ClusterConfiguration.Etcd.External = bootstrapv1.ExternalEtcd{Endpoints: []string{"https://etcd.example.com"}}
}
