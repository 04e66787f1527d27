package status

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// recentResult is a result with no bad news, and when and for which spec it was had.
type recentResult struct {
	preflight.Result
	generation int64
	at         time.Time
}

const resultLifetime = 3 * time.Second

// admissible probes as the caller. Where that gives no answer, it takes our
// server's, unless that is about an earlier spec or a template that has come since.
// It returns the owner that the condition is about, which may be a newer one.
func (j *clusterJudge) admissible(ctx context.Context, owner *unstructured.Unstructured, hasTemplates bool) (
	*unstructured.Unstructured, *metav1.Condition,
) {
	stored, _ := j.recent.Load(owner.GetUID())
	last, _ := stored.(recentResult)
	result := last.Result
	if !hasTemplates || last.generation != owner.GetGeneration() || time.Since(last.at) > resultLifetime {
		var newer *unstructured.Unstructured
		if newer, result = j.Prober.CheckStored(ctx, preflight.Subject{Owner: owner, Cluster: j.cluster}); newer == nil {
			owner = owner.DeepCopy()
			owner.SetDeletionTimestamp(new(metav1.Now()))
			return owner, nil
		}
		owner = newer
		if !slices.ContainsFunc(result, policy.Broken) {
			j.recent.Store(owner.GetUID(), recentResult{result, owner.GetGeneration(), time.Now()})
		}
	}

	condition, _ := policy.Admissible(result, owner, j.cluster, j.ServerTime())
	if condition.Status != metav1.ConditionUnknown || slices.ContainsFunc(result, func(f preflight.Finding) bool {
		return f.Cause == preflight.TemplateNotFound || f.Cause == preflight.Quota
	}) {
		return owner, &condition
	}
	why := result.With(preflight.Unchecked)[0].Detail
	published := capi.Current(owner, preflight.ConditionType)
	if published == nil || hasTemplates && convergence.LacksTemplate(published) {
		j.cannotSee("whether machines can be created: " + why)
		return owner, nil
	}
	j.cannotSee("whether machines can be created, so the last word of capiguard's server stands: " + why)
	return owner, published
}
