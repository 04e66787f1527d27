package check

import (
	"context"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// LiveIn checks all that is stored in a namespace, or in all of them if that is "".
func (r *Run) LiveIn(ctx context.Context, namespace string) (*report.Report, error) {
	w, clusters := newWorld(r), capi.NewList(capi.Cluster)
	objects, err := w.fleet().Owners(ctx, client.InNamespace(namespace))
	if err != nil {
		return nil, err
	}
	if err := r.Client.List(ctx, clusters, client.InNamespace(namespace)); apierrors.IsForbidden(err) {
		w.skip(report.SkippedRight, uncheckedBy(err, "the Clusters themselves").Message)
	} else if err != nil {
		return nil, err
	}
	for i := range clusters.Items {
		objects = append(objects, &clusters.Items[i])
	}
	return w.checkLive(ctx, objects), nil
}

// Live checks owners and Clusters as they are stored. With a Cluster, give its members too.
func (r *Run) Live(ctx context.Context, objects []*unstructured.Unstructured) *report.Report {
	return newWorld(r).checkLive(ctx, objects)
}

func (w *world) checkLive(ctx context.Context, objects []*unstructured.Unstructured) *report.Report {
	for _, object := range objects {
		if object.GetDeletionTimestamp() == nil {
			n := w.namespace(object.GetNamespace())
			n.requested = append(n.requested, object)
		}
	}
	w.load(ctx)
	rows := w.reviewLive(ctx, w.check(ctx, (*namespace).liveJobs))
	rows = append(rows, w.failedTopologies(objects, rows)...)
	out := w.report(rows)
	if !slices.ContainsFunc(rows, func(r *row) bool { return r.key.GroupKind != capi.Cluster.GroupKind() }) && out.Count(finding.Error)+out.Count(finding.Unchecked) == 0 {
		out.Findings = append(out.Findings, nothingToCheck(noOwnerKind()+" was found"))
	}
	return out
}

const reasonReconcileFailed = "ReconcileFailed"

// failedTopologies has a row for each Cluster whose topology Cluster API cannot apply, unless rows have an error that says why.
// The condition's message is not quoted: a failed patch puts the values of variables there.
func (w *world) failedTopologies(objects []*unstructured.Unstructured, rows []*row) (failed []*row) {
	for _, cluster := range objects {
		reconciled := capi.Current(cluster, clusterv1.ClusterTopologyReconciledCondition)
		if reconciled == nil || reconciled.Reason != clusterv1.ClusterTopologyReconciledFailedReason ||
			cluster.GetDeletionTimestamp() != nil || w.ignores(cluster, rules.Rejected) {
			continue
		}
		isExplained := slices.ContainsFunc(rows, func(r *row) bool {
			return r.Namespace == cluster.GetNamespace() && r.Cluster == cluster.GetName() &&
				slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Severity == finding.Error })
		})
		if !isExplained {
			r := newRow(cluster, nil)
			r.Cluster = cluster.GetName()
			r.add(finding.Finding{
				Severity: finding.Error, Reason: reasonReconcileFailed,
				Message: "Cluster API cannot apply its topology. Its condition TopologyReconciled says why, in words that may hold secrets",
			})
			failed = append(failed, r)
		}
	}
	return failed
}

func (n *namespace) liveJobs() (jobs []job) {
	for _, object := range n.requested {
		cluster := n.clusters[object.GetName()]
		switch {
		case isOwner(object):
			jobs = append(jobs, n.ownerJob(nil, object))
		case cluster == nil:
		case len(n.before.Members(cluster)) > 0:
			if ref := cluster.Spec.ControlPlaneRef; ref.IsDefined() && !kinds.IsBuiltin(ref.GroupKind()) && n.liveOwners[ref] == nil {
				n.skip(report.SkippedClones, ref.Kind+" "+ref.Name)
			}
		case cluster.Spec.Topology.IsDefined():
			// What its controller has not made yet, or cannot make, is rendered.
			jobs = append(jobs, n.topologyJob(cluster, nil))
		default:
			r := newRow(object, nil)
			r.Cluster = cluster.Name
			r.Verdict = string(preflight.Unchecked)
			r.add(finding.Finding{Severity: finding.Warning, Reason: reasonNoOwners, Message: "it has " + noOwnerKind() + ", so no Machine was tried"})
			jobs = append(jobs, func(context.Context) []*row { return []*row{r} })
		}
	}
	return jobs
}

// reviewLive runs the consistency rules on the requested objects. An owner is judged with the rest of its Cluster.
func (w *world) reviewLive(ctx context.Context, rows []*row) []*row {
	requested, clusters := sets.New[graph.Key](), map[client.ObjectKey]bool{}
	var alone []*unstructured.Unstructured
	for _, n := range w.sorted() {
		for _, object := range n.requested {
			requested.Insert(graph.KeyOf(object))
			if !isOwner(object) {
				clusters[client.ObjectKeyFromObject(object)] = true
			} else if cluster := n.before.ClusterOf(object); cluster == nil {
				alone = append(alone, object)
			} else if key := client.ObjectKeyFromObject(cluster); !clusters[key] {
				clusters[key] = false
			}
		}
	}
	keys := slices.SortedFunc(maps.Keys(clusters), func(a, b client.ObjectKey) int { return strings.Compare(a.String(), b.String()) })
	reports := make([]rules.Report, len(keys))
	w.each("applying rules", len(keys), func(i int) {
		reports[i] = rules.Cluster(ctx, w.live, keys[i].Namespace, keys[i].Name)
		if isRequested := clusters[keys[i]]; !isRequested {
			reports[i].Findings = slices.DeleteFunc(reports[i].Findings, func(f finding.Finding) bool { return !requested.Has(f.Object) })
		}
	})
	return w.addFindings(rows, append(reports, rules.Review(ctx, rules.Change{Live: w.live, Applied: alone}))...)
}
