package check

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/collections"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

// namespace is what is live in one that has something to check.
type namespace struct {
	name             string
	clusters, owners []*unstructured.Unstructured
	// clustersErr and ownersErr are why those could not be listed.
	clustersErr, ownersErr error
	// probeIn is a stand-in if the namespace does not exist, and standInLabelsDiffer says that it has other labels than this one will.
	probeIn             string
	standInLabelsDiffer bool
	// nearby is a live owner, or stands for a template of the input. The server is asked for its settings through it. It may be nil.
	nearby   *preflight.Subject
	warnings []finding.Finding
}

// loadAroundInput reads the namespaces on which the input bears.
func (c *checker) loadAroundInput(ctx context.Context) {
	written, names := sets.New[string](), c.deletedNamespaces.Clone()
	for key, in := range c.input {
		if in.isJudged() {
			written.Insert(key.Namespace)
		}
	}
	for key, in := range c.deleted {
		if in.isJudged() {
			names.Insert(key.Namespace)
		}
	}
	for key := range c.topologies {
		names.Insert(key.Namespace)
	}
	c.load(names.Union(written), func(n *namespace) {
		if c.exists(ctx, n) {
			n.clusters, n.clustersErr = c.list(ctx, capi.Cluster, n.name)
			n.owners, n.ownersErr = c.listOwners(ctx, n.name)
		} else if written.Has(n.name) {
			c.chooseStandIn(ctx, n)
		}
	})
	for key, in := range c.input {
		role, isTemplate := preflight.RoleOf(key.Kind)
		if n := c.namespaces[key.Namespace]; isTemplate && n != nil && n.nearby == nil {
			n.nearby = new(preflight.StandIn(in.Unstructured, role))
			n.nearby.Owner.SetNamespace(n.probeIn)
		}
	}
}

// load makes the graph before the change, of the Clusters and owners that read finds in some namespaces.
func (c *checker) load(namespaces sets.Set[string], read func(*namespace)) {
	names := sets.List(namespaces)
	for _, name := range names {
		c.namespaces[name] = &namespace{name: name, probeIn: name}
	}
	c.inParallel("reading namespaces", len(names), func(i int) { read(c.namespaces[names[i]]) })
	for _, name := range names {
		n := c.namespaces[name]
		c.note(n.warnings...)
		c.noteUnlisted("Clusters", name, n.clustersErr)
		c.noteUnlisted("owners", name, n.ownersErr)
		c.clusters, c.owners = append(c.clusters, n.clusters...), append(c.owners, n.owners...)
		if len(n.owners) > 0 {
			n.nearby = &preflight.Subject{Owner: n.owners[0]}
		}
	}
	c.before = graph.NewSet(slices.Concat(c.clusters, c.owners)...)
	c.after = c.before
	for _, owner := range c.owners {
		if cluster := clusterOf(c.before, owner); cluster != nil {
			key := graph.KeyOf(cluster)
			c.members[key] = append(c.members[key], owner)
		}
	}
}

// list reads the live objects of a kind in a namespace, or in all of them if that is "".
func (r *Run) list(ctx context.Context, kind schema.GroupVersionKind, namespace string) (objects []*unstructured.Unstructured, _ error) {
	list := capi.NewList(kind)
	err := r.Client.List(ctx, list, client.InNamespace(namespace))
	for i := range list.Items {
		objects = append(objects, &list.Items[i])
	}
	return objects, err
}

func (c *checker) listOwners(ctx context.Context, namespace string) ([]*unstructured.Unstructured, error) {
	unlisted := func(kind *kinds.Kind, err error) { c.skipForRight(err, "the live "+kind.Kind+"s") }
	return fleet.Live{Reader: c.Client, Unlisted: unlisted}.Owners(ctx, client.InNamespace(namespace))
}

func (c *checker) skipForRight(err error, what string) {
	c.skip(report.SkippedRight, uncheckedBy(nil, err, what).Message)
}

