package check

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
)

// namespace is one part of the world.
type namespace struct {
	*world
	name string
	// deleted are the objects that the input no longer has.
	input, deleted map[capi.Ref]*inputObject
	// namespaceObject and deletedNamespace are its own manifest, if the input has it or no longer does.
	namespaceObject, deletedNamespace *inputObject
	// requested are the live owners and Clusters to check for their own sake.
	requested []*unstructured.Unstructured
	findings  []finding.Finding
	classWork

	// load sets the rest.

	// probeIn is another namespace if this one does not exist.
	probeIn string
	// standInLabelsDiffer says that probeIn has other labels than this one will.
	standInLabelsDiffer bool
	liveOwners          map[capi.Ref]*unstructured.Unstructured
	liveClusters        map[string]*unstructured.Unstructured
	// ownersErr and clustersErr are why the live ones could not be listed.
	ownersErr, clustersErr error
	// clusters are as they will be.
	clusters map[string]*clusterv1.Cluster
	// infrastructure is what those Clusters refer to.
	infrastructure sets.Set[capi.Ref]
	// before and after say who belongs to whom, without the input and with it.
	before, after *fleet.Snapshot
}

// judges reports whether an object of the input is dry-run and planned.
func (n *namespace) judges(in *inputObject) bool {
	return isForClusterAPI(in) || n.placeholders[capi.RefTo(in.Unstructured)] != nil
}

func (n *namespace) hasWork() bool {
	return len(n.requested)+len(n.topologies)+len(n.unused) > 0 || n.deletedNamespace != nil ||
		slices.ContainsFunc(slices.Collect(maps.Values(n.input)), n.judges) || slices.ContainsFunc(slices.Collect(maps.Values(n.deleted)), isForClusterAPI)
}

// inputJobs has a job for each object of the input, and for each live one that the input bears on.
func (n *namespace) inputJobs() []job {
	jobs := append(n.classJobs(), n.deletionJob)
	// used are the templates of the input that are judged as some owner's.
	used := sets.New[capi.Ref]()
	for _, in := range n.input {
		if isOwner(in.Unstructured) {
			jobs = append(jobs, n.ownerJob(in, in.before))
			used.Insert(capi.TemplateRefs(in.Unstructured)...)
		}
	}
	for ref, owner := range n.liveOwners {
		templates := slices.DeleteFunc(capi.TemplateRefs(owner), func(template capi.Ref) bool { return n.input[template] == nil })
		if n.input[ref] != nil || len(templates) == 0 || owner.GetDeletionTimestamp() != nil || n.deletesOwner(owner) {
			continue
		}
		if used.Insert(templates...); n.Reach.Has(n.name, ref) {
			jobs = append(jobs, n.ownerJob(nil, owner))
		}
	}
	for ref, in := range n.input {
		if n.judges(in) && !isOwner(in.Unstructured) {
			jobs = append(jobs, n.objectJob(in, kinds.IsMachineTemplate(ref.Kind) && !used.Has(ref) && n.placeholders[ref] == nil))
		}
	}
	return jobs
}

func (n *namespace) load(ctx context.Context) {
	n.liveOwners, n.liveClusters = map[capi.Ref]*unstructured.Unstructured{}, map[string]*unstructured.Unstructured{}
	if n.requested != nil || n.exists(ctx) {
		n.loadLive(ctx)
	} else if len(n.input) > 0 {
		n.chooseStandIn(ctx)
	}
	var liveClusters []*clusterv1.Cluster
	n.clusters = map[string]*clusterv1.Cluster{}
	for name, object := range n.liveClusters {
		if cluster := typedCluster(object); cluster != nil {
			if liveClusters = append(liveClusters, cluster); !n.deletes(capi.ClusterRef(name)) {
				n.clusters[name] = cluster
			}
		}
	}
	n.before = fleet.NewSnapshot(liveClusters, slices.Collect(maps.Values(n.liveOwners)))
	n.indexClusters()
}

// indexClusters takes in the Clusters of the input, as far as it is known by now what they will be.
func (n *namespace) indexClusters() {
	for ref, in := range n.input {
		if ref != capi.ClusterRef(ref.Name) || in.after == nil {
			continue
		}
		cluster := typedCluster(in.after)
		// The dry run has defaulted the variables by the live class. The rendering does so by that of the input.
		if class := n.inputClass(cluster); class != nil && (class.before == nil || isOutOfSync(class.versions)) {
			cluster.Spec.Topology.Variables = typedCluster(in.estimate).Spec.Topology.Variables
		}
		n.clusters[ref.Name] = cluster
	}
	n.infrastructure = sets.New[capi.Ref]()
	for _, cluster := range n.clusters {
		n.infrastructure.Insert(cluster.Spec.InfrastructureRef)
	}
	n.after = fleet.NewSnapshot(slices.Collect(maps.Values(n.clusters)), nil)
}

// typedCluster is nil for nil. The types of a Cluster's fields have been checked, by the API server or by normalise.
func typedCluster(object *unstructured.Unstructured) (cluster *clusterv1.Cluster) {
	if object != nil {
		cluster, _ = capi.Typed[clusterv1.Cluster](object)
	}
	return cluster
}

func (n *namespace) loadLive(ctx context.Context) {
	clusters := capi.NewList(capi.Cluster)
	n.clustersErr = n.Client.List(ctx, clusters, client.InNamespace(n.name))
	n.cannotList("Clusters", n.clustersErr)
	for i := range clusters.Items {
		n.liveClusters[clusters.Items[i].GetName()] = &clusters.Items[i]
	}
	owners := n.requested
	if owners == nil {
		owners, n.ownersErr = n.fleet().Owners(ctx, client.InNamespace(n.name))
		n.cannotList("owners", n.ownersErr)
	}
	for _, owner := range owners {
		if isOwner(owner) {
			n.liveOwners[capi.RefTo(owner)] = owner
		}
	}
}

func (n *namespace) cannotList(what string, err error) {
	if err == nil {
		return
	}
	if found := uncheckedBy(err, fmt.Sprintf("the live %s in the namespace %s were left out", what, n.name)); !slices.Contains(n.findings, found) {
		n.findings = append(n.findings, found)
	}
}
