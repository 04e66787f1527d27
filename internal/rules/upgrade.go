package rules

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/startup"
)

// DeprecatedSetting is a flag or a gate that still works, and that a later version may drop. Only [Upgrade] reports it.
const DeprecatedSetting finding.Reason = "DeprecatedSetting"

// Render gives the nodes of an owner as its Cluster's topology would make them at a version. A class's patches may depend on that.
type Render func(cluster, owner *unstructured.Unstructured, version string) (Nodes, error)

// Upgrade says what stands between an owner and a minor version: each setting at the first minor version that refuses it, and the skew.
// What is wrong at its present version is left to the rules.
func Upgrade(ctx context.Context, objects graph.Reader, owner *unstructured.Unstructured, target int, render Render) Report {
	r := newReview(objects, nil, nil)
	cluster, err := graph.ClusterOf(ctx, r.after, owner)
	if r.skip(WillNotStart, err); r.isLeaving(owner, cluster) {
		return r.report()
	}
	if !silences(owner, cluster, WillNotStart) {
		r.skip(WillNotStart, r.settingsOnTheWay(ctx, cluster, owner, target, render))
	}
	if cluster != nil && !silences(owner, cluster, VersionSkew) {
		r.skip(VersionSkew, r.skewOnTheWay(ctx, cluster, owner, target))
	}
	return r.report()
}

func (r *review) settingsOnTheWay(ctx context.Context, cluster, owner *unstructured.Unstructured, target int, render Render) error {
	nodes, err := nodesOf(ctx, r.after, owner)
	if err != nil {
		return err
	}
	present, err := version.ParseSemantic(nodes.version())
	if err != nil {
		return NotCovered{fmt.Errorf("%s, which has no version", nodes.Title)}
	}
	if int(present.Minor()) > target {
		return NotCovered{fmt.Errorf("%s, which is past v1.%d already", nodes.Title, target)}
	}
	var refused []startup.Problem
	for step := int(present.Minor()); step <= target; step++ {
		isPresent := step == int(present.Minor())
		// A vendor's build is followed by a vendor's build.
		at := present.WithMinor(uint(step)).WithPatch(0).WithPreRelease(present.PreRelease()).WithBuildMetadata(present.BuildMetadata())
		if isPresent {
			at = present
		} else if cluster != nil && capi.TopologyOwned(owner) {
			if nodes, err = render(cluster, owner, "v"+at.String()); err != nil {
				return err
			}
		}
		nodes.Title, nodes.ClusterIsUp = graph.KeyOf(owner).String(), true
		problems, err := nodes.problemsAt("v" + at.String())
		r.skip(WillNotStart, err)
		for _, p := range problems {
			f := nodes.finding(p, fmt.Sprintf("v1.%d", step))
			f.Object = graph.KeyOf(owner)
			switch {
			case p.Deprecated && step == target && !silences(owner, cluster, DeprecatedSetting):
				r.keep([]finding.Finding{f})
			case !p.Deprecated && !slices.ContainsFunc(refused, p.IsOfSameSetting):
				refused = append(refused, p)
				if !isPresent {
					r.keep([]finding.Finding{f})
				}
			}
		}
	}
	return nil
}

// skewOnTheWay finds workers that the control plane would leave too far behind. It is an error if they hold up its very next step.
func (r *review) skewOnTheWay(ctx context.Context, cluster, owner *unstructured.Unstructured, target int) error {
	kind := graph.OwnerKind(owner)
	at := graph.ValueAt[string](owner, kind.KubernetesVersion)
	workers, known := minor(at)
	if kind.Role != kinds.Workers || !known || target-workers <= maxSkew {
		return nil
	}
	controlPlane, err := graph.ControlPlaneOf(ctx, r.after, cluster)
	if controlPlane == nil {
		return err
	}
	leading, _ := minor(graph.ValueAt[string](controlPlane, graph.VersionField(graph.KeyOf(controlPlane).GroupKind)))
	if leading >= target || leading == workers && capi.TopologyOwned(owner) { // A topology takes its pools along.
		return nil
	}
	f := finding.Finding{
		Severity: finding.Warning, Reason: VersionSkew, Object: graph.KeyOf(owner), Field: kind.KubernetesVersion, Cluster: cluster.GetName(),
		Message: fmt.Sprintf("%s is at %s, and workers may be at most %d minor versions older than the control plane. "+
			"Upgrade them before that goes to v1.%d", graph.KeyOf(owner), at, maxSkew, workers+maxSkew+1),
	}
	if leading-workers >= maxSkew {
		f.Severity = finding.Error
	}
	r.keep([]finding.Finding{f})
	return nil
}
