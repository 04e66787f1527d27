package check

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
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

// reaches reports whether the change bears on an object. Without a base, all of the input is the change.
func (r *Run) reaches(key graph.Key) bool { return r.reach == nil || r.reach.Has(key) }

// narrow returns the part of the input that its change from the base reaches, with what the change deletes. It tells leftOut of the rest.
func (r *Run) narrow(ctx context.Context, in *manifest.Input, prune bool, leftOut *report.Report) *manifest.Input {
	now, before := r.byKey(in.Documents), r.byKey(in.Base.Documents)
	if !anyKey(now, inClusterAPI) && !anyKey(before, inClusterAPI) {
		return in // The paths are wrong, which must not pass for a change that reaches nothing.
	}
	leftOut.Findings = r.gapsInBase(in.Base, before)
	narrowed, changed, kept := &manifest.Input{}, sets.New[graph.Key](), newDependencies()
	for key, old := range before {
		switch {
		case now[key] != nil:
		case prune && !r.isKeptFromPruning(ctx, key, old[0].Object):
			narrowed.Deleted = append(narrowed.Deleted, old[0])
			changed.Insert(key)
		default:
			kept.add(key, old[0].Object)
		}
	}
	isDeletedParent := func(key graph.Key) bool {
		return changed.Has(key) && (key.GroupKind == graph.ClusterKind || isNamespace(key))
	}
	for _, d := range narrowed.Deleted {
		kept.add(r.keyOf(d.Object), d.Object) // A Cluster names its control plane and its infrastructure.
	}
	for key := range before {
		if now[key] == nil && !changed.Has(key) && (!inClusterAPI(key) || !slices.ContainsFunc(kept.uses[key], isDeletedParent)) {
			leftOut.Skip(report.SkippedRemoval, key.Kind+" "+key.Namespace+"/"+key.Name)
		}
	}
	current := newDependencies()
	for key, written := range now {
		if !slices.EqualFunc(written, before[key], func(a, b *manifest.Document) bool { return reflect.DeepEqual(a.Object, b.Object) }) {
			changed.Insert(key)
		}
		for _, d := range written {
			current.add(key, d.Object)
		}
	}
	r.base = before
	r.reach = r.reachOf(ctx, changed, current)

	needed := closure(r.reach, current.uses)
	for _, d := range in.Documents {
		key := r.keyOf(d.Object)
		// A Secret, or what makes one, is referred to by name alone. So all of its like in the namespace stay.
		mayMatter := !inClusterAPI(key) && !isShared(key) && current.usedBy[key] == nil && needed.Has(namespaceKey(key.Namespace))
		if needed.Has(key) || mayMatter {
			narrowed.Documents = append(narrowed.Documents, d)
		}
	}
	for key := range current.uses {
		if key.GroupKind == graph.ClusterKind && !r.reach.Has(key) {
			leftOut.Skip(report.SkippedCluster, key.Namespace+"/"+key.Name)
		}
	}
	return narrowed
}

// gapsInBase says where the base may be less than what is live. Before are its documents.
func (r *Run) gapsInBase(base *manifest.Input, before documents) (findings []finding.Finding) {
	for _, problem := range base.Problems {
		f := warningAt(&problem.Location, reasonBaseUnreadable,
			"this part of the base cannot be read, so its objects count as new, and none of them as deleted: "+problem.Message)
		if r.LimitsPlan {
			f.Severity = finding.Unchecked
		}
		findings = append(findings, f)
	}
	if findings == nil && !anyKey(before, inClusterAPI) && (r.offline != nil || r.LimitsPlan) && !slices.Contains(r.Ignore, reasonEmptyBase) {
		findings = append(findings, warningAt(nil, reasonEmptyBase, "the base holds no object of Cluster API, so no deletion can show, "+
			"and offline no rollout. Unless these clusters are new, mend what makes the base"))
	}
	return findings
}

// isKeptFromPruning looks at the live object too, as Flux and Argo CD do.
func (r *Run) isKeptFromPruning(ctx context.Context, key graph.Key, written *unstructured.Unstructured) bool {
	live := capi.Metadata(written.GroupVersionKind())
	return policy.KeptFromPruning(written) || (inClusterAPI(key) || isNamespace(key)) &&
		r.Client.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: key.Name}, live) == nil && policy.KeptFromPruning(live)
}

