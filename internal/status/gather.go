package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// Scope is a Cluster or an owner; with no Name, a namespace; with no Namespace, everything.
type Scope struct {
	Kind            schema.GroupVersionKind
	Namespace, Name string
}

// whole reports whether the scope takes in all of each cluster.
func (s Scope) whole() bool { return s.Name == "" || s.Kind == capi.Cluster }

// members are the owners of one cluster. The Cluster itself may not exist.
type members struct {
	client.ObjectKey
	cluster *clusterv1.Cluster
	owners  []*unstructured.Unstructured
}

// identity is that of the Cluster, by which its pools and health checks are found.
func (m *members) identity() identity { return identity{capi.Cluster.Kind, m.Namespace, m.Name} }

func (m *members) hasOwner(ref capi.Ref) bool {
	return slices.ContainsFunc(m.owners, func(owner *unstructured.Unstructured) bool { return capi.RefTo(owner) == ref })
}

// identity has no UID, since Cluster API gives a control plane its Machines by name.
type identity struct{ kind, namespace, name string }

func identityOf(owner *unstructured.Unstructured) identity {
	return identity{owner.GetKind(), owner.GetNamespace(), owner.GetName()}
}

// controllerOf is zero for an object that has none.
func controllerOf(object metav1.Object) identity {
	if ref := metav1.GetControllerOfNoCopy(object); ref != nil {
		return identity{ref.Kind, object.GetNamespace(), ref.Name}
	}
	return identity{}
}

// objects are all that one survey has read.
type objects struct {
	clusters []*members
	// machines and sets are by the owner that they belong to.
	machines map[identity][]clusterv1.Machine
	sets     map[identity][]clusterv1.MachineSet
	// pools and healthChecks are by their Cluster. The latter is nil if they could not be read.
	pools        map[identity][]clusterv1.MachinePool
	healthChecks map[identity][]clusterv1.MachineHealthCheck
	expired      []string
	// unlisted has the missing right for each kind that makes machines and could not be read.
	unlisted map[schema.GroupKind]string
	// evidence is what the consistency rules read.
	evidence graph.Reader

	mu     sync.Mutex
	unseen []string
}

func (o *objects) cannotSee(what string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unseen = append(o.unseen, what)
}

func (s *Surveyor) gather(ctx context.Context, scope Scope) (_ *objects, err error) {
	found := &objects{machines: map[identity][]clusterv1.Machine{}, sets: map[identity][]clusterv1.MachineSet{}, evidence: fleet.Objects(s.Client)}
	found.unlisted = map[schema.GroupKind]string{}
	narrow := []client.ListOption{client.InNamespace(scope.Namespace)}
	if scope.Name == "" {
		found.clusters, err = s.allClusters(ctx, found, scope.Namespace)
	} else {
		var one *members
		if one, err = s.oneCluster(ctx, found, scope); err == nil {
			found.clusters, narrow = []*members{one}, append(narrow, client.MatchingLabels{clusterv1.ClusterNameLabel: one.Name})
		}
	}
	if err != nil {
		return nil, err
	}

	var sets clusterv1.MachineSetList
	var machines clusterv1.MachineList
	// Machines first, so that each one's set is among those read after.
	if err := s.Client.List(ctx, &machines, narrow...); err != nil {
		return nil, err
	}
	if kind := kinds.Of(scope.Kind); kind == nil || kind.Cloner == kinds.ByMachineSet {
		if err := s.Client.List(ctx, &sets, narrow...); err != nil {
			return nil, err
		}
	}
	ownerOfSet := map[identity]identity{}
	for _, set := range sets.Items {
		owner := controllerOf(&set)
		ownerOfSet[identity{capi.MachineSet.Kind, set.Namespace, set.Name}], found.sets[owner] = owner, append(found.sets[owner], set)
	}
	for _, machine := range machines.Items {
		owner := controllerOf(&machine)
		owner = cmp.Or(ownerOfSet[owner], owner)
		found.machines[owner] = append(found.machines[owner], machine)
	}
	return found, errors.Join(s.readPools(ctx, found, scope, narrow), s.readHealthChecks(ctx, found, narrow), s.readLeases(ctx, found))
}

// unlessForbidden notes what the caller may not read, and returns any other error but that of a kind that is not installed.
func (o *objects) unlessForbidden(what string, err error) error {
	if apierrors.IsForbidden(err) {
		_, why := preflight.Explain(err)
		o.cannotSee(what + ": " + why)
	} else if !meta.IsNoMatchError(err) {
		return err
	}
	return nil
}

// unlessUnlisted is unlessForbidden for a kind that makes machines. A cluster that may have some is not Converged.
func (o *objects) unlessUnlisted(kind schema.GroupKind, err error) error {
	if apierrors.IsForbidden(err) {
		_, o.unlisted[kind] = preflight.Explain(err)
	}
	return o.unlessForbidden(kind.Kind+"s", err)
}

