package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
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
	// Selector narrows a scope with no Name to the Clusters that have some labels. It may be nil.
	Selector labels.Selector
}

// reading is all that one survey has read.
type reading struct {
	*Surveyor
	client client.Client
	graph  graph.Reader
	// whole says that each Cluster itself is shown, and not just one owner.
	whole    bool
	clusters map[client.ObjectKey]*clusterJudge
	// machines and sets are by the owner that they belong to.
	machines         map[graph.Key][]clusterv1.Machine
	sets             map[graph.Key][]clusterv1.MachineSet
	healthChecksRead bool
	expiredLeases    []string
	// unlisted has the missing right for each kind that makes machines and could not be read. A cluster that may have some is not Converged.
	unlisted map[schema.GroupKind]string
	// archives is for archiveOf.
	archives sync.Map

	mu     sync.Mutex
	unseen []string
}

func (r *reading) cannotSee(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unseen = append(r.unseen, what)
}

func (r *reading) cannotList(kind *kinds.Kind, err error) {
	r.unlisted[kind.GroupKind()] = explain(err)
	r.cannotSee(kind.Kind + "s: " + explain(err))
}

func explain(err error) string {
	_, why := preflight.Explain(err)
	return why
}

func (s *Surveyor) read(ctx context.Context, c client.Client, scope Scope) (*reading, error) {
	r := &reading{
		Surveyor: s, client: c, graph: fleet.Objects(c), whole: scope.Name == "" || scope.Kind == capi.Cluster,
		clusters: map[client.ObjectKey]*clusterJudge{}, unlisted: map[schema.GroupKind]string{},
		machines: map[graph.Key][]clusterv1.Machine{}, sets: map[graph.Key][]clusterv1.MachineSet{},
	}
	live, within := fleet.Live{Reader: c, Unlisted: r.cannotList}, []client.ListOption{client.InNamespace(scope.Namespace)}
	if scope.Name != "" {
		name, err := r.readCluster(ctx, live, scope)
		if err != nil {
			return nil, err
		}
		within = append(within, client.MatchingLabels{clusterv1.ClusterNameLabel: name})
	} else if err := r.readClusters(ctx, live, within); err != nil {
		return nil, err
	}
	if selector := scope.Selector; selector != nil && !selector.Empty() {
		maps.DeleteFunc(r.clusters, func(_ client.ObjectKey, j *clusterJudge) bool {
			return j.cluster == nil || !selector.Matches(labels.Set(j.cluster.Labels))
		})
	}
	if err := r.readMachines(ctx, kinds.Of(scope.Kind), within); err != nil {
		return nil, err
	}
	return r, errors.Join(r.readPools(ctx, within), r.readHealthChecks(ctx, within), r.readLeases(ctx))
}

// add puts owners under their Cluster. If that is nil, they go under the name of the Cluster that the first owner claims.
func (r *reading) add(cluster *clusterv1.Cluster, owners ...*unstructured.Unstructured) (key client.ObjectKey) {
	if cluster != nil {
		key = client.ObjectKeyFromObject(cluster)
	} else {
		key = client.ObjectKey{Namespace: owners[0].GetNamespace(), Name: capi.ClusterName(owners[0])}
	}
	if r.clusters[key] == nil {
		r.clusters[key] = &clusterJudge{reading: r, ObjectKey: key, cluster: cluster}
	}
	r.clusters[key].owners = append(r.clusters[key].owners, owners...)
	return key
}

// readCluster reads the Cluster or the owner that a scope names, and returns the name of the Cluster.
func (r *reading) readCluster(ctx context.Context, live fleet.Live, scope Scope) (string, error) {
	object := capi.New(scope.Kind)
	if err := live.Get(ctx, client.ObjectKey{Namespace: scope.Namespace, Name: scope.Name}, object); err != nil {
		return "", fmt.Errorf("in the namespace %s: %w", scope.Namespace, err)
	}
	if scope.Kind != capi.Cluster {
		if err := capi.RequireOwnerIfOfThatKind(object); err != nil {
			return "", err
		}
		cluster, err := live.ClusterOf(ctx, object)
		return r.add(cluster, object).Name, err
	}
	cluster, err := capi.Typed[clusterv1.Cluster](object)
	if err != nil {
		return "", err
	}
	owners, err := live.Members(ctx, cluster)
	return r.add(cluster, owners...).Name, err
}

