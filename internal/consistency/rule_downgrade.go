package consistency

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
)

// downgrade finds a control plane, or a topology, that asks for an older minor version than one of its Machines runs.
func downgrade(ctx context.Context, s *subject) ([]Finding, error) {
	field := versionField(s.key.GroupKind)
	if s.key.GroupKind == clusterKind {
		field = topologyVersion
	} else if !isControlPlane(s.key.GroupKind) {
		return nil, nil
	}
	asked := valueAt[string](s.object, field)
	askedMinor, ok := minor(asked)
	if !ok {
		return nil, nil
	}
	stored, err := s.stored(ctx)
	if stored == nil {
		return nil, err
	}
	// Machines are many, so they are read only when the version is being lowered, or has not reached them all.
	var machinesOf Key
	switch storedMinor, _ := minor(valueAt[string](stored, field)); {
	case storedMinor > askedMinor && !capi.TopologyOwned(s.object):
		cluster, err := s.cluster(ctx)
		if cluster == nil {
			return nil, err
		}
		machinesOf = KeyOf(cluster)
	case storedMinor == askedMinor && valueAt[int64](stored, "status.upToDateReplicas") < valueAt[int64](stored, "status.replicas"):
		machinesOf = s.key
	default:
		return nil, nil
	}
	machines, err := s.before.Referrers(ctx, machineKind, machinesOf)
	newest, newestMinor := newestRunning(machines)
	if err != nil || newestMinor <= askedMinor {
		return nil, err
	}
	return []Finding{{
		Severity: Warning, Field: field,
		Message: fmt.Sprintf("%s asks for %s, but Machines already run %s, and Kubernetes supports no downgrade of a minor version. Stay at %s, and mend the upgrade", s.key, asked, newest, newest),
	}}, nil
}

// newestRunning is the highest version among the Machines that have a Node.
func newestRunning(machines []*unstructured.Unstructured) (newest string, newestMinor int) {
	for _, machine := range machines {
		version := valueAt[string](machine, "spec.version")
		if m, _ := minor(version); m > newestMinor && valueAt[string](machine, "status.nodeRef.name") != "" {
			newest, newestMinor = version, m
		}
	}
	return newest, newestMinor
}
