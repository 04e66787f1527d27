// Package capi holds the facts about Cluster API's objects that several of our
// packages need. An owner is an object that makes Machines: see the package kinds.
package capi

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/kinds"
)

// Cluster API's kinds, in the version that we read and write.
var (
	Cluster      = clusterv1.GroupVersion.WithKind("Cluster")
	ClusterClass = clusterv1.GroupVersion.WithKind("ClusterClass")
	Machine      = clusterv1.GroupVersion.WithKind("Machine")
	MachineSet   = clusterv1.GroupVersion.WithKind("MachineSet")
	MachinePool  = clusterv1.GroupVersion.WithKind("MachinePool")
	HealthCheck  = clusterv1.GroupVersion.WithKind("MachineHealthCheck")

	// Namespace is the kind whose labels can soften a refusal.
	Namespace = corev1.SchemeGroupVersion.WithKind("Namespace")
	// Quota is the kind that can limit the number of Machines.
	Quota = corev1.SchemeGroupVersion.WithKind("ResourceQuota")
	// CRD is the kind whose labels say in which version a template is cloned.
	CRD = apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")
)

// NewScheme knows Kubernetes' kinds and Cluster API's.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme,
		clusterv1.AddToScheme, controlplanev1.AddToScheme, bootstrapv1.AddToScheme)
	utilruntime.Must(kinds.AddToScheme(scheme))
	return scheme
}

// New is an empty, untyped object of a kind.
func New(kind schema.GroupVersionKind) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	return object
}

// NewList is an empty, untyped list of a kind.
func NewList(kind schema.GroupVersionKind) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return list
}

// Metadata is an empty object of a kind, to read just the metadata into.
func Metadata(kind schema.GroupVersionKind) *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(kind)
	return object
}

// MetadataList is an empty list of a kind, to read just the metadata into.
func MetadataList(kind schema.GroupVersionKind) *metav1.PartialObjectMetadataList {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(NewList(kind).GroupVersionKind())
	return list
}

// Typed converts an untyped object to T, which drops the fields that T lacks.
func Typed[T any](object *unstructured.Unstructured) (*T, error) {
	typed := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed); err != nil {
		return nil, fmt.Errorf("reading %s: %w", Title(object), err)
	}
	return typed, nil
}

// Untyped converts an object of a kind.
func Untyped(kind schema.GroupVersionKind, object runtime.Object) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	untyped := &unstructured.Unstructured{Object: fields}
	untyped.SetGroupVersionKind(kind)
	return untyped, nil
}

// Title names an object in a message.
func Title(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + object.GetName()
}

// String is a string field of an untyped object, or "".
func String(object *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

// ClusterPaused reports whether Cluster API leaves a Cluster alone. It takes nil.
func ClusterPaused(cluster *clusterv1.Cluster) bool {
	return cluster != nil && (ptr.Deref(cluster.Spec.Paused, false) || HasPausedAnnotation(cluster))
}

// HasPausedAnnotation reports whether Cluster API leaves this one object alone.
func HasPausedAnnotation(object metav1.Object) bool {
	_, paused := object.GetAnnotations()[clusterv1.PausedAnnotation]
	return paused
}

// Short names an object as one types it: md/NAME.
func Short(object *unstructured.Unstructured) string {
	return cmp.Or(fieldsOf(object).ShortName, strings.ToLower(object.GetKind())) + "/" + object.GetName()
}

// TopologyManager is the field manager of the topology controller.
const TopologyManager = "capi-topology"

// ReconcileAnnotation is ours. Any write to a Cluster or its class has the topology controller read the class's templates again.
const ReconcileAnnotation = "capiguard.io/reconcile-requested-at"

// TopologyOwned reports whether a Cluster's topology makes and maintains an object.
func TopologyOwned(object metav1.Object) bool {
	_, owned := object.GetLabels()[clusterv1.ClusterTopologyOwnedLabel]
	return owned
}

// IsMoved reports whether clusterctl move is removing an object that it has copied.
func IsMoved(object metav1.Object) bool {
	_, isMoved := object.GetAnnotations()[MoveAnnotation]
	return isMoved
}

// MoveAnnotation is what clusterctl move puts on an object before it deletes it.
const MoveAnnotation = "clusterctl.cluster.x-k8s.io/delete-for-move"

// Controllers matches the user names of Kubernetes' own, and those that Cluster API, its providers and GitOps tools give theirs.
const Controllers = "^system:(kube-controller-manager$|serviceaccount:kube-system:|serviceaccount:.*-(manager|controller)$)"

// CoreManager matches the user name of Cluster API's own controller, in any namespace.
const CoreManager = "^system:serviceaccount:[^:]+:capi-manager$"

// IsController reports whether a user is among [Controllers]. None reads a warning.
var IsController = regexp.MustCompile(Controllers).MatchString

// CoreLease is held by Cluster API's core manager while it runs.
const CoreLease = "controller-leader-election-capi"

// Leases names those of the core manager and of every kind's own.
func Leases() []string {
	return kinds.Leases(append([]*kinds.Kind{{Lease: CoreLease}}, kinds.All()...))
}
