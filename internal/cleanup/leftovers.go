package cleanup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install"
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
	labelled := client.MatchingLabels{"app.kubernetes.io/name": install.Name}
	for _, ours := range []struct {
		kind     schema.GroupVersionKind
		selector client.ListOption
	}{
		{capi.CRD, client.MatchingFields{"metadata.name": tombstone.Resource + "." + tombstone.Kind.Group}},
		{admissionv1.SchemeGroupVersion.WithKind("ValidatingAdmissionPolicyBinding"), labelled},
		{admissionv1.SchemeGroupVersion.WithKind("ValidatingAdmissionPolicy"), labelled},
	} {
		list := capi.MetadataList(ours.kind)
		if err := c.Client.List(ctx, list, ours.selector); err != nil {
			return nil, fmt.Errorf("looking for a leftover %s: %w", ours.kind.Kind, err)
		}
		for _, object := range list.Items {
			// Without the dry-run-only policies, the accounts of CI could create machines.
			if strings.HasPrefix(object.Name, shipped.Policy) || object.DeletionTimestamp != nil {
				continue
			}
			object.SetGroupVersionKind(ours.kind)
			found = append(found, Leftover{ours.kind.Kind + " " + object.Name, 1, func(ctx context.Context) error {
				return client.IgnoreNotFound(c.Client.Delete(ctx, &object))
			}})
		}
	}
	return found, nil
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
