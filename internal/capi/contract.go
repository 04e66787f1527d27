package capi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/kinds"
)

// ErrNotInstalled says that Cluster API could not use a provider's kind.
var ErrNotInstalled = errors.New("the kind is not installed")

// contractLabels are the contracts that Cluster API accepts, the preferred one first.
var contractLabels = []string{"cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"}

// ContractKind adds the version in which Cluster API uses a provider's kind.
func ContractKind(ctx context.Context, reader client.Reader, kind schema.GroupKind) (schema.GroupVersionKind, error) {
	crd := Metadata(CRD)
	name := contract.CalculateCRDName(kind.Group, kind.Kind)
	if err := reader.Get(ctx, client.ObjectKey{Name: name}, crd); apierrors.IsNotFound(err) {
		return schema.GroupVersionKind{}, fmt.Errorf("%w: there is no CRD %s", ErrNotInstalled, name)
	} else if err != nil {
		return schema.GroupVersionKind{}, err
	}
	if version := contractVersion(crd.Labels); version != "" {
		return kind.WithVersion(version), nil
	}
	return schema.GroupVersionKind{}, fmt.Errorf("%w: the CRD %s lacks the label %s", ErrNotInstalled, name, contractLabels[0])
}

// GetRef reads the provider's object that ref names, as Cluster API would.
func GetRef(ctx context.Context, reader client.Reader, namespace string, ref Ref) (*unstructured.Unstructured, error) {
	var kind schema.GroupVersionKind
	var err error
	if known := kinds.Preferred(ref.GroupKind()); known != nil {
		kind = known.GroupVersionKind // So the caller needs no right to read CRDs.
	} else if kind, err = ContractKind(ctx, reader, ref.GroupKind()); err != nil {
		return nil, err
	}
	object := New(kind)
	return object, reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ref.Name}, object)
}

// Resource is the plural name of a provider's kind, which the contract fixes.
func Resource(kind string) string {
	return strings.TrimSuffix(contract.CalculateCRDName("", kind), ".")
}

// GroupResource is [Resource] with the kind's group.
func GroupResource(kind schema.GroupKind) schema.GroupResource {
	return schema.GroupResource{Group: kind.Group, Resource: Resource(kind.Kind)}
}

// contractVersion is "" for a CRD that has no label of a contract.
func contractVersion(crdLabels map[string]string) string {
	for _, label := range contractLabels {
		if versions := crdLabels[label]; versions != "" {
			return slices.MaxFunc(strings.Split(versions, "_"), version.CompareKubeAwareVersionStrings)
		}
	}
	return ""
}
