package check

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// classWork is what ClusterClasses add to the work in a namespace.
type classWork struct {
	// topologies are the Clusters to render, by name, each with the input that bears on it.
	topologies map[string]*inputObject
	// placeholders are the templates of the input that a class completes. They are not judged alone.
	placeholders map[capi.Ref]*inputObject
	// unused are the classes of the input that no Cluster uses.
	unused []*inputObject
}

// findTopologies finds the Clusters to render: those in the input, and the live
// ones, in any namespace, whose class or its templates are in the input.
func (w *world) findTopologies(ctx context.Context) {
	changedClasses, used := map[client.ObjectKey]*inputObject{}, map[client.ObjectKey]bool{}
	for _, n := range w.sorted() {
		n.findChangedClasses(ctx, changedClasses)
		for ref, in := range n.input {
			if _, has, _ := unstructured.NestedFieldNoCopy(in.Object, "spec", "topology"); has && ref.GroupKind() == capi.Cluster.GroupKind() {
				n.topologies[ref.Name] = in
				if cluster, err := capi.Typed[clusterv1.Cluster](in.Unstructured); err == nil {
					used[cluster.GetClassKey()] = true
				}
			}
		}
	}
	for _, cluster := range w.possibleUsersOf(ctx, changedClasses) {
		key := cluster.GetClassKey()
		if changedClasses[key] == nil || cluster.DeletionTimestamp != nil {
			continue
		}
		n := w.namespace(cluster.Namespace)
		if n.input[capi.ClusterRef(cluster.Name)] != nil {
			continue
		}
		if used[key] = true; w.Reach.Has(n.name, capi.ClusterRef(cluster.Name)) {
			n.topologies[cluster.Name] = changedClasses[key]
		}
	}
	for key, source := range changedClasses {
		if n := w.namespace(key.Namespace); !used[key] && !slices.Contains(n.unused, source) {
			n.unused = append(n.unused, source)
		}
	}
}

// findChangedClasses adds each class that the input changes, with the object that does.
func (n *namespace) findChangedClasses(ctx context.Context, changedClasses map[client.ObjectKey]*inputObject) {
	var classes clusterv1.ClusterClassList
	for ref := range n.input {
		if kinds.IsTemplate(ref.Kind) {
			n.cannotList("ClusterClasses", n.Client.List(ctx, &classes, client.InNamespace(n.name)))
			break
		}
	}
	classes.Items = slices.DeleteFunc(classes.Items, func(class clusterv1.ClusterClass) bool { return n.input[classRef(class.Name)] != nil })
	for ref, in := range n.input {
		if ref != classRef(ref.Name) {
			continue
		}
		if class, err := capi.Typed[clusterv1.ClusterClass](in.Unstructured); err == nil {
			classes.Items, changedClasses[client.ObjectKeyFromObject(class)] = append(classes.Items, *class), in
		}
	}
	for _, class := range classes.Items {
		for _, ref := range capi.ClassTemplates(&class) {
			if in, key := n.input[ref], client.ObjectKeyFromObject(&class); in != nil {
				n.placeholders[ref], changedClasses[key] = in, cmp.Or(changedClasses[key], in)
			}
		}
	}
}

// possibleUsersOf lists every Cluster or, failing that, those in the namespaces of some classes.
func (w *world) possibleUsersOf(ctx context.Context, classes map[client.ObjectKey]*inputObject) (clusters []clusterv1.Cluster) {
	classNamespaces := sets.New[string]()
	for key := range classes {
		classNamespaces.Insert(key.Namespace)
	}
	if len(classNamespaces) == 0 {
		return nil
	}
	var all clusterv1.ClusterList
	err := w.Client.List(ctx, &all)
	if err == nil {
		return all.Items
	}
	w.findings = append(w.findings, uncheckedBy(err, "the live Clusters that use a class from another namespace were left out"))
	for classNamespace := range classNamespaces {
		var local clusterv1.ClusterList
		w.namespace(classNamespace).cannotList("Clusters", w.Client.List(ctx, &local, client.InNamespace(classNamespace)))
		clusters = append(clusters, local.Items...)
	}
	return clusters
}

// classJobs needs the namespace loaded.
func (n *namespace) classJobs() (jobs []job) {
	for name, source := range n.topologies {
		if cluster := n.clusters[name]; cluster != nil && cluster.Spec.Topology.IsDefined() {
			jobs = append(jobs, n.topologyJob(cluster, source))
		}
	}
	for _, in := range n.unused {
		r := newRow(in.Unstructured, in)
		r.Verdict = string(preflight.Unchecked)
		r.add(finding.Finding{
			Severity: finding.Warning, Reason: "UnusedClass", Location: r.Location,
			Message: "no Cluster uses the class, and its templates are complete only with a Cluster's variables; add one to the input",
		})
		jobs = append(jobs, func(context.Context) []*row { return []*row{r} })
	}
	return jobs
}

// inputClass is the class of a Cluster's topology, if that is in the input.
func (w *world) inputClass(cluster *clusterv1.Cluster) *inputObject {
	if !cluster.Spec.Topology.IsDefined() {
		return nil
	}
	key := cluster.GetClassKey()
	return w.namespace(key.Namespace).input[classRef(key.Name)]
}

func classRef(name string) capi.Ref {
	return capi.Ref{APIGroup: capi.ClusterClass.Group, Kind: capi.ClusterClass.Kind, Name: name}
}
