package plan

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/report"
)

// Rolling is an object whose change replaces Machines.
type Rolling struct {
	report.Pool
	// Before is nil for a new pool, and so is After if that is a topology's MachinePool.
	Before, After *unstructured.Unstructured
}

func (r Rolling) isControlPlane() bool {
	return r.After != nil && graph.IsControlPlane(graph.KeyOf(r.After).GroupKind)
}

func (r Rolling) upgrades() bool {
	if r.Before == nil {
		return false
	}
	kind := graph.OwnerKind(r.After)
	return kind != nil && capi.StringAt(r.Before, kind.KubernetesVersion) != capi.StringAt(r.After, kind.KubernetesVersion)
}

// waitsForControlPlane reports whether the topology controller or a MachineSet's preflight checks hold new
// Machines back during the control plane's upgrade.
func (r Rolling) waitsForControlPlane() bool {
	if r.After == nil {
		return true
	}
	kind, skipped := capi.KindOf(r.After), r.After.GetAnnotations()[clusterv1.MachineSetSkipPreflightChecksAnnotation]
	return kind != nil && kind.Cloner.UsesMachineSets() && !strings.Contains(skipped, string(clusterv1.MachineSetPreflightCheckAll)) &&
		!strings.Contains(skipped, string(clusterv1.MachineSetPreflightCheckControlPlaneIsStable))
}

// Steps orders the rollouts of one Cluster, which may be nil. Those of one step run at the same time.
//
// Only an upgrade has an order: the control plane goes first, and a topology then takes its pools a few at a time.
func Steps(cluster *clusterv1.Cluster, rolling []Rolling) (steps [][]report.Pool) {
	var listed []string
	atOnce := 1
	if cluster != nil {
		for _, pool := range cluster.Spec.Topology.Workers.MachineDeployments {
			listed = append(listed, pool.Name)
		}
		asked, _ := strconv.Atoi(cluster.Annotations[clusterv1.ClusterTopologyUpgradeConcurrencyAnnotation]) // Its webhook has judged it.
		atOnce = max(asked, 1)
	}
	rank := func(r Rolling) int {
		if r.isControlPlane() {
			return -2
		} else if r.After == nil {
			return -1
		}
		return slices.Index(listed, r.After.GetLabels()[clusterv1.ClusterTopologyMachineDeploymentNameLabel])
	}
	rolling = slices.SortedFunc(slices.Values(rolling), func(a, b Rolling) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Name, b.Name)) })
	isUpgrade := slices.ContainsFunc(rolling, func(r Rolling) bool { return r.isControlPlane() && r.upgrades() })

	var first, afterControlPlane, inTurn []report.Pool
	for _, r := range rolling {
		switch {
		case rank(r) >= 0 && r.upgrades():
			inTurn = append(inTurn, r.Pool)
		case isUpgrade && r.waitsForControlPlane():
			afterControlPlane = append(afterControlPlane, r.Pool)
		default:
			first = append(first, r.Pool)
		}
	}
	steps = slices.AppendSeq([][]report.Pool{first, afterControlPlane}, slices.Chunk(inTurn, atOnce))
	return slices.DeleteFunc(steps, func(step []report.Pool) bool { return step == nil })
}

// rangeOf is how few Machines may be working, and how many may exist, while an owner that has some replaces those that are out of date.
// It is nil if its strategy does not say.
func rangeOf(after *unstructured.Unstructured, have, outOfDate int) *report.Range {
	limits, ok := LimitsOf(after)
	if !ok {
		return nil
	}
	replicas := int(Replicas(after))
	kept := min(have-outOfDate, replicas)
	return &report.Range{
		Lowest:  min(have, max(replicas-limits.Unavailable, kept)),
		Highest: max(have, min(replicas+limits.Surge, have+replicas-kept)),
	}
}
