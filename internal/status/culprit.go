package status

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/internal/undo"
)

// wayBack offers an undo if a revision or a deletion touched the cause, and that undo would go through. It is zero otherwise.
func (j *clusterJudge) wayBack(ctx context.Context, v convergence.Verdict, object *unstructured.Unstructured) step {
	switch v.Root.Obstacle {
	case "", convergence.QuotaFull, convergence.DrainHeld, convergence.RemediationStopped,
		convergence.AwaitsDeletion, convergence.AwaitsControlPlane, convergence.AwaitsReconcile:
		return step{}
	}
	if v.Root.Obstacle == convergence.TemplateMissing {
		if back, wasDeleted := j.wayBackFromDeletion(ctx, object); wasDeleted {
			return back
		}
	}
	var culprit *timeline.Revision
	var field string
	if v.Root.Obstacle == convergence.NoNode {
		culprit, field = j.bootstrapCulprit(ctx, object, v.Since)
	} else {
		culprit, field = j.culpritOf(ctx, v.Root, object)
	}
	if culprit == nil || culprit.Object.Deleted != nil {
		return step{}
	}
	namespace, name := culprit.Object.GetNamespace(), culprit.Object.Short()
	archive, err := j.archiveOf(ctx, namespace)
	if err != nil {
		return step{}
	}
	plan, err := undo.Prepare(ctx, archive, j.Prober, culprit.Object, undo.Options{To: culprit.Revision - 1})
	if err != nil || !plan.WouldGoThrough(ctx, j.client, j.Prober) {
		return step{}
	}
	return step{
		fmt.Sprintf("take back revision %d of %s, which changed %s", culprit.Revision, name, field),
		fmt.Sprintf("kubectl capiguard undo -n %s %s --to-revision=%d", namespace, name, plan.To),
	}
}

// archiveOf reads the tombstones of a namespace, once in a survey.
func (r *reading) archiveOf(ctx context.Context, namespace string) (*timeline.Archive, error) {
	open := sync.OnceValues(func() (*timeline.Archive, error) { return timeline.OpenArchive(ctx, r.client, namespace) })
	stored, _ := r.archives.LoadOrStore(namespace, open)
	return stored.(func() (*timeline.Archive, error))()
}

// wayBackFromDeletion offers to create a template again that was deleted while an owner used it. No revision is to blame then.
func (j *clusterJudge) wayBackFromDeletion(ctx context.Context, owner *unstructured.Unstructured) (_ step, wasDeleted bool) {
	archive, err := j.archiveOf(ctx, j.Namespace)
	if err != nil {
		return step{}, false
	}
	for _, ref := range capi.TemplateRefs(owner) {
		template, err := archive.Find(ctx, graph.KeyAt(j.Namespace, ref))
		if err != nil || !template.IsGone() || template.History == nil {
			continue
		}
		wasDeleted = true
		plan, err := undo.PrepareDeleted(ctx, archive, template, template.Last(), undo.Options{})
		if err == nil && plan.WouldGoThrough(ctx, j.client, j.Prober) {
			return step{
				fmt.Sprintf("bring back %s, which was %s", template.Short(), text.Line(template.Deleted.String())),
				fmt.Sprintf("kubectl capiguard undo -n %s %s", j.Namespace, template.Short()),
			}, true
		}
	}
	return step{}, wasDeleted
}

// culpritOf finds the latest revision that touched a cause, or nil.
func (j *clusterJudge) culpritOf(ctx context.Context, root convergence.Root, object *unstructured.Unstructured) (
	culprit *timeline.Revision, field string,
) {
	for _, suspect := range j.suspects(ctx, object) {
		revisions, _ := suspect.Revisions() // One with no history has no revision to blame.
		// A later change to the same field has taken the earlier one's place.
		overwritten := sets.New[string]()
		for _, r := range slices.Backward(revisions[min(1, len(revisions)):]) {
			for _, change := range r.Changes {
				isNewer := culprit == nil || r.Time.After(culprit.Time)
				if isNewer && !overwritten.Has(change.Field()) && !r.Lost && touches(r, change, root) {
					culprit, field = r, change.Field()
				}
				overwritten.Insert(change.Field())
			}
		}
	}
	return culprit, field
}

// suspects are the objects that people edit to change an owner or a Cluster.
func (j *clusterJudge) suspects(ctx context.Context, object *unstructured.Unstructured) (all []*timeline.Object) {
	if capi.TopologyOwned(object) && j.cluster != nil {
		object = j.object
	}
	if kinds.WithHistory(object.GroupVersionKind()) == nil {
		return nil
	}
	templates, _ := fleet.ReadAll(ctx, j.client, j.Namespace, capi.TemplateRefs(object))
	for _, suspect := range append(templates, object) {
		all = append(all, j.historyOf(ctx, suspect))
	}
	return all
}

// touches reports whether a change is to what a cause is about: the cause quotes
// its value or names its field, or it has led to the template whose clone fails.
func touches(r *timeline.Revision, change history.Change, root convergence.Root) bool {
	var value any
	_ = json.Unmarshal(change.To, &value) // A field that was removed has none.
	kind := r.Object.Kind()
	if root.Obstacle == convergence.VersionSkew {
		return kind.KubernetesVersion != "" && kind.KubernetesVersion.Covers(change.Path)
	}
	for _, path := range []kinds.Path{kind.InfrastructureRefIn(r.Object.Object), kind.BootstrapRef} {
		if path != "" && path.Covers(change.Path) {
			// Templates of different kinds often have one name.
			template := capi.RefAt(r.Object.Unstructured, path)
			return template.Kind == root.Object.Kind+clusterv1.TemplateSuffix || quotes(root.Words, template.Kind+" "+template.Name)
		}
	}
	// The names and kinds of objects say nothing of a field.
	name := strings.Trim(change.Path[len(change.Path)-1], "[]")
	return quotes(root.Words, value) || !slices.Contains([]string{"name", "kind", "value", "version"}, name) && quotes(root.Words, name)
}

// quotes reports whether words hold, as a word of its own, some text or number of a decoded value.
func quotes(words string, value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), func(member any) bool { return quotes(words, member) })
	case []any:
		return slices.ContainsFunc(value, func(item any) bool { return quotes(words, item) })
	case string, float64:
		const shortest = 3
		word := fmt.Sprint(value)
		return len(word) >= shortest && text.HoldsTerm(words, word)
	default:
		return false
	}
}
