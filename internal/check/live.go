package check

import (
	"context"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// LiveIn checks the Clusters that a selector matches, in a namespace or in all of them if that is "".
// The empty selector also takes in the owners that have no Cluster.
func (r *Run) LiveIn(ctx context.Context, namespace string, selector labels.Selector) (*report.Report, error) {
	c := newChecker(r)
	owners, err := c.listOwners(ctx, namespace)
	if err != nil {
		return nil, err
	}
	clusters, err := c.list(ctx, capi.Cluster, namespace)
	if apierrors.IsForbidden(err) && selector.Empty() {
		c.skipForRight(err, "the Clusters themselves")
	} else if err != nil {
		return nil, err
	}
	all := graph.NewSet(clusters...)
	selected := slices.DeleteFunc(append(owners, clusters...), func(object *unstructured.Unstructured) bool {
		if selector.Empty() {
			return false
		}
		cluster := clusterOf(all, object)
		return cluster == nil || !selector.Matches(labels.Set(cluster.GetLabels()))
	})
	if len(selected) == 0 && !selector.Empty() {
		c.note(invalidAt(nil, ReasonNothingToCheck, "no Cluster has the labels "+selector.String()))
		return c.report(nil), nil
	}
	return c.checkLive(ctx, selected), nil
}

// Live checks owners and Clusters as they are stored. With a Cluster, give its members too.
func (r *Run) Live(ctx context.Context, objects []*unstructured.Unstructured) *report.Report {
	return newChecker(r).checkLive(ctx, slices.Clone(objects))
}

func (c *checker) checkLive(ctx context.Context, objects []*unstructured.Unstructured) *report.Report {
	var clusters []*unstructured.Unstructured
	var jobs []job
	namespaces, owners := sets.New[string](), map[string][]*unstructured.Unstructured{}
	objects = slices.DeleteFunc(objects, isBeingDeleted)
	for _, object := range objects {
		namespace := object.GetNamespace()
		namespaces.Insert(namespace)
		if isOwner(object) {
			owners[namespace] = append(owners[namespace], object)
			jobs = append(jobs, func() []*row { return c.ownerRows(ctx, nil, object) })
		} else {
			clusters = append(clusters, object)
			jobs = append(jobs, func() []*row { return c.liveClusterRows(ctx, graph.KeyOf(object)) })
		}
	}
	c.load(namespaces, func(n *namespace) {
		n.owners = owners[n.name]
		n.clusters, n.clustersErr = c.list(ctx, capi.Cluster, n.name)
	})
	rows := c.applyRulesToLive(ctx, objects, c.runJobs(jobs))
	rows = append(rows, c.failedTopologies(clusters, rows)...)
	out := c.report(rows)
	hasOwner := slices.ContainsFunc(rows, func(r *row) bool { return r.key.GroupKind != graph.ClusterKind })
	if !hasOwner && out.Count(finding.Error)+out.Count(finding.Unchecked) == 0 {
		c.note(invalidAt(nil, ReasonNothingToCheck, noOwnerKind+" was found"))
	}
	return out
}

// liveClusterRows says of a Cluster what the rows of its owners do not.
func (c *checker) liveClusterRows(ctx context.Context, key graph.Key) []*row {
	switch cluster := objectIn(c.before, key); {
	case cluster == nil:
		return nil
	case len(c.members[key]) > 0:
		controlPlane := graph.ReferenceAt(cluster, graph.ControlPlaneRef).Target
		if controlPlane.Name != "" && !kinds.IsBuiltin(controlPlane.GroupKind) && objectIn(c.before, controlPlane) == nil {
			c.skip(report.SkippedClones, controlPlane.String())
		}
		return nil
	case classOf(cluster).Name != "":
		return c.topologyRows(ctx, cluster, nil) // What its controller has not made yet, or cannot make, is rendered.
	}
	r := newRow(key, nil)
	r.worsen(preflight.Unchecked)
	r.add(warningAt(nil, "NoOwners", "it has "+noOwnerKind+", so no Machine was tried"))
	return []*row{r}
}

// applyRulesToLive runs the consistency rules on some owners and Clusters. An owner is judged with the rest of its Cluster.
func (c *checker) applyRulesToLive(ctx context.Context, objects []*unstructured.Unstructured, rows []*row) []*row {
	requested, clusters := sets.New[graph.Key](), sets.New[graph.Key]()
	var alone []*unstructured.Unstructured
	for _, object := range objects {
		requested.Insert(graph.KeyOf(object))
		if !isOwner(object) {
			clusters.Insert(graph.KeyOf(object))
		} else if cluster := clusterOf(c.before, object); cluster != nil {
			clusters.Insert(graph.KeyOf(cluster))
		} else {
			alone = append(alone, object)
		}
	}
	keys := slices.SortedFunc(maps.Keys(clusters), graph.Compare)
	reports := make([]rules.Report, len(keys))
	c.inParallel("applying rules", len(keys), func(i int) {
		reports[i] = rules.Cluster(ctx, c.live, keys[i].Namespace, keys[i].Name)
		if !requested.Has(keys[i]) {
			reports[i].Findings = slices.DeleteFunc(reports[i].Findings, func(f finding.Finding) bool { return !requested.Has(f.Object) })
		}
	})
	rows = c.addFindings(rows, append(reports, rules.Review(ctx, rules.Change{Live: c.live, Applied: alone}))...)
	if c.TargetMinor == 0 {
		return rows
	}
	owners := slices.DeleteFunc(slices.Clone(objects), func(object *unstructured.Unstructured) bool { return !isOwner(object) })
	for _, key := range keys {
		for _, pool := range c.liveMachinePools(ctx, key.Namespace) {
			if requested.Has(key) && graph.ClusterName(pool) == key.Name {
				owners = append(owners, pool)
			}
		}
	}
	return c.judgeUpgrades(ctx, c.live, owners, rows)
}

// failedTopologies has a row for each Cluster whose topology Cluster API cannot apply, unless rows have an error that says why.
// The condition's message is not quoted: a failed patch puts the values of variables there.
func (c *checker) failedTopologies(clusters []*unstructured.Unstructured, rows []*row) (failed []*row) {
	for _, cluster := range clusters {
		key, reconciled := graph.KeyOf(cluster), capi.Current(cluster, clusterv1.ClusterTopologyReconciledCondition)
		explainsIt := func(r *row) bool {
			return r.Namespace == key.Namespace && r.Cluster == key.Name &&
				slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Severity == finding.Error })
		}
		if reconciled == nil || reconciled.Reason != clusterv1.ClusterTopologyReconciledFailedReason ||
			c.ignores(cluster, rules.Rejected) || slices.ContainsFunc(rows, explainsIt) {
			continue
		}
		r := newRow(key, nil)
		r.add(errorAt(nil, "ReconcileFailed",
			"Cluster API cannot apply its topology. Its condition TopologyReconciled says why, in words that may hold secrets"))
		failed = append(failed, r)
	}
	return failed
}
