package status

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Versions are those of Kubernetes.
type Versions struct {
	// Version is the one that is asked for.
	Version string `json:"version,omitempty"`
	// OldVersions are still running, and are to be replaced by Version.
	OldVersions []string `json:"oldVersions,omitempty"`
	// OtherVersions are those of a cluster's pools that do not follow Version.
	OtherVersions []string `json:"otherVersions,omitempty"`
}

// VersionSummary has no space, so that it is one column to a script.
func (v Versions) VersionSummary() string {
	asked := strings.Trim(v.Version+","+strings.Join(v.OtherVersions, ","), ",")
	if len(v.OldVersions) == 0 {
		return asked
	}
	return strings.Join(v.OldVersions, ",") + "->" + asked
}

// ownerVersions takes the version that an owner asks for, and its outdated Machines.
func ownerVersions(version string, old convergence.Group) Versions {
	return Versions{Version: version, OldVersions: versionsBut(version, strings.Split(old.Versions, ", "))}
}

// clusterVersions sets a cluster's owners against its version. A topology gives that to all of them in the end.
func clusterVersions(version string, hasTopology bool, owners []Owner) Versions {
	var old, other []string
	for _, owner := range owners {
		if all := append([]string{owner.Version}, owner.OldVersions...); hasTopology || capi.SameVersion(owner.Version, version) {
			old = append(old, all...)
		} else {
			other = append(other, all...)
		}
	}
	return Versions{Version: version, OldVersions: versionsBut(version, old), OtherVersions: versionsBut(version, other)}
}

// versionsBut sorts versions, and leaves out one.
func versionsBut(one string, versions []string) []string {
	versions = slices.DeleteFunc(versions, func(version string) bool { return version == "" || capi.SameVersion(version, one) })
	return slices.Compact(slices.Sorted(slices.Values(versions)))
}

// version is that of the Cluster's topology, or else that of its control plane. It is "" if neither is known.
func (j *clusterJudge) version(ctx context.Context, owners []Owner) string {
	version := graph.ValueAt[string](j.object, graph.TopologyVersion)
	if len(owners) > 0 && owners[0].Role == kinds.ControlPlane {
		return cmp.Or(version, owners[0].Version)
	}
	// A control plane with no machines, such as EKS's, has no row.
	if ref := capi.RefAt(j.object, graph.ControlPlaneRef); version == "" && ref.IsDefined() && !kinds.IsBuiltin(ref.GroupKind()) {
		controlPlane, _ := j.graph.Get(ctx, graph.KeyAt(j.Namespace, ref)) // The state does not rest on it.
		return graph.ValueAt[string](controlPlane, "spec.version")
	}
	return version
}
