package webhooks

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// write is a request that is judged.
type write struct {
	policy.Write
	user   string
	dryRun bool
}

// judge probes the clones that a write bears on.
type judge func(context.Context, write) (answer, error)

// preflight answers a request that is not exempt. The consistency rules judge it, and so
// does probe, unless it is an update that changes none of the fields that end up in a clone.
func (g *guard) preflight(ctx context.Context, r admission.Request, probe judge, cloned ...kinds.Path) (admission.Response, error) {
	allowed := answer{}.response(r)
	if policy.Exempt(namedManager(r), isDryRun(r), g.GitOpsManagers) {
		return allowed, nil
	}
	object, errObject := decode(r.Object, r.Namespace)
	old, errOld := decode(r.OldObject, r.Namespace)
	if err := cmp.Or(errObject, errOld); err != nil || object.GetDeletionTimestamp() != nil {
		return allowed, err
	}
	if isDryRun(r) && object.GetAnnotations()[preflight.DryRunAnnotation] != "" {
		return allowed, nil
	}
	w := write{policy.Write{Object: object, Old: old, ServerMode: g.Mode}, r.UserInfo.Username, isDryRun(r)}
	var err error
	if w.NamespaceLabels, err = namespaceLabels(ctx, g.Cache, r.Namespace); err != nil {
		return allowed, err
	}
	setting := w.Setting()
	if setting.Mode == policy.Off {
		return allowed, nil
	}
	a := answer{warnings: setting.Mistakes}
	if probe != nil && changesAny(w, cloned) {
		probed, err := g.updates.judge(ctx, w, probe)
		if a.add(probed); err != nil {
			return allowed, err
		}
	}
	// A write that is refused brings nothing in.
	if a.refusals == nil {
		a.add(g.applyRules(ctx, w))
	}
	return a.response(r), nil
}

// changesAny holds for every creation.
func changesAny(w write, fields []kinds.Path) bool {
	return w.Old == nil || slices.ContainsFunc(fields, func(field kinds.Path) bool {
		return !reflect.DeepEqual(field.In(w.Old.Object), field.In(w.Object.Object))
	})
}

func namespaceLabels(ctx context.Context, reader client.Reader, name string) (map[string]string, error) {
	namespace := capi.Metadata(capi.Namespace)
	if err := reader.Get(ctx, client.ObjectKey{Name: name}, namespace); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading the namespace: %w", err)
	}
	return namespace.Labels, nil
}

// excuse reads the namespace live: what excuses a write is often done a moment before it.
func (g *guard) excuse(ctx context.Context, w policy.Write) (_ string, err error) {
	if w.NamespaceLabels, err = namespaceLabels(ctx, g.Live, w.Object.GetNamespace()); err != nil {
		return "", err
	}
	return w.Excuse(), nil
}

// decide is [policy.Write.Decide], with the Cluster and the namespace read live.
func (g *guard) decide(ctx context.Context, w policy.Write, before *preflight.Subject, after preflight.Result) (_ policy.Decision, err error) {
	if after.Verdict() != preflight.Denied {
		return policy.Decision{}, nil
	}
	if w.Cluster, err = g.Live.ClusterOf(ctx, cmp.Or(w.Owner, w.Object)); err != nil {
		return policy.Decision{}, fmt.Errorf("reading the Cluster: %w", err)
	}
	if w.NamespaceLabels, err = namespaceLabels(ctx, g.Live, w.Object.GetNamespace()); err != nil {
		return policy.Decision{}, err
	}
	return w.Decide(after, before, g.check(ctx)), nil
}

func (g *guard) check(ctx context.Context) policy.Check {
	return func(subject preflight.Subject) preflight.Result { return g.Checker.Check(ctx, subject) }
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
