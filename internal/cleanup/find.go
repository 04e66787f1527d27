// Package cleanup finds and removes what capiguard left on Cluster API's objects, and beside them.
package cleanup

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/undo"
	"github.com/capiguard/capiguard/preflight"
)

// Kinds are in the order in which to clean them: Cluster API would copy an owner's
// annotations back to its MachineSets, and those of a class's template to the copies of that.
func Kinds(served discovery.DiscoveryInterface) ([]schema.GroupVersionKind, error) {
	all := []schema.GroupVersionKind{capi.Cluster, capi.ClusterClass, capi.HealthCheck, capi.MachinePool}
	for _, kind := range kinds.All() {
		all = append(all, kind.GroupVersionKind)
	}
	lists, err := served.ServerPreferredResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	var ofProviders []schema.GroupVersionKind
	for _, list := range slices.DeleteFunc(lists, isOfNoProvider) {
		for _, resource := range list.APIResources {
			kind := schema.FromAPIVersionAndKind(list.GroupVersion, resource.Kind)
			if kinds.WithHistory(kind) != nil && kinds.Preferred(kind.GroupKind()) == nil {
				ofProviders = append(ofProviders, kind)
			}
		}
	}
	slices.SortFunc(ofProviders, func(a, b schema.GroupVersionKind) int { return strings.Compare(a.String(), b.String()) })
	return append(all, ofProviders...), nil
}

// isOfNoProvider holds for an API group that is not below Cluster API's, and has no template for Machines.
// Such a group may well have a kind whose name ends in Cluster or Template.
func isOfNoProvider(list *metav1.APIResourceList) bool {
	return !strings.HasSuffix(path.Dir(list.GroupVersion), "."+capi.Cluster.Group) &&
		!slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return kinds.IsMachineTemplate(r.Kind) })
}

var (
	conditionTypes = []string{preflight.ConditionType, convergence.ConditionType, rules.ConditionType}
	// capiguard.io/preflight is not among them: users set that, in their own files.
	annotationKeys = []string{history.Annotation, history.RevisionAnnotation, history.BootstrapAnnotation, capi.ReconcileAnnotation}
)

const pageSize = 250

// Traces are what one object has of ours.
type Traces struct {
	Object                            *unstructured.Unstructured
	Conditions, Managers, Annotations []string
}

func (t Traces) none() bool { return len(t.Conditions)+len(t.Managers)+len(t.Annotations) == 0 }

// Gates are the conditions of ours on which a Cluster's availability depends.
func (t Traces) Gates() (types []string) {
	for _, gate := range graph.ItemsAt(t.Object, "spec.availabilityGates") {
		if name := capi.StringAt(gate, "conditionType"); slices.Contains(conditionTypes, name) {
			types = append(types, name)
		}
	}
	return types
}

// Cleaner works through a client.
type Cleaner struct {
	Client client.Client
	// Annotations has it remove the history too.
	Annotations bool
}

// FindAll gives what Find does for each of [Kinds]. All is read before anything is written, so that a missing right stops it at the start.
func (c Cleaner) FindAll(ctx context.Context, served discovery.DiscoveryInterface, namespace string) ([][]Traces, error) {
	all, err := Kinds(served)
	batches := make([][]Traces, len(all))
	for i := 0; i < len(all) && err == nil; i++ {
		batches[i], err = c.Find(ctx, all[i], namespace)
	}
	return batches, err
}

// Find lists the objects of a kind that have traces. An empty namespace means all.
func (c Cleaner) Find(ctx context.Context, kind schema.GroupVersionKind, namespace string) (found []Traces, err error) {
	var copies []Traces
	for next := ""; ; {
		page := capi.NewList(kind)
		err := c.Client.List(ctx, page, client.InNamespace(namespace), client.Limit(pageSize), client.Continue(next))
		if meta.IsNoMatchError(err) {
			return nil, nil // A management cluster need not have every kind that we know.
		} else if err != nil {
			return nil, fmt.Errorf("listing %ss: %w", kind.Kind, err)
		}
		for _, object := range page.Items {
			switch t := c.tracesOn(&object); {
			case t.none():
			case kinds.IsTemplate(kind.Kind) && capi.TopologyOwned(&object):
				copies = append(copies, t)
			default:
				found = append(found, t)
			}
		}
		if next = page.GetContinue(); next == "" {
			return append(found, copies...), nil // A topology's copies come after the templates that they are made from.
		}
	}
}

func (c Cleaner) tracesOn(object *unstructured.Unstructured) Traces {
	t, conditions := Traces{Object: object}, capi.Conditions(object)
	for _, name := range conditionTypes {
		if meta.FindStatusCondition(conditions, name) != nil {
			t.Conditions = append(t.Conditions, name)
		}
	}
	for _, entry := range object.GetManagedFields() {
		if isOurs(entry) {
			t.Managers = append(t.Managers, entry.Manager)
		}
	}
	slices.Sort(t.Managers)
	t.Managers = slices.Compact(t.Managers)
	for _, key := range annotationKeys {
		if _, has := object.GetAnnotations()[key]; has && c.Annotations {
			t.Annotations = append(t.Annotations, key)
		}
	}
	return t
}

func isOurs(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == undo.FieldManager ||
		slices.ContainsFunc(conditionTypes, func(name string) bool { return entry.Manager == install.ConditionManager(name) })
}
