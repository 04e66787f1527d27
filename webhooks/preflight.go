package webhooks

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// write is a request that is judged.
type write struct {
	policy.Write
	user   string
	dryRun bool
	// bootstrap is what a probe has found of the owner's bootstrap template, if one has. The rules need not read it again.
	bootstrap *atomic.Pointer[readTemplate]
}

// readTemplate has a template that was read, or the key of one that is missing.
type readTemplate struct {
	found   []*unstructured.Unstructured
	missing []graph.Key
}

// judge probes the clones that a write bears on.
type judge func(context.Context, write) (answer, error)

// judgeOf returns the judge of a kind, and its fields that end up in a clone. A kind that only the rules judge has neither.
func (g *guard) judgeOf(kind schema.GroupVersionKind) (judge, []kinds.Path, error) {
	switch owner := kinds.Of(kind); {
	case owner != nil:
		return g.judgeOwner, owner.With(kinds.Cloned), nil
	case kinds.IsMachineTemplate(kind.Kind):
		return g.judgeTemplate, []kinds.Path{"spec.template"}, nil
	case kind == capi.Cluster:
		return g.judgeCluster, []kinds.Path{"spec.topology"}, nil
	case kind == capi.ClusterClass:
		return g.judgeClass, []kinds.Path{"spec"}, nil
	case kind == capi.HealthCheck, kind == capi.MachinePool:
		return nil, nil, nil
	default:
		return nil, nil, fmt.Errorf("the kind %q makes no Machines", kind.Kind)
	}
}

// validate answers a creation or an update. Unless it is exempt, the consistency rules judge it, and so
// does its kind's judge, unless it is an update that changes none of the fields that end up in a clone.
func (g *guard) validate(ctx context.Context, r admission.Request) (admission.Response, error) {
	allowed := answer{}.response(r)
	probe, cloned, err := g.judgeOf(schema.GroupVersionKind(r.Kind))
	if err != nil || policy.Exempt(namedManager(r), isDryRun(r), g.GitOpsManagers) {
		return allowed, err
	}
	object, errObject := decode(r.Object, r.Namespace)
	old, errOld := decode(r.OldObject, r.Namespace)
	if err := cmp.Or(errObject, errOld); err != nil || object.GetDeletionTimestamp() != nil {
		return allowed, err
	}
	if isDryRun(r) && object.GetAnnotations()[preflight.DryRunAnnotation] != "" {
		return allowed, nil
	}
	w := write{Write: policy.Write{Object: object, Old: old, ServerMode: g.Mode}, user: r.UserInfo.Username, dryRun: isDryRun(r)}
	w.bootstrap = &atomic.Pointer[readTemplate]{}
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

// readExcuses reads a write's namespace live, and its Cluster unless it is one: what excuses a write is often done a moment before it.
func (g *guard) readExcuses(ctx context.Context, w *policy.Write) (err error) {
	if w.Cluster == nil {
		if w.Cluster, err = g.Live.ClusterOf(ctx, cmp.Or(w.Owner, w.Object)); err != nil {
			return fmt.Errorf("reading the Cluster: %w", err)
		}
	}
	w.NamespaceLabels, err = namespaceLabels(ctx, g.Live, w.Object.GetNamespace())
	return err
}

// decide is [policy.Write.Decide], with the excuses as they are now.
func (g *guard) decide(ctx context.Context, w policy.Write, before *preflight.Subject, after preflight.Result) (policy.Decision, error) {
	if after.Verdict() != preflight.Denied {
		return policy.Decision{}, nil
	}
	if err := g.readExcuses(ctx, &w); err != nil {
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

func (g *guard) judgeOwner(ctx context.Context, w write) (a answer, _ error) {
	if capi.KindOf(w.Object) == nil {
		return a, nil
	}
	cluster, err := g.clusterOf(ctx, w.Object)
	if err != nil {
		return a, err
	}
	var before *preflight.Subject
	if w.Old != nil {
		before = &preflight.Subject{Owner: w.Old, Cluster: cluster}
	}
	bootstrap := capi.BootstrapRef(w.Object)
	after := g.Checker.Check(ctx, preflight.Subject{Owner: w.Object, Cluster: cluster, OnTemplate: func(template *unstructured.Unstructured) {
		if capi.RefTo(template) == bootstrap {
			w.bootstrap.Store(&readTemplate{found: []*unstructured.Unstructured{template}})
		}
	}})
	decision, err := g.decide(ctx, w.Write, before, after)
	a.report(capi.Title(w.Object), decision, after)
	// On creation the template may be next in the file, and a dry run never sees it.
	for _, f := range after {
		if f.Cause == preflight.TemplateNotFound && f.Template == bootstrap {
			w.bootstrap.Store(&readTemplate{missing: []graph.Key{graph.KeyAt(w.Object.GetNamespace(), bootstrap)}})
		}
		if f.Cause == preflight.TemplateNotFound && w.Old != nil && !w.dryRun {
			a.warn(capi.Title(w.Object) + cannotCreate + f.String())
		}
	}
	return a, err
}
