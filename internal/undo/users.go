package undo

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
)

// users are what a change to an object reaches.
type users struct {
	// owners and classes are those that refer to a template, or the object itself.
	owners  []*unstructured.Unstructured
	classes []graph.Key
	// topologies are the Clusters of those classes, and clusters those of the owners too, in order.
	topologies, clusters []graph.Key
}

// usersOf returns the users that it could find, also with an error.
func usersOf(ctx context.Context, reader client.Reader, object *unstructured.Unstructured) (u users, err error) {
	objects := fleet.Objects(reader)
	switch key := graph.KeyOf(object); {
	case key.GroupKind == graph.ClusterKind:
		u.clusters = []graph.Key{key}
	case key.GroupKind == graph.ClassKind:
		u.classes = []graph.Key{key}
	case graph.OwnerKind(object) != nil:
		u.owners = append(u.owners, object)
	default:
		owners, errOwners := graph.OwnersOf(ctx, objects, key, kinds.All())
		classes, errClasses := objects.Referrers(ctx, graph.ClassKind, key)
		slices.SortFunc(owners, func(a, b *unstructured.Unstructured) int { return graph.Compare(graph.KeyOf(a), graph.KeyOf(b)) })
		u.owners, err = owners, cmp.Or(errOwners, errClasses)
		for _, class := range classes {
			u.classes = append(u.classes, graph.KeyOf(class))
		}
	}
	for _, owner := range u.owners {
		cluster, errCluster := graph.ClusterOf(ctx, objects, owner)
		err = cmp.Or(err, errCluster)
		if cluster != nil {
			u.clusters = append(u.clusters, graph.KeyOf(cluster))
		}
	}
	for _, class := range u.classes {
		// The graph looks for referrers in one namespace, and a Cluster can use the class of another.
		clusters, errClusters := fleet.Live{Reader: reader}.ClustersOfClass(ctx, client.ObjectKey{Namespace: class.Namespace, Name: class.Name})
		err = cmp.Or(err, errClusters)
		for _, cluster := range clusters {
			u.topologies = append(u.topologies, graph.KeyAt(cluster.Namespace, capi.ClusterRef(cluster.Name)))
		}
	}
	u.clusters = append(u.clusters, u.topologies...)
	slices.SortFunc(u.clusters, graph.Compare)
	u.clusters = slices.Compact(u.clusters)
	return u, err
}

func clusterNames(clusters []graph.Key) string {
	var names []string
	for _, cluster := range clusters {
		names = append(names, "Cluster "+cluster.Namespace+"/"+cluster.Name)
	}
	return text.Few(names, 5)
}

// checkUsers finds what restoring a template or a class does to the Machines that were made from it.
func (p *planner) checkUsers(ctx context.Context) {
	u, err := usersOf(ctx, p.client, p.Object)
	if err != nil {
		p.lose("not all that uses it could be listed, so it is not known which clusters the undo reaches (to see which, %s)",
			timeline.Explain(err))
	}
	if len(u.classes) > 0 && len(u.clusters) > 0 {
		p.warn("%s reaches every Cluster of the class, and can roll its Machines: %s", p.name, clusterNames(u.clusters))
	}
	p.planTouches(ctx, u)
	p.warnOfMachines(ctx, u.owners)
}

// warnOfMachines counts those that owners have made from the content of a template that is taken back.
func (p *planner) warnOfMachines(ctx context.Context, owners []*unstructured.Unstructured) {
	p.findings = append(p.findings, string(rules.TemplateEdited)+": ")
	edited := p.Object.GetCreationTimestamp().Time // That of an object that stands in for a deleted one.
	if p.Deleted == nil {
		target, edit := p.entries()
		if edited = edit.Time; edit.Unobserved {
			edited = target.Time
		}
	}
	for _, owner := range owners {
		machines, err := fleet.MachinesOf(ctx, p.client, owner)
		machines = slices.DeleteFunc(machines, func(m clusterv1.Machine) bool {
			return m.DeletionTimestamp != nil || m.CreationTimestamp.Time.Before(edited)
		})
		if err != nil {
			p.warn("restoring %s replaces no Machine, and those of %s could not be counted", p.name, capi.Short(owner))
		} else if len(machines) > 0 {
			p.warn("restoring %s replaces no Machine, and %s has %s made from the content that is taken back. To roll them: %s",
				p.name, capi.Short(owner), text.Count(len(machines), "Machine"), RollCommand(owner, machines))
		}
	}
}

// RollCommand replaces some Machines of an owner, and with them any others if the owner can do that in order.
func RollCommand(owner *unstructured.Unstructured, machines []clusterv1.Machine) string {
	path := capi.KindOf(owner).RolloutAfter
	if path == "" {
		return fmt.Sprintf("kubectl delete -n %s machine/%s", owner.GetNamespace(), machines[0].Name)
	}
	patch := `"'"$(date -u +%FT%TZ)"'"`
	for _, name := range slices.Backward(path.Names()) {
		patch = fmt.Sprintf("{%q:%s}", name, patch)
	}
	return fmt.Sprintf("kubectl patch -n %s %s --type=merge -p '%s'", owner.GetNamespace(), capi.Short(owner), patch)
}
