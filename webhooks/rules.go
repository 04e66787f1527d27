package webhooks

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/consistency"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/text"
)

const (
	// rulesTime is what the consistency rules may add to a write. The condition tells of what they miss.
	rulesTime = 700 * time.Millisecond
	// maxFreshReads confirm a finding. A template can have a thousand owners, of which the cache then speaks for the rest.
	maxFreshReads = 20
	// maxRuleWarnings leave the other warnings their room.
	maxRuleWarnings = 5
	// deleteForMove is the annotation with which clusterctl move removes what it has copied.
	deleteForMove = "clusterctl.cluster.x-k8s.io/delete-for-move"
)

// consistency is the handler for the kinds that only the rules judge.
func (g *guard) consistency(ctx context.Context, r admission.Request) (admission.Response, error) {
	if !slices.Contains([]schema.GroupVersionKind{capi.HealthCheck, capi.MachinePool}, schema.GroupVersionKind(r.Kind)) {
		return admission.Response{}, fmt.Errorf("no rule is about the kind %q alone", r.Kind.Kind)
	}
	return g.preflight(ctx, r, nil)
}

// applyRules tells of what a write brings in. It only warns, since the other half of a change may be
// next in the file. But no later write stops a runaway before it has made Machines, so that is refused.
func (g *guard) applyRules(ctx context.Context, w write) (a answer) {
	if w.Restores() {
		return a
	}
	ctx, cancel := context.WithTimeout(ctx, rulesTime)
	defer cancel()
	findings := g.confirmedFindings(ctx, w.Old, w.Object)
	for i, f := range findings {
		switch {
		case f.Reason == consistency.SelectorRunaway:
			a.deny(f.String(), g.excuseForRunaway(ctx, w))
		// A dry run never sees the other objects of its file.
		case f.Reason == consistency.ReferenceNotFound && w.dryRun:
		case i < maxRuleWarnings:
			a.warn(f.String())
		case i == maxRuleWarnings:
			a.warn("the rules have " + text.Count(len(findings)-i, "more finding") + ", which kubectl capiguard check shows")
		}
	}
	return a
}

func (g *guard) excuseForRunaway(ctx context.Context, w write) string {
	cluster, errCluster := g.Live.ClusterOf(ctx, w.Object)
	w.Cluster = cluster
	excuse, err := g.excuse(ctx, w.Write)
	if err = cmp.Or(errCluster, err); err != nil {
		return "its mode could not be read: " + err.Error()
	}
	return excuse
}

// confirmedFindings asks the cache, and reads from the API server only if that finds something. Written is nil for a deletion.
func (g *guard) confirmedFindings(ctx context.Context, stored, written *unstructured.Unstructured) []consistency.Finding {
	if len(consistency.Write(ctx, g.Cache.Objects(g.Live), stored, written).Findings) == 0 {
		return nil
	}
	return consistency.Write(ctx, g.Cache.FreshObjects(g.Live, maxFreshReads), stored, written).Findings
}

// deletion warns of a template that is in use. It has no way to refuse.
func (g *guard) deletion(ctx context.Context, r admission.Request) (admission.Response, error) {
	var a answer
	template, err := decode(r.OldObject, r.Namespace)
	if err != nil {
		return a.response(r), err
	}
	if _, moved := template.GetAnnotations()[deleteForMove]; moved {
		return a.response(r), nil
	}
	ctx, cancel := context.WithTimeout(ctx, rulesTime)
	defer cancel()
	labels, err := namespaceLabels(ctx, g.Cache, r.Namespace)
	if w := (policy.Write{Object: template, NamespaceLabels: labels, ServerMode: policy.Mode(g.Mode)}); err == nil && w.Setting().Mode != policy.Off {
		for _, f := range g.confirmedFindings(ctx, template, nil) {
			a.warn(f.String())
		}
	}
	return a.response(r), err
}
