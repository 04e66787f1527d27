package check

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/report"
)

// documents are by the object that they describe. Input may hold one twice.
type documents map[graph.Key][]*manifest.Document

func (r *Run) byKey(list []*manifest.Document) documents {
	indexed := documents{}
	for _, d := range list {
		key := r.keyOf(d.Object)
		indexed[key] = append(indexed[key], d)
	}
	return indexed
}

// baseOf returns a manifest as it was before the change, in the same API version, or nil.
func (r *Run) baseOf(file *unstructured.Unstructured) *unstructured.Unstructured {
	if old := r.base[r.keyOf(file)]; len(old) > 0 && old[0].Object.GroupVersionKind() == file.GroupVersionKind() {
		return old[0].Object
	}
	return nil
}

// narrow returns the part of the input that its change from the base reaches,
// with what the change deletes, and sets r.Reach. It tells leftOut of the rest.
func (r *Run) narrow(ctx context.Context, in *manifest.Input, prune bool, leftOut *report.Report) *manifest.Input {
	now, before := r.byKey(in.Documents), r.byKey(in.Base.Documents)
	if !anyOf(now, inClusterAPI) && !anyOf(before, inClusterAPI) {
		return in // The paths are wrong, which must not pass for a change that reaches nothing.
	}
	r.base = before
	narrowed := &manifest.Input{}
	changed := sets.New[graph.Key]()
	for key, written := range now {
		if !slices.EqualFunc(written, before[key], func(a, b *manifest.Document) bool { return reflect.DeepEqual(a.Object, b.Object) }) {
			changed.Insert(key)
		}
	}
	for _, d := range in.Base.Documents {
		switch key := r.keyOf(d.Object); {
		case now[key] != nil || before[key][0] != d:
		case prune && !r.isKeptFromPruning(ctx, key, d.Object):
			narrowed.Deleted = append(narrowed.Deleted, d)
			changed.Insert(key)
		default:
			leftOut.Skip(report.SkippedRemoval, key.Kind+" "+key.Namespace+"/"+key.Name)
		}
	}
	for _, problem := range in.Base.Problems {
		leftOut.Findings = append(leftOut.Findings, finding.Finding{
			Severity: finding.Warning, Reason: "BaseUnreadable", Location: &problem.Location,
			Message: "this part of the base cannot be read, so its objects count as new, and none of them as deleted: " + problem.Message,
		})
	}

	// The base's references count for the reach, since a Cluster that loses a pool is changed too.
	current, all := newDependencies(), newDependencies()
	for key, written := range now {
		for _, d := range written {
			current.add(key, d.Object)
			all.add(key, d.Object)
		}
	}
	for key := range changed {
		for _, d := range before[key] {
			all.add(key, d.Object)
		}
	}
	reached := r.reachedBy(ctx, changed, all)
	r.Reach = Reach(reached)

	needed := closure(reached, current.uses)
	for _, d := range in.Documents {
		key := r.keyOf(d.Object)
		// A Secret, or what makes one, is referred to by name alone. So all of its like in the namespace stay.
		mayMatter := !inClusterAPI(key) && !isShared(key) && current.usedBy[key] == nil && needed.Has(namespaceKey(key.Namespace))
		if needed.Has(key) || mayMatter {
			narrowed.Documents = append(narrowed.Documents, d)
		}
	}
	for key := range current.uses {
		if key.GroupKind == capi.Cluster.GroupKind() && !reached.Has(key) {
			leftOut.Skip(report.SkippedCluster, key.Namespace+"/"+key.Name)
		}
	}
	return narrowed
}

func anyOf[V any](objects map[graph.Key]V, matches func(graph.Key) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(objects)), matches)
}

// reachedBy adds to g the live objects through which a change can reach a Cluster, and returns all that it reaches.
func (r *Run) reachedBy(ctx context.Context, changed sets.Set[graph.Key], g dependencies) sets.Set[graph.Key] {
	addLive := func(kind schema.GroupVersionKind, options ...client.ListOption) error {
		list := capi.NewList(kind)
		err := r.Client.List(ctx, list, options...)
		for i := range list.Items {
			g.add(r.keyOf(&list.Items[i]), &list.Items[i])
		}
		return err
	}
	namespaces := sets.New[string]()
	for key := range changed {
		if inClusterAPI(key) || isShared(key) || key == namespaceKey(key.Namespace) {
			namespaces.Insert(key.Namespace)
		}
	}
	for namespace := range namespaces {
		owners, err := fleet.Live{Reader: r.Client}.Owners(ctx, client.InNamespace(namespace))
		for _, owner := range owners {
			g.add(r.keyOf(owner), owner)
		}
		if err != nil || addLive(capi.Cluster, client.InNamespace(namespace)) != nil || addLive(capi.ClusterClass, client.InNamespace(namespace)) != nil {
			changed.Insert(namespaceKey(namespace)) // Nothing in it can be ruled out.
		}
	}
	reached := closure(changed, g.usedBy)
	if anyOf(reached, func(key graph.Key) bool { return key.GroupKind == capi.ClusterClass.GroupKind() }) {
		_ = addLive(capi.Cluster) // The check of the class sends the same list, and reports its failure.
		reached = closure(changed, g.usedBy)
	}
	return reached
}

// isKeptFromPruning looks at the live object too, as Flux and Argo CD do.
func (r *Run) isKeptFromPruning(ctx context.Context, key graph.Key, written *unstructured.Unstructured) bool {
	if policy.KeptFromPruning(written) {
		return true
	}
	if !inClusterAPI(key) && key != namespaceKey(key.Namespace) {
		return false
	}
	live := capi.Metadata(written.GroupVersionKind())
	return r.Client.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: key.Name}, live) == nil && policy.KeptFromPruning(live)
}