// noteUnlisted leaves the run unchecked if a list has failed.
func (c *checker) noteUnlisted(what, namespace string, err error) {
	if err != nil {
		c.note(uncheckedBy(nil, err, "the live "+what+" in the namespace "+namespace+" were left out"))
	}
}

// liveMachinePools returns those of a namespace that are not being deleted.
func (c *checker) liveMachinePools(ctx context.Context, namespace string) []*unstructured.Unstructured {
	pools, err := c.live.List(ctx, kinds.MachinePool.GroupKind(), namespace)
	c.noteUnlisted("MachinePools", namespace, err)
	return slices.DeleteFunc(slices.Clone(pools), isBeingDeleted)
}

// stored returns the live object that has the name and the API version of another, or nil.
func (c *checker) stored(ctx context.Context, like *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	n, name, kind := c.namespaces[like.GetNamespace()], client.ObjectKeyFromObject(like), like.GroupVersionKind()
	if namespaced, err := c.Client.IsObjectNamespaced(like); err == nil && !namespaced {
		name.Namespace = ""
	}
	switch {
	case name.Namespace != "" && n.probeIn != n.name:
		return nil, nil
	case kind == capi.Cluster:
		return objectIn(c.before, graph.KeyOf(like)), n.clustersErr
	case isOwner(like) && kinds.Of(kind) == kinds.Preferred(kind.GroupKind()):
		return objectIn(c.before, graph.KeyOf(like)), n.ownersErr
	}
	live := capi.New(kind)
	if err := c.Client.Get(ctx, name, live); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// machinesOf reads what the plan needs to know of a live owner's Machines.
func (c *checker) machinesOf(ctx context.Context, owner *unstructured.Unstructured) (plan.Machines, error) {
	list, err := fleet.MachinesOf(ctx, c.Client, owner)
	machines := plan.Machines{All: collections.FromMachineList(&clusterv1.MachineList{Items: list})}
	if err != nil {
		return machines, err
	}
	if kind := capi.KindOf(owner); kind.Cloner == kinds.ByMachineSet {
		sets := capi.NewList(capi.MachineSet)
		ofOwner := client.MatchingLabels{kind.MachineLabel: format.MustFormatValue(owner.GetName())}
		err := c.Client.List(ctx, sets, client.InNamespace(owner.GetNamespace()), ofOwner)
		machines.Sets = sets.Items
		return machines, err
	}
	machines.OnV111, machines.Infrastructure = capi.IsV111(ctx, c.Client), map[string]*unstructured.Unstructured{}
	for name, machine := range machines.All {
		if clone, err := capi.GetRef(ctx, c.Client, machine.Namespace, machine.Spec.InfrastructureRef); err == nil {
			machines.Infrastructure[name] = clone
		}
	}
	return machines, nil
}

// objectIn returns an object of a graph in memory, which no read can fail, or nil.
func objectIn(objects graph.Reader, key graph.Key) *unstructured.Unstructured {
	object, _ := objects.Get(context.Background(), key)
	return object
}

// clusterOf returns, from a graph in memory, the Cluster that a Cluster, an owner or a MachinePool belongs to. It is nil for the rest.
func clusterOf(objects graph.Reader, object *unstructured.Unstructured) (cluster *unstructured.Unstructured) {
	if object.GroupVersionKind() == capi.Cluster || graph.OwnerKind(object) != nil {
		cluster, _ = graph.ClusterOf(context.Background(), objects, object)
	}
	return cluster
}

// typedCluster is nil for nil. The types of a Cluster's fields have been checked, by the API server or by normalise.
func typedCluster(object *unstructured.Unstructured) (cluster *clusterv1.Cluster) {
	if object != nil {
		cluster, _ = capi.Typed[clusterv1.Cluster](object)
	}
	return cluster
}

func isBeingDeleted(object *unstructured.Unstructured) bool {
	return object.GetDeletionTimestamp() != nil
}
