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
	"github.com/capiguard/capiguard/preflight"
)

// namespace is one part of the world.
type namespace struct {
	*world
	name  string
	given map[capi.Ref]*given
	// audited are live owners to check for their own sake.
	audited []*unstructured.Unstructured
	// declared is its Namespace, if that is in the input.
	declared *given
	findings []report.Finding
	classWork

	// load sets the rest.

	// probeIn is another namespace if this one does not exist.
	probeIn string
	// unlike says that probeIn has other labels than this one will.
	unlike     bool
	liveOwners map[capi.Ref]*unstructured.Unstructured
	// members are the live owners by the name of their Cluster.
	members map[string][]*unstructured.Unstructured
	// clusters are as they will be, by name and by control plane.
	clusters     map[string]*clusterv1.Cluster
	controlledBy map[capi.Ref]*clusterv1.Cluster
	liveClusters map[string]*unstructured.Unstructured
	// clustersUnknown says that the live ones could not be listed.
	clustersUnknown bool
}

func isOwner(ref capi.Ref) bool {
	return ref.GroupKind() == capi.MD.GroupKind() || ref.GroupKind() == capi.KCP.GroupKind()
}

func isMachineTemplate(kind string) bool {
	_, ok := preflight.RoleOf(kind)
	return ok
}

func (n *namespace) hasWork() bool {
	for ref := range n.given {
		if isOwner(ref) || isMachineTemplate(ref.Kind) {
			return true
		}
	}
	return len(n.audited)+len(n.topologies)+len(n.unused) > 0
}

// plan reads what is live in the namespace, and returns what there is to check.
func (n *namespace) plan(ctx context.Context) (jobs []job) {
	if !n.hasWork() {
		return nil
	}
	n.load(ctx)
	jobs = n.classJobs()
	for _, owner := range n.audited {
		jobs = append(jobs, n.ownerJob(nil, owner))
	}
	// used are the templates of the input that are judged as some owner's.
	used := map[capi.Ref]bool{}
	for ref, g := range n.given {
		if isOwner(ref) {
			jobs = append(jobs, n.ownerJob(g, n.liveOwners[ref]))
			for _, template := range capi.TemplateRefs(g.Unstructured) {
				used[template] = true
			}
		}
	}
	for ref, owner := range n.liveOwners {
		templates := slices.DeleteFunc(capi.TemplateRefs(owner), func(template capi.Ref) bool { return n.given[template] == nil })
		if n.given[ref] == nil && len(templates) > 0 && owner.GetDeletionTimestamp() == nil {
			jobs = append(jobs, n.ownerJob(nil, owner))
			for _, template := range templates {
				used[template] = true
			}
		}
	}
	for ref, g := range n.given {
		if isMachineTemplate(ref.Kind) && !used[ref] && n.placeholders[ref] == nil {
			jobs = append(jobs, n.templateJob(g))
		}
	}
	return jobs
}

func (n *namespace) load(ctx context.Context) {
	n.liveOwners, n.liveClusters = map[capi.Ref]*unstructured.Unstructured{}, map[string]*unstructured.Unstructured{}
	if n.audited != nil || n.exists(ctx) {
		n.loadLive(ctx)
	} else {
		n.chooseStandIn(ctx)
	}

	n.clusters, n.controlledBy = map[string]*clusterv1.Cluster{}, map[capi.Ref]*clusterv1.Cluster{}
	future := maps.Clone(n.liveClusters)
	for ref, g := range n.given {
		if ref.GroupKind() == capi.Cluster.GroupKind() {
			future[ref.Name] = applied(ctx, g.Unstructured, n.liveClusters[ref.Name])
		}
	}
	for name, object := range future {
		if cluster, err := capi.Typed[clusterv1.Cluster](object); err == nil {
			n.clusters[name], n.controlledBy[cluster.Spec.ControlPlaneRef] = cluster, cluster
		}
	}
}

func (n *namespace) loadLive(ctx context.Context) {
	clusters := capi.NewList(capi.Cluster)
	err := n.Client.List(ctx, clusters, client.InNamespace(n.name))
	n.cannotList("Clusters", err)
	n.clustersUnknown = err != nil
	for i := range clusters.Items {
		n.liveClusters[clusters.Items[i].GetName()] = &clusters.Items[i]
	}
	owners := n.audited
	if owners == nil {
		owners, err = fleet.Live{Reader: n.Client}.Owners(ctx, client.InNamespace(n.name))
		n.cannotList("owners", err)
	}
	n.members = map[string][]*unstructured.Unstructured{}
	for _, owner := range owners {
		cluster := owner.GetLabels()[clusterv1.ClusterNameLabel]
		n.liveOwners[capi.RefTo(owner)], n.members[cluster] = owner, append(n.members[cluster], owner)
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

func (n *namespace) clusterOf(owner *unstructured.Unstructured) *clusterv1.Cluster {
	if name := capi.ClusterName(owner); name != "" {
		return n.clusters[name]
	}
	return n.controlledBy[capi.RefTo(owner)]
}
