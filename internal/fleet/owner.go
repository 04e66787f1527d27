package fleet

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

// Owner is what the cache keeps of a KubeadmControlPlane or a MachineDeployment.
// Cluster API's types take twice the room, even when nearly empty. One that
// comes from the cache is the cache's own, and must not be changed.
type Owner struct {
	metav1.TypeMeta
	// ObjectMeta says only which object this is, and in which state.
	metav1.ObjectMeta
	// Cluster is empty for a control plane that has not been adopted yet.
	Cluster   string
	Templates []capi.Ref
	// Admissible is its condition MachinesAdmissible, or nil.
	Admissible *metav1.Condition
	// rest is JSON, with what a clone of its templates or a verdict on convergence needs.
	rest []byte
}

// Watched is the object by which a controller asks for the events of a kind of owner. Each carries an [*Owner].
func Watched(kind schema.GroupVersionKind) client.Object {
	if kind == capi.KCP {
		return &controlplanev1.KubeadmControlPlane{}
	}
	return &clusterv1.MachineDeployment{}
}

func ownerFromDeployment(md *clusterv1.MachineDeployment) (*Owner, error) {
	o := newOwner(capi.MD, md, md.Status.Conditions, md.Spec.Template.Spec.InfrastructureRef, md.Spec.Template.Spec.Bootstrap.ConfigRef)
	o.Cluster = md.Spec.ClusterName
	return o, o.keep(&clusterv1.MachineDeployment{
		ObjectMeta: metav1.ObjectMeta{Annotations: md.Annotations},
		Spec:       clusterv1.MachineDeploymentSpec{ClusterName: md.Spec.ClusterName, Paused: md.Spec.Paused, Template: md.Spec.Template, MachineNaming: md.Spec.MachineNaming},
	})
}

func ownerFromControlPlane(kcp *controlplanev1.KubeadmControlPlane) (*Owner, error) {
	o := newOwner(capi.KCP, kcp, kcp.Status.Conditions, kcp.Spec.MachineTemplate.Spec.InfrastructureRef)
	o.Cluster = capi.ClusterName(must(capi.Untyped(capi.KCP, kcp)))
	rest := &controlplanev1.KubeadmControlPlane{
		ObjectMeta: metav1.ObjectMeta{Labels: kcp.Labels, Annotations: kcp.Annotations, OwnerReferences: kcp.OwnerReferences},
		Spec:       kcp.Spec, Status: kcp.Status,
	}
	etcd := bootstrapv1.Etcd{External: kcp.Spec.KubeadmConfigSpec.ClusterConfiguration.Etcd.External}
	rest.Spec.KubeadmConfigSpec = bootstrapv1.KubeadmConfigSpec{ClusterConfiguration: bootstrapv1.ClusterConfiguration{Etcd: etcd}}
	rest.Status.Deprecated = nil
	rest.Status.Conditions = only(kcp.Status.Conditions, convergence.ConditionType,
		controlplanev1.KubeadmControlPlaneControlPlaneComponentsHealthyCondition, controlplanev1.KubeadmControlPlaneEtcdClusterHealthyCondition)
	return o, o.keep(rest)
}

func newOwner(kind schema.GroupVersionKind, object metav1.Object, conditions []metav1.Condition, templates ...capi.Ref) *Owner {
	o := &Owner{
		Templates:  slices.DeleteFunc(templates, func(ref capi.Ref) bool { return ref.Name == "" }),
		Admissible: meta.FindStatusCondition(conditions, preflight.ConditionType).DeepCopy(),
	}
	o.SetGroupVersionKind(kind)
	copyIdentity(o, object)
	return o
}

func copyIdentity(to, from metav1.Object) {
	to.SetNamespace(from.GetNamespace())
	to.SetName(from.GetName())
	to.SetUID(from.GetUID())
	to.SetResourceVersion(from.GetResourceVersion())
	to.SetGeneration(from.GetGeneration())
	to.SetDeletionTimestamp(from.GetDeletionTimestamp())
}

func (o *Owner) keep(rest runtime.Object) (err error) {
	o.rest, err = json.Marshal(rest)
	return err
}

// Untyped is enough of the owner to clone its templates.
func (o *Owner) Untyped() (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	err := utiljson.Unmarshal(o.rest, &object.Object)
	object.SetGroupVersionKind(o.GroupVersionKind())
	copyIdentity(object, o)
	return object, err
}

// ControlPlane is enough of a control plane to judge its convergence.
func (o *Owner) ControlPlane() (*controlplanev1.KubeadmControlPlane, error) {
	kcp := &controlplanev1.KubeadmControlPlane{}
	err := json.Unmarshal(o.rest, kcp)
	copyIdentity(kcp, o)
	return kcp, err
}

// DeepCopyObject implements runtime.Object.
func (o *Owner) DeepCopyObject() runtime.Object {
	copied := *o
	o.DeepCopyInto(&copied.ObjectMeta)
	copied.Templates, copied.Admissible = slices.Clone(o.Templates), o.Admissible.DeepCopy()
	return &copied
}

func must[T any](v T, _ error) T { return v }
