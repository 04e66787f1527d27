package check

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/preflight"
)

// classWork is what ClusterClasses add to the work in a namespace.
type classWork struct {
	// topologies are the Clusters to render, by name, each with the input that bears on it.
	topologies map[string]*given
	// placeholders are the templates of the input that a class completes. They are not judged alone.
	placeholders map[capi.Ref]*given
	// unused are the classes of the input that no Cluster uses.
	unused []*given
}

// findTopologies finds the Clusters to render: those in the input, and the live
// ones, in any namespace, whose class or its templates are in the input.
func (w *world) findTopologies(ctx context.Context) {
	touched, used := map[client.ObjectKey]*given{}, map[client.ObjectKey]bool{}
	for _, n := range w.sorted() {
		n.findTouchedClasses(ctx, touched)
		for ref, g := range n.given {
			if _, has, _ := unstructured.NestedFieldNoCopy(g.Object, "spec", "topology"); has && ref.GroupKind() == capi.Cluster.GroupKind() {
				n.topologies[ref.Name] = g
				if cluster, err := capi.Typed[clusterv1.Cluster](g.Unstructured); err == nil {
					used[cluster.GetClassKey()] = true
				}
			}
		}
	}
	for _, cluster := range w.liveClustersNear(ctx, touched) {
		key := cluster.GetClassKey()
		if touched[key] == nil || cluster.DeletionTimestamp != nil {
			continue
		}
		if n := w.namespace(cluster.Namespace); n.topologies[cluster.Name] == nil {
			n.topologies[cluster.Name], used[key] = touched[key], true
		}
	}
	for key, culprit := range touched {
		if n := w.namespace(key.Namespace); !used[key] && !slices.Contains(n.unused, culprit) {
			n.unused = append(n.unused, culprit)
		}
	}
}

// findTouchedClasses adds each class that the input changes, with the object that does.
func (n *namespace) findTouchedClasses(ctx context.Context, touched map[client.ObjectKey]*given) {
	var classes clusterv1.ClusterClassList
	for ref := range n.given {
		if strings.HasSuffix(ref.Kind, clusterv1.TemplateSuffix) {
			n.cannotList("ClusterClasses", n.Client.List(ctx, &classes, client.InNamespace(n.name)))
			break
		}
	}
	classes.Items = slices.DeleteFunc(classes.Items, func(class clusterv1.ClusterClass) bool { return n.given[classRef(class.Name)] != nil })
	for ref, g := range n.given {
		if ref != classRef(ref.Name) {
			continue
		}
		if class, err := capi.Typed[clusterv1.ClusterClass](g.Unstructured); err == nil {
			classes.Items, touched[client.ObjectKeyFromObject(class)] = append(classes.Items, *class), g
		}
	}
	for _, class := range classes.Items {
		for _, ref := range capi.ClassTemplates(&class) {
			if g, key := n.given[ref], client.ObjectKeyFromObject(&class); g != nil {
				n.placeholders[ref], touched[key] = g, cmp.Or(touched[key], g)
			}
		}
	}
}

// liveClustersNear lists every Cluster or, failing that, those in the namespaces of some classes.
func (w *world) liveClustersNear(ctx context.Context, classes map[client.ObjectKey]*given) (near []clusterv1.Cluster) {
	homes := sets.New[string]()
	for key := range classes {
		homes.Insert(key.Namespace)
	}
	if len(homes) == 0 {
		return nil
	}
	var all clusterv1.ClusterList
	err := w.Client.List(ctx, &all)
	if err == nil {
		return all.Items
	}
	w.findings = append(w.findings, uncheckedBy(err, "the live Clusters that use a class from another namespace were left out"))
	for home := range homes {
		var local clusterv1.ClusterList
		w.namespace(home).cannotList("Clusters", w.Client.List(ctx, &local, client.InNamespace(home)))
		near = append(near, local.Items...)
	}
	return near
}

// classJobs needs the namespace loaded.
func (n *namespace) classJobs() (jobs []job) {
	for name, culprit := range n.topologies {
		if cluster := n.clusters[name]; cluster != nil && cluster.Spec.Topology.IsDefined() {
			jobs = append(jobs, n.topologyJob(cluster, culprit))
		}
	}
	for _, g := range n.unused {
		o := describe(g.Unstructured, g)
		o.Verdict = string(preflight.Unchecked)
		o.Findings = []report.Finding{{
			Severity: report.Warning, Reason: "UnusedClass", Location: o.Location,
			Message: "no Cluster uses the class, and its templates are complete only with a Cluster's variables; add one to the input",
		}}
		jobs = append(jobs, func(context.Context) []report.Object { return []report.Object{o} })
	}
	return jobs
}
