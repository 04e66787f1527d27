package check

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// namespace is one part of the world.
type namespace struct {
	*world
	name  string
	input map[capi.Ref]*inputObject
	// requested are live owners to check for their own sake.
	requested []*unstructured.Unstructured
	// namespaceObject is its Namespace, if that is in the input.
	namespaceObject *inputObject
	findings        []report.Finding
	classWork

	// load sets the rest.

	// probeIn is another namespace if this one does not exist.
	probeIn string
	// standInLabelsDiffer says that probeIn has other labels than this one will.
	standInLabelsDiffer bool
	liveOwners          map[capi.Ref]*unstructured.Unstructured
	liveClusters        map[string]*unstructured.Unstructured
	// clusters are as they will be.
	clusters map[string]*clusterv1.Cluster
	// before and after say who belongs to whom, without the input and with it.
	before, after *fleet.Snapshot
	// clustersUnknown says that the live ones could not be listed.
	clustersUnknown bool
}

func isOwner(ref capi.Ref) bool {
	return kinds.Preferred(ref.GroupKind()) != nil
}

func isMachineTemplate(kind string) bool {
	_, ok := preflight.RoleOf(kind)
	return ok
}

func (n *namespace) hasWork() bool {
	for ref := range n.input {
		if isOwner(ref) || isMachineTemplate(ref.Kind) {
			return true
		}
	}
	return len(n.requested)+len(n.topologies)+len(n.unused) > 0
}

// plan reads what is live in the namespace, and returns what there is to check.
func (n *namespace) plan(ctx context.Context) (jobs []job) {
	if !n.hasWork() {
		return nil
	}
	n.load(ctx)
	jobs = n.classJobs()
	for _, owner := range n.requested {
		jobs = append(jobs, n.ownerJob(nil, owner))
	}
	// used are the templates of the input that are judged as some owner's.
	used := map[capi.Ref]bool{}
	for ref, in := range n.input {
		if isOwner(ref) {
			jobs = append(jobs, n.ownerJob(in, n.liveOwners[ref]))
			for _, template := range capi.TemplateRefs(in.Unstructured) {
				used[template] = true
			}
		}
	}
	for ref, owner := range n.liveOwners {
		templates := slices.DeleteFunc(capi.TemplateRefs(owner), func(template capi.Ref) bool { return n.input[template] == nil })
		if n.input[ref] == nil && len(templates) > 0 && owner.GetDeletionTimestamp() == nil {
			jobs = append(jobs, n.ownerJob(nil, owner))
			for _, template := range templates {
				used[template] = true
			}
		}
	}
	for ref, in := range n.input {
		if isMachineTemplate(ref.Kind) && !used[ref] && n.placeholders[ref] == nil {
			jobs = append(jobs, n.templateJob(in))
		}
	}
	return jobs
}

func (n *namespace) load(ctx context.Context) {
	n.liveOwners, n.liveClusters = map[capi.Ref]*unstructured.Unstructured{}, map[string]*unstructured.Unstructured{}
	if n.requested != nil || n.exists(ctx) {
		n.loadLive(ctx)
	} else {
		n.chooseStandIn(ctx)
	}

	future := maps.Clone(n.liveClusters)
	for ref, in := range n.input {
		if ref == clusterRef(ref.Name) {
			future[ref.Name] = applied(ctx, in.Unstructured, n.liveClusters[ref.Name])
		}
	}
	n.clusters = typedClusters(future)
	n.before = fleet.NewSnapshot(slices.Collect(maps.Values(typedClusters(n.liveClusters))), slices.Collect(maps.Values(n.liveOwners)))
	n.after = fleet.NewSnapshot(slices.Collect(maps.Values(n.clusters)), nil)
}

func typedClusters(objects map[string]*unstructured.Unstructured) map[string]*clusterv1.Cluster {
	clusters := map[string]*clusterv1.Cluster{}
	for name, object := range objects {
		if cluster, err := capi.Typed[clusterv1.Cluster](object); err == nil {
			clusters[name] = cluster
		}
	}
	return clusters
}

func (n *namespace) loadLive(ctx context.Context) {
	clusters := capi.NewList(capi.Cluster)
	err := n.Client.List(ctx, clusters, client.InNamespace(n.name))
	n.cannotList("Clusters", err)
	n.clustersUnknown = err != nil
	for i := range clusters.Items {
		n.liveClusters[clusters.Items[i].GetName()] = &clusters.Items[i]
	}
	owners := n.requested
	if owners == nil {
		owners, err = fleet.Live{Reader: n.Client}.Owners(ctx, client.InNamespace(n.name))
		n.cannotList("owners", err)
	}
	for _, owner := range owners {
		n.liveOwners[capi.RefTo(owner)] = owner
	}
}

func (n *namespace) cannotList(what string, err error) {
	if err == nil {
		return
	}
	if finding := uncheckedBy(err, fmt.Sprintf("the live %s in the namespace %s were left out", what, n.name)); !slices.Contains(n.findings, finding) {
		n.findings = append(n.findings, finding)
	}
}

// liveMembers are the stored owners of a Cluster.
func (n *namespace) liveMembers(cluster string) []*unstructured.Unstructured {
	return n.before.Members(n.clusters[cluster])
}