// reachOf is all that depends on the changed objects: in the input, in the base or live.
// The base counts since a Cluster that loses a pool is changed too.
func (r *Run) reachOf(ctx context.Context, changed sets.Set[graph.Key], current dependencies) sets.Set[graph.Key] {
	others, namespaces := newDependencies(), sets.New[string]()
	for key := range changed {
		for _, d := range r.base[key] {
			others.add(key, d.Object)
		}
		if inClusterAPI(key) || isShared(key) || isNamespace(key) {
			namespaces.Insert(key.Namespace)
		}
	}
	addLive := func(objects []*unstructured.Unstructured, err error) error {
		for _, object := range objects {
			others.add(graph.KeyOf(object), object)
		}
		return err
	}
	for namespace := range namespaces {
		if addLive(fleet.Live{Reader: r.Client}.Owners(ctx, client.InNamespace(namespace))) != nil ||
			addLive(r.list(ctx, capi.Cluster, namespace)) != nil || addLive(r.list(ctx, capi.ClusterClass, namespace)) != nil {
			changed.Insert(namespaceKey(namespace)) // Nothing in it can be ruled out.
		}
	}
	if anyKey(closure(changed, current.usedBy, others.usedBy), func(key graph.Key) bool { return key.GroupKind == graph.ClassKind }) {
		_ = addLive(r.list(ctx, capi.Cluster, metav1.NamespaceAll)) // The check of the class sends the same list, and reports its failure.
	}
	return closure(changed, current.usedBy, others.usedBy)
}

// dependencies say which objects depend on which. A Cluster and its parts depend on each other, so a change to one part
// reaches them all. A template or a class depends on none of its users, so a change to one user reaches no other.
type dependencies struct{ uses, usedBy edges }

type edges map[graph.Key][]graph.Key

func newDependencies() dependencies { return dependencies{edges{}, edges{}} }

// add takes an object in any API version, valid or not. Unlike [graph.Targets], it reads
// references by their shape, so that it follows those of kinds that we do not know too.
func (d dependencies) add(key graph.Key, object *unstructured.Unstructured) {
	link := func(user, used graph.Key) {
		d.uses[user], d.usedBy[used] = append(d.uses[user], used), append(d.usedBy[used], user)
	}
	link(key, namespaceKey(key.Namespace))
	isCluster := key.GroupKind == graph.ClusterKind
	for _, ref := range referencesIn(object.Object["spec"]) {
		used := graph.KeyAt(key.Namespace, ref)
		link(key, used)
		if isCluster && (ref == capi.RefAt(object, graph.ControlPlaneRef) || ref == capi.RefAt(object, graph.InfrastructureRef)) {
			link(used, key)
		}
	}
	inTopology := func(path kinds.Path) string { return capi.StringAt(object, graph.Topology.Child(path)) }
	if class := cmp.Or(inTopology("classRef.name"), inTopology("class")); isCluster && class != "" {
		namespace := cmp.Or(inTopology("classRef.namespace"), inTopology("classNamespace"), key.Namespace)
		link(key, graph.Key{GroupKind: graph.ClassKind, Namespace: namespace, Name: class})
	}
	claimed := cmp.Or(capi.String(object, "spec", "clusterName"), capi.String(object, "metadata", "labels", clusterv1.ClusterNameLabel))
	if claimed != "" && !isCluster && inClusterAPI(key) && !isShared(key) {
		cluster := graph.KeyAt(key.Namespace, capi.ClusterRef(claimed))
		link(key, cluster)
		link(cluster, key)
	}
}

// referencesIn finds every value with a kind, a name, and an API group or version.
func referencesIn(value any) (refs []capi.Ref) {
	members, _ := value.(map[string]any)
	if ref := capi.RefIn(members); ref.APIGroup != "" && ref.Kind != "" && ref.Name != "" {
		return []capi.Ref{ref}
	}
	items, _ := value.([]any)
	for _, child := range slices.AppendSeq(slices.Clip(items), maps.Values(members)) {
		refs = append(refs, referencesIn(child)...)
	}
	return refs
}

// closure is start, and all that some edges lead to from there.
func closure(start sets.Set[graph.Key], along ...edges) sets.Set[graph.Key] {
	found := sets.New[graph.Key]()
	for queue := start.UnsortedList(); len(queue) > 0; queue = queue[1:] {
		if key := queue[0]; !found.Has(key) {
			found.Insert(key)
			for _, next := range along {
				queue = append(queue, next[key]...)
			}
		}
	}
	return found
}

func anyKey[V any](objects map[graph.Key]V, matches func(graph.Key) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(objects)), matches)
}