func (r *reading) readClusters(ctx context.Context, live fleet.Live, within []client.ListOption) error {
	var list clusterv1.ClusterList
	if err := live.List(ctx, &list, within...); err != nil {
		return err
	}
	var objects []*unstructured.Unstructured
	byKey := map[graph.Key]*clusterv1.Cluster{}
	for _, cluster := range list.Items {
		objects, byKey[graph.ClusterKey(cluster.Namespace, cluster.Name)] = append(objects, untyped(&cluster)), &cluster
		r.add(&cluster)
	}
	clusters := graph.NewSet(objects...)
	owners, err := live.Owners(ctx, within...)
	for _, owner := range owners {
		if cluster, _ := graph.ClusterOf(ctx, clusters, owner); cluster != nil { // A set in memory never fails.
			r.add(byKey[graph.KeyOf(cluster)], owner)
		} else {
			r.add(nil, owner)
		}
	}
	return err
}

// readMachines takes the kind of the one owner that is surveyed, or nil.
func (r *reading) readMachines(ctx context.Context, kind *kinds.Kind, within []client.ListOption) error {
	var machines clusterv1.MachineList
	var sets clusterv1.MachineSetList
	// Machines first, so that each one's set is among those read after.
	err := r.client.List(ctx, &machines, within...)
	if err == nil && (kind == nil || kind.Cloner == kinds.ByMachineSet) {
		err = r.client.List(ctx, &sets, within...)
	}
	ownerOfSet := map[graph.Key]graph.Key{}
	for _, set := range sets.Items {
		owner := controllerOf(&set)
		ownerOfSet[graph.Key{GroupKind: capi.MachineSet.GroupKind(), Namespace: set.Namespace, Name: set.Name}] = owner
		r.sets[owner] = append(r.sets[owner], set)
	}
	for _, machine := range machines.Items {
		owner := controllerOf(&machine)
		owner = cmp.Or(ownerOfSet[owner], owner)
		r.machines[owner] = append(r.machines[owner], machine)
	}
	return err
}

// controllerOf is zero for an object that has none. It ignores the UID, since Cluster API gives a control plane its Machines by name.
func controllerOf(object metav1.Object) graph.Key {
	ref := metav1.GetControllerOfNoCopy(object)
	if ref == nil {
		return graph.Key{}
	}
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
	return graph.Key{GroupKind: kind.GroupKind(), Namespace: object.GetNamespace(), Name: ref.Name}
}

func (r *reading) readPools(ctx context.Context, within []client.ListOption) error {
	if !r.whole {
		return nil
	}
	pools := capi.NewList(capi.MachinePool)
	if err := r.client.List(ctx, pools, within...); apierrors.IsForbidden(err) {
		r.cannotList(kinds.MachinePool, err)
	} else if err != nil && !meta.IsNoMatchError(err) {
		return err
	}
	for _, pool := range pools.Items {
		if j := r.clusters[client.ObjectKey{Namespace: pool.GetNamespace(), Name: graph.ClusterName(&pool)}]; j != nil {
			j.pools = append(j.pools, &pool)
		}
	}
	return nil
}

func (r *reading) readHealthChecks(ctx context.Context, within []client.ListOption) error {
	var checks clusterv1.MachineHealthCheckList
	err := r.client.List(ctx, &checks, within...)
	if apierrors.IsForbidden(err) {
		r.cannotSee("whether remediation has stopped: " + explain(err))
	} else if err != nil && !meta.IsNoMatchError(err) {
		return err
	}
	r.healthChecksRead = err == nil
	for _, check := range checks.Items {
		if j := r.clusters[client.ObjectKey{Namespace: check.Namespace, Name: check.Spec.ClusterName}]; j != nil {
			j.healthChecks = append(j.healthChecks, check)
		}
	}
	return nil
}

func (r *reading) readLeases(ctx context.Context) error {
	for _, name := range capi.Leases() {
		var named coordinationv1.LeaseList
		if err := r.client.List(ctx, &named, client.MatchingFields{"metadata.name": name}); err != nil {
			cause, why := preflight.Explain(err)
			if cause != preflight.NoRights {
				return err
			}
			r.cannotSee("whether Cluster API's controllers are running, so a frozen status may read as sound: " + why + ", in all namespaces")
		}
		expired := convergence.ExpiredLeases(named.Items, r.ServerTime())
		r.expiredLeases = append(r.expiredLeases, expired...)
		for _, lease := range named.Items {
			if expired == nil && convergence.HasExpired(lease, r.ServerTime()) {
				r.cannotSee("which instance of Cluster API serves each cluster: the Lease " + lease.Namespace + "/" + name +
					" has expired, and another of that name has not")
			}
		}
	}
	return nil
}
