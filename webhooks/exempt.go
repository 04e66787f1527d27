package webhooks

import (
	"context"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// toJudge returns the request's object, or nil if it needs no probe. Cloned are
// the fields of its spec that end up in a clone.
func (g *guard) toJudge(ctx context.Context, r *request, a *answer, cloned ...string) (*unstructured.Unstructured, error) {
	// The topology controller would retry for ever. Flux applies nothing if one
	// dry run fails, which could block the very commit that repairs the cause.
	if r.manager == capi.TopologyManager || r.dryRun && slices.Contains(g.GitOpsManagers, r.manager) {
		return nil, nil
	}
	if r.update && !r.changes(cloned) {
		return nil, nil
	}
	object, err := r.decode(r.object)
	if err != nil || object.GetDeletionTimestamp() != nil {
		return nil, err
	}
	s, err := g.modeOf(ctx, g.Cache, object)
	if err != nil || s.mode == off {
		return nil, err
	}
	a.warnings = s.mistakes
	return object, nil
}

// changes compares the text of fields, which the API server always spells alike.
func (r *request) changes(fields []string) bool {
	return slices.ContainsFunc(fields, func(field string) bool {
		return gjson.GetBytes(r.oldSpec, field).Raw != gjson.GetBytes(r.spec, field).Raw
	})
}

// excuse says why a denial must not refuse the write of object, or returns "".
// It reads live: what excuses a write is often done a moment before it.
func (g *guard) excuse(ctx context.Context, r *request, object, owner *unstructured.Unstructured) (string, error) {
	if _, restored := object.GetLabels()["velero.io/restore-name"]; restored && !r.update {
		return "this is a restore", nil
	}
	if r.forcesUndo(object) {
		return "this undo is forced", nil
	}
	if capi.OwnerPaused(owner) || kinds.Path("spec.paused").In(owner.Object) == true {
		return capi.Title(owner) + " is paused", nil
	}
	s, err := g.modeOf(ctx, g.Live, object, owner)
	if err != nil {
		return "", err
	}
	if s.mode != enforce {
		return fmt.Sprintf("%s is %s on %s", modeKey, s.mode, s.source), nil
	}
	if owner.GetKind() == capi.Cluster.Kind {
		return "", nil
	}
	cluster, err := g.Live.ClusterOf(ctx, owner)
	if err != nil {
		return "", fmt.Errorf("reading the Cluster: %w", err)
	}
	if capi.ClusterPaused(cluster) {
		return "Cluster " + cluster.Name + " is paused", nil
	}
	return "", nil
}

// forcesUndo recognises "kubectl capiguard undo --force" by the cause that it
// sets. An annotation for the mode would stay, and soften later writes too.
func (r *request) forcesUndo(object *unstructured.Unstructured) bool {
	cause := object.GetAnnotations()[history.CauseAnnotation]
	return r.update && capi.IsForcedUndo(cause) && cause != gjson.GetBytes(r.oldObject, "metadata.annotations."+gjson.Escape(history.CauseAnnotation)).Str
}

// clusterOf asks the API server only for a Cluster that the cache lacks.
func (g *guard) clusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error) {
	cluster, err := g.Cache.ClusterOf(ctx, owner)
	if cluster == nil {
		cluster, err = g.Live.ClusterOf(ctx, owner)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the Cluster: %w", err)
	}
	return cluster, nil
}
