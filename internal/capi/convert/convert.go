// Package convert converts Cluster API's kinds between v1beta1 and v1beta2,
// with the code of its conversion webhooks, for objects that are not stored.
package convert

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1beta1 "sigs.k8s.io/cluster-api/api/addons/v1beta1" //nolint:staticcheck // Providers still publish it.
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	bootstrapv1beta1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta1"       //nolint:staticcheck // Providers still publish it.
	controlplanev1beta1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta1" //nolint:staticcheck // Providers still publish it.
	clusterv1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1"                      //nolint:staticcheck // Providers still publish it.
	bootstrapconversion "sigs.k8s.io/cluster-api/bootstrap/kubeadm/webhooks/conversion"
	controlplaneconversion "sigs.k8s.io/cluster-api/controlplane/kubeadm/webhooks/conversion"
	coreconversion "sigs.k8s.io/cluster-api/core/webhooks/conversion"
	conversionutil "sigs.k8s.io/cluster-api/util/conversion"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

var converters = map[schema.GroupKind]func(*runtime.Scheme) (conversion.Converter, error){
	capi.Cluster.GroupKind():                  coreconversion.Cluster,
	capi.ClusterClass.GroupKind():             coreconversion.ClusterClass,
	capi.HealthCheck.GroupKind():              coreconversion.MachineHealthCheck,
	capi.Machine.GroupKind():                  coreconversion.Machine,
	capi.MachinePool.GroupKind():              coreconversion.MachinePool,
	kinds.KubeadmControlPlane.BootstrapConfig: bootstrapconversion.KubeadmConfig,
	kinds.MachineDeployment.GroupKind():       coreconversion.MachineDeployment,
	kinds.MachineSet.GroupKind():              coreconversion.MachineSet,
	kinds.KubeadmControlPlane.GroupKind():     controlplaneconversion.KubeadmControlPlane,

	{Group: kinds.KubeadmControlPlane.Group, Kind: "KubeadmControlPlaneTemplate"}: controlplaneconversion.KubeadmControlPlaneTemplate,
	{Group: bootstrapv1beta1.GroupVersion.Group, Kind: "KubeadmConfigTemplate"}:   bootstrapconversion.KubeadmConfigTemplate,
}

// Scheme knows Kubernetes' kinds, and Cluster API's in both versions.
var Scheme = sync.OnceValues(func() (*runtime.Scheme, error) {
	// A v1beta1 reference has a version, which Cluster API ignores and v1beta2 lacks.
	anyVersion := func(_ context.Context, kind schema.GroupKind) (string, error) { return kind.Group + "/v1beta1", nil }
	coreconversion.SetAPIVersionGetter(anyVersion)
	controlplaneconversion.SetAPIVersionGetter(anyVersion)

	scheme := capi.NewScheme()
	old := runtime.NewSchemeBuilder(clusterv1beta1.AddToScheme, controlplanev1beta1.AddToScheme, bootstrapv1beta1.AddToScheme,
		addonsv1beta1.AddToScheme, addonsv1.AddToScheme)
	return scheme, old.AddToScheme(scheme)
})

// Knows reports whether To can convert a kind.
func Knows(kind schema.GroupKind) bool { return converters[kind] != nil }

// To returns object in another version, or object itself if that is its version.
func To(ctx context.Context, object *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	kind := object.GroupVersionKind()
	if kind.Version == version {
		return object, nil
	}
	scheme, err := Scheme()
	if err != nil {
		return nil, err
	}
	wanted := kind.GroupKind().WithVersion(version)
	from, errFrom := scheme.New(kind)
	to, errTo := scheme.New(wanted)
	if errFrom != nil || errTo != nil || !Knows(kind.GroupKind()) {
		return nil, fmt.Errorf("a %s in %s cannot be converted to %s", kind.Kind, kind.Version, version)
	}
	converter, err := converters[kind.GroupKind()](scheme)
	if err != nil {
		return nil, err
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, from); err != nil {
		return nil, err
	}
	to.GetObjectKind().SetGroupVersionKind(wanted)
	if err := converter.ConvertObject(ctx, from, to); err != nil {
		return nil, err
	}
	converted, err := capi.Untyped(wanted, to)
	if err == nil {
		unstructured.RemoveNestedField(converted.Object, "metadata", "annotations", conversionutil.DataAnnotation)
	}
	return converted, err
}
