package rules

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/startup"
)

// WillNotStart is a setting that a program of the node refuses, at the version that the Machine will run.
const WillNotStart finding.Reason = "WillNotStart"

func init() { define(rule{reason: WillNotStart, find: willNotStart, blocks: true, refuses: true}) }

func willNotStart(ctx context.Context, s *subject) (findings []finding.Finding, errs error) {
	switch {
	case len(s.changed) > 0 && !s.after.Changes(s.key): // A change to a neighbour gives it no other settings.
		return nil, nil
	case graph.OwnerKind(s.object) != nil:
		return s.startupOf(ctx, s.object)
	case !isKubeadmConfig(s.key) || graph.ValueAt[any](s.object, specOf(s.object).Child(startup.WorkerSettings)) == nil:
		return nil, nil
	}
	owners, errs := graph.OwnersOf(ctx, s.after, s.key, graph.WorkerKinds())
	for _, owner := range owners {
		cluster, _ := graph.ClusterOf(ctx, s.after, owner)
		if !s.after.Changes(graph.KeyOf(owner)) && !s.isLeaving(owner, cluster) && !silences(owner, cluster, WillNotStart) {
			found, err := s.startupOf(ctx, owner)
			findings, errs = append(findings, found...), errors.Join(errs, err)
		}
	}
	return findings, errs
}

// startupOf judges the nodes of an owner as they are after the change.
func (r *review) startupOf(ctx context.Context, owner *unstructured.Unstructured) ([]finding.Finding, error) {
	key, kind := graph.KeyOf(owner), graph.OwnerKind(owner)
	config := graph.ReferenceAt(owner, kind.BootstrapRef).Target
	stored, err := r.before.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	isUnchanged := stored != nil && !r.after.Changes(config) &&
		!slices.ContainsFunc([]kinds.Path{kind.KubernetesVersion, kind.BootstrapRef, kind.InlineBootstrap}, func(path kinds.Path) bool {
			return !reflect.DeepEqual(graph.ValueAt[any](stored, path), graph.ValueAt[any](owner, path))
		})
	if isUnchanged && r.isWrite {
		return nil, nil
	}
	nodes, err := nodesOf(ctx, r.after, owner)
	if err != nil {
		return nil, err
	}
	nodes.ClusterIsUp = graph.ValueAt[bool](stored, "status.initialization.controlPlaneInitialized")
	return nodes.Findings(r.isWrite, func() (before Nodes) {
		if stored != nil && graph.OwnerKind(stored) != nil && (r.after.Changes(key) || r.after.Changes(config)) {
			before, _ = nodesOf(ctx, r.before, stored) // In doubt, the fault is new.
			before.ClusterIsUp = nodes.ClusterIsUp
		}
		return before
	})
}
