package rules

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
)

// Downgrade is a control plane, or a topology, that asks for an older minor version than one of its Machines runs.
//
// Only the change that asks for it is an error. Cluster API carries a stored downgrade out, so the Cluster is not blocked by it.
const Downgrade finding.Reason = "Downgrade"

func init() { define(rule{reason: Downgrade, find: downgrade, destroys: true}) }

func downgrade(ctx context.Context, s *subject) ([]finding.Finding, error) {
	field := graph.VersionField(s.key.GroupKind)
	if s.key.GroupKind == graph.ClusterKind {
		field = graph.TopologyVersion
	} else if !graph.IsControlPlane(s.key.GroupKind) {
		return nil, nil
	}
	asked := graph.ValueAt[string](s.object, field)
	askedMinor, ok := minor(asked)
	if !ok {
		return nil, nil
	}
	stored, err := s.stored(ctx)
	if stored == nil {
		return nil, err
	}
	// Machines are many, so they are read only when the version is being lowered, or has not reached them all.
	var machinesOf graph.Key
	storedMinor, _ := minor(graph.ValueAt[string](stored, field))
	switch {
	case storedMinor > askedMinor && !capi.TopologyOwned(s.object):
		cluster, err := s.cluster(ctx)
		if cluster == nil {
			return nil, err
		}
		machinesOf = graph.KeyOf(cluster)
	case storedMinor == askedMinor && isRolling(stored):
		machinesOf = s.key
	default:
		return nil, nil
	}
	machines, err := s.before.Referrers(ctx, graph.MachineKind, machinesOf)
	newest, newestMinor := newestRunning(machines)
	if err != nil || newestMinor <= askedMinor {
		return nil, err
	}
	found := finding.Finding{Severity: finding.Warning, Field: field}
	cure := "Go on only to leave an upgrade that failed"
	if controlPlaneIsPast(machines, askedMinor) {
		cure = "Keep it at " + newest
		if storedMinor > askedMinor {
			found.Severity = finding.Error
		}
	}
	found.Message = fmt.Sprintf("%s asks for %s, but Machines already run %s, and Kubernetes supports no downgrade of a minor version. %s",
		s.key, asked, newest, cure)
	return []finding.Finding{found}, nil
}

// controlPlaneIsPast reports whether all of a control plane's Machines that have a Node run a newer minor version, and one has.
func controlPlaneIsPast(machines []*unstructured.Unstructured, askedMinor int) (isPast bool) {
	for _, machine := range machines {
		_, labelled := machine.GetLabels()[clusterv1.MachineControlPlaneLabel]
		inControlPlane := labelled || slices.ContainsFunc(graph.Targets(machine), func(key graph.Key) bool {
			return graph.IsControlPlane(key.GroupKind)
		})
		running, known := minor(graph.ValueAt[string](machine, "spec.version"))
		if !inControlPlane || !known || graph.ValueAt[string](machine, "status.nodeRef.name") == "" {
			continue
		}
		if running <= askedMinor {
			return false
		}
		isPast = true
	}
	return isPast
}

// newestRunning is the highest version among the Machines that have a Node.
func newestRunning(machines []*unstructured.Unstructured) (newest string, newestMinor int) {
	for _, machine := range machines {
		version := graph.ValueAt[string](machine, "spec.version")
		if m, _ := minor(version); m > newestMinor && graph.ValueAt[string](machine, "status.nodeRef.name") != "" {
			newest, newestMinor = version, m
		}
	}
	return newest, newestMinor
}
