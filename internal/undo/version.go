package undo

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/preflight"
)

const noTopologyDowngrade = "Cluster API refuses to lower a topology's version, and its controller never lowers the control plane's. " +
	"Mend the upgrade and go forward"

// versionChange is the change of a Kubernetes version that an undo would make, with all that decides whether it may.
type versionChange struct {
	kind          *kinds.Kind
	present, then string
	// allowed is --allow-downgrade.
	allowed bool
	// refusal is what the API server answered to a dry run of the change, or "" if it admitted it.
	refusal string

	// controlPlane is the version that a topology's control plane asks for, or "" if that is not known.
	controlPlane string
	// skipsVersionCheck says that a Cluster has the annotation that turns off Cluster API's check of its version.
	skipsVersionCheck bool
}

// obstacle says why the version has to stay, or returns "". It offers --allow-downgrade only where Cluster API would go along.
func (v versionChange) obstacle() string {
	lowersTopology := v.kind.GroupVersionKind == capi.Cluster && isOlder(v.then, v.present)
	const offer = " (--allow-downgrade restores it anyway)"
	switch {
	// Even if the webhook is told to admit it, the topology controller fails on a version below the control plane's.
	case lowersTopology && (v.controlPlane == "" || isOlder(v.then, v.controlPlane)):
		return noTopologyDowngrade
	case lowersTopology && !v.skipsVersionCheck:
		return fmt.Sprintf("Cluster API refuses to lower a topology's version, unless the Cluster has the annotation %s. "+
			"The control plane is still at %s, so with that annotation the version can go back",
			clusterv1.ClusterTopologyUnsafeUpdateVersionAnnotation, v.controlPlane)
	case v.refusal != "":
		return "the API server refuses that: " + v.refusal
	case v.allowed:
		return ""
	case lowersTopology:
		return "a topology's version goes down only on request" + offer
	case isOlder(v.present, v.then):
		return "an undo does not upgrade a control plane" + offer
	case v.kind.Cloner == kinds.ByKubeadm:
		return "kubeadm does not support a downgrade" + offer
	default:
		return "Kubernetes does not support a downgrade of a control plane" + offer
	}
}

// isOlder compares as Cluster API's webhook does, without pre-releases. It is false for what is no version.
func isOlder(a, b string) bool {
	first, errFirst := version.ParseGeneric(a)
	second, errSecond := version.ParseGeneric(b)
	return errFirst == nil && errSecond == nil && first.LessThan(second)
}

// keepVersion reports whether the version at path has to stay, and if so notes why.
func (p *planner) keepVersion(ctx context.Context, path kinds.Path, then string) bool {
	v := versionChange{kind: p.kind, present: capi.StringAt(p.Object, path), then: then, allowed: p.options.AllowDowngrade}
	why := ""
	switch {
	case v.present == then:
	case p.kind.GroupVersionKind == capi.Cluster:
		_, v.skipsVersionCheck = p.Object.GetAnnotations()[clusterv1.ClusterTopologyUnsafeUpdateVersionAnnotation]
		if controlPlane, err := timeline.Get(ctx, p.client, p.Object.GetNamespace(), capi.RefAt(p.Object, graph.ControlPlaneRef)); err == nil {
			v.controlPlane = capi.StringAt(controlPlane, "spec.version")
		}
		fallthrough
	case p.kind.Role == kinds.ControlPlane && !capi.TopologyOwned(p.Object):
		v.refusal = p.refusalOf(ctx, history.Change{Path: path.Names(), To: encode(then)})
		why = v.obstacle()
	case p.keepsVersion:
		why = "the control plane's version stays too"
	}
	p.keepsVersion = why != ""
	if p.keepsVersion {
		p.lose("the version stays at %s and does not go back to %s: %s", v.present, then, why)
	}
	return p.keepsVersion
}

// refusalOf dry-runs one change alone, and returns the API server's refusal or "".
func (p *planner) refusalOf(ctx context.Context, change history.Change) string {
	changed := with(p.Object, change)
	err := p.client.Patch(ctx, changed, client.MergeFrom(p.Object), client.DryRunAll, client.FieldOwner(FieldManager))
	if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) {
		return ""
	}
	// Our own webhook sees this one field without the rest of the undo, and a missing right says nothing of the change.
	if cause, _ := preflight.Explain(err); cause == preflight.NoRights || strings.Contains(err.Error(), deniedByUs) {
		return ""
	}
	return err.Error()
}