func (s *Surveyor) fleet(found *objects) fleet.Live {
	return fleet.Live{Reader: s.Client, Unlisted: func(kind *kinds.Kind, err error) { _ = found.unlessUnlisted(kind.GroupKind(), err) }}
}

func (s *Surveyor) readPools(ctx context.Context, found *objects, scope Scope, narrow []client.ListOption) error {
	if !scope.whole() {
		return nil
	}
	var pools clusterv1.MachinePoolList
	err := s.Client.List(ctx, &pools, narrow...)
	found.pools = map[identity][]clusterv1.MachinePool{}
	for _, pool := range pools.Items {
		cluster := identity{capi.Cluster.Kind, pool.Namespace, pool.Spec.ClusterName}
		found.pools[cluster] = append(found.pools[cluster], pool)
	}
	if err != nil {
		found.pools = nil
	}
	return found.unlessUnlisted(capi.MachinePool.GroupKind(), err)
}

func (s *Surveyor) readHealthChecks(ctx context.Context, found *objects, narrow []client.ListOption) error {
	var checks clusterv1.MachineHealthCheckList
	if err := s.Client.List(ctx, &checks, narrow...); err != nil {
		return found.unlessForbidden("whether remediation has stopped", err)
	}
	found.healthChecks = map[identity][]clusterv1.MachineHealthCheck{}
	for _, check := range checks.Items {
		cluster := identity{capi.Cluster.Kind, check.Namespace, check.Spec.ClusterName}
		found.healthChecks[cluster] = append(found.healthChecks[cluster], check)
	}
	return nil
}

func (s *Surveyor) readLeases(ctx context.Context, found *objects) error {
	var leases []coordinationv1.Lease
	for _, name := range capi.Leases() {
		var named coordinationv1.LeaseList
		if err := s.Client.List(ctx, &named, client.MatchingFields{"metadata.name": name}); err != nil {
			cause, why := preflight.Explain(err)
			if cause != preflight.NoRights {
				return err
			}
			found.cannotSee("whether Cluster API's controllers are running, so a frozen status may read as sound: " + why + ", in all namespaces")
		}
		leases = append(leases, named.Items...)
		for _, lease := range named.Items {
			if len(convergence.ExpiredLeases(named.Items, s.ServerTime())) == 0 && len(convergence.ExpiredLeases([]coordinationv1.Lease{lease}, s.ServerTime())) > 0 {
				found.cannotSee("which instance of Cluster API serves each cluster: the Lease " + lease.Namespace + "/" + name + " has expired, and another of that name has not")
			}
		}
	}
	found.expired = convergence.ExpiredLeases(leases, s.ServerTime())
	return nil
}

func (s *Surveyor) oneCluster(ctx context.Context, found *objects, scope Scope) (_ *members, err error) {
	live, object := s.fleet(found), capi.New(scope.Kind)
	if err := live.Get(ctx, client.ObjectKey{Namespace: scope.Namespace, Name: scope.Name}, object); err != nil {
		return nil, fmt.Errorf("in the namespace %s: %w", scope.Namespace, err)
	}
	if err := capi.RequireOwnerIfOfThatKind(object); err != nil {
		return nil, err
	}
	m := &members{ObjectKey: client.ObjectKey{Namespace: scope.Namespace, Name: capi.ClusterName(object)}}
	if scope.Kind == capi.Cluster {
		if m.cluster, err = capi.Typed[clusterv1.Cluster](object); err == nil {
			m.owners, err = live.Members(ctx, m.cluster)
		}
	} else {
		m.owners = []*unstructured.Unstructured{object}
		m.cluster, err = live.ClusterOf(ctx, object)
	}
	if m.cluster != nil {
		m.Name = m.cluster.Name
	}
	return m, err
}

func (s *Surveyor) allClusters(ctx context.Context, found *objects, namespace string) ([]*members, error) {
	var clusters clusterv1.ClusterList
	if err := s.Client.List(ctx, &clusters, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	owners, err := s.fleet(found).Owners(ctx, client.InNamespace(namespace))
	if err != nil {
		return nil, err
	}
	var all []*members
	var typed []*clusterv1.Cluster
	byName := map[client.ObjectKey]*members{}
	for i := range clusters.Items {
		m := &members{ObjectKey: client.ObjectKeyFromObject(&clusters.Items[i]), cluster: &clusters.Items[i]}
		all, typed, byName[m.ObjectKey] = append(all, m), append(typed, m.cluster), m
	}
	snapshot := fleet.NewSnapshot(typed, nil)
	for _, owner := range owners {
		key := client.ObjectKey{Namespace: owner.GetNamespace(), Name: capi.ClusterName(owner)}
		if cluster := snapshot.ClusterOf(owner); cluster != nil {
			key.Name = cluster.Name
		}
		if byName[key] == nil {
			byName[key] = &members{ObjectKey: key}
			all = append(all, byName[key])
		}
		byName[key].owners = append(byName[key].owners, owner)
	}
	return all, nil
}
