package cleanup

import (
	"context"
	"fmt"
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/tombstone"
)

// Leftover is an object of capiguard's own that has outlasted an uninstall, or all the tombstones of one namespace.
type Leftover struct {
	Name    string
	Objects int
	Remove  func(context.Context) error
}

// FindLeftovers lists them in the order in which to remove them. With a namespace, it finds only the tombstones there.
func (c Cleaner) FindLeftovers(ctx context.Context, namespace string) ([]Leftover, error) {
	found, err := c.findTombstones(ctx, namespace)
	if err != nil || namespace != "" {
		return found, err
	}
	leftovers := []*metav1.PartialObjectMetadata{named(capi.CRD, shipped.TombstoneCRD().Name)}
	// The dry-run-only policies stay, since without them the accounts of CI could create machines.
	for _, kind := range []string{"ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"} {
		for _, name := range []string{shipped.ProtectionPolicy, shipped.TombstonePolicy} {
			leftovers = append(leftovers, named(admissionv1.SchemeGroupVersion.WithKind(kind), name))
		}
	}
	for _, object := range leftovers {
		live := object.DeepCopy()
		if err := c.Client.Get(ctx, client.ObjectKeyFromObject(object), live); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("looking for a leftover %s: %w", object.Kind, err)
		} else if err == nil && live.DeletionTimestamp == nil {
			found = append(found, Leftover{object.Kind + " " + object.Name, 1, func(ctx context.Context) error {
				return client.IgnoreNotFound(c.Client.Delete(ctx, object))
			}})
		}
	}
	return found, nil
}

func named(kind schema.GroupVersionKind, name string) *metav1.PartialObjectMetadata {
	object := capi.Metadata(kind)
	object.Name = name
	return object
}

func (c Cleaner) findTombstones(ctx context.Context, namespace string) (found []Leftover, _ error) {
	list := capi.MetadataList(tombstone.Kind)
	if err := c.Client.List(ctx, list, client.InNamespace(namespace)); client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("listing tombstones: %w", err)
	}
	counts := map[string]int{}
	for _, t := range list.Items {
		counts[t.Namespace]++
	}
	for _, namespace := range slices.Sorted(maps.Keys(counts)) {
		name := text.Count(counts[namespace], tombstone.Kind.Kind) + " in " + namespace
		found = append(found, Leftover{name, counts[namespace], func(ctx context.Context) error {
			return c.Client.DeleteAllOf(ctx, capi.New(tombstone.Kind), client.InNamespace(namespace))
		}})
	}
	return found, nil
}
