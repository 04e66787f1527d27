package policy

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// NodesOf are the nodes of one part of a rendered topology.
func NodesOf(part preflight.Part) rules.Nodes {
	nodes := rules.Nodes{Title: "the " + part.String() + " of Cluster " + part.Cluster.Name, Owner: part.Owner}
	nodes.ClusterIsUp = graph.ValueAt[bool](part.Owner, "status.initialization.controlPlaneInitialized")
	isBootstrap := func(template *unstructured.Unstructured) bool {
		return capi.RefTo(template) == capi.BootstrapRef(part.Owner)
	}
	if i := slices.IndexFunc(part.Templates, isBootstrap); i >= 0 {
		nodes.Config = part.Templates[i]
	}
	return nodes
}

// WillNotStart has the settings that a write brings into the parts that a topology renders, and with which their nodes will not start.
// Next is the Cluster after the write. Live gives its owners, and is called only if a pool's upgrade may be put off.
func (t StoredTopology) WillNotStart(
	next *clusterv1.Cluster, parts []preflight.Part, live func() []*unstructured.Unstructured,
) (findings []finding.Finding) {
	if rules.Ignores(next, rules.WillNotStart) {
		return nil
	}
	for _, part := range parts {
		old := t.Part(part.Pool)
		// A pool whose upgrade is put off stays as it is. It is judged by the write that lets it go.
		isDeferredIn := func(cluster *clusterv1.Cluster) bool {
			return plan.HoldsUpgradeOf(cluster, part.Owner) && slices.ContainsFunc(live(), func(owner *unstructured.Unstructured) bool {
				return part.StandsFor(owner) && plan.IsDeferred(cluster, owner)
			})
		}
		wasHeld := old != nil && isDeferredIn(old.Cluster)
		if old != nil && (isDeferredIn(next) || !wasHeld && old.Shape() == part.Shape()) {
			continue
		}
		found, _ := NodesOf(part).Findings(true, func() (before rules.Nodes) { // Only check names what no table covers.
			if old != nil && !wasHeld {
				before = NodesOf(*old)
			}
			return before
		})
		for _, f := range found {
			if t.err != nil {
				f.Excuse = "this change may be a repair: the topology could not be rendered before it"
			}
			findings = append(findings, f)
		}
	}
	return findings
}
