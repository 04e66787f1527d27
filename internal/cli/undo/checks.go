package undo

import (
	"context"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

func (p *planner) checkSelector(context.Context) error {
	if capi.IsKCP(p.owner) {
		return nil
	}
	md, err := capi.Typed[clusterv1.MachineDeployment](p.restored)
	if err != nil {
		return refuse("revision %d is not a valid MachineDeployment: %v", p.Plan.To, err)
	}
	selector, err := metav1.LabelSelectorAsSelector(&md.Spec.Selector)
	if err != nil {
		return err
	}
	if !selector.Matches(labels.Set(md.Spec.Template.Labels)) {
		return refuse("the labels of revision %d (%s) do not match the selector %s, which has changed since",
			p.Plan.To, labels.Set(md.Spec.Template.Labels), selector)
	}
	return nil
}

func (p *planner) checkTemplates(ctx context.Context) error {
	for _, ref := range capi.TemplateRefs(p.restored) {
		template, err := p.template(ctx, ref)
		inUse := slices.Contains(capi.TemplateRefs(p.owner), ref)
		switch {
		case (apierrors.IsNotFound(err) || meta.IsNoMatchError(err)) && !inUse:
			return refuse("%s %s, which revision %d uses, no longer exists; create it again first", ref.Kind, ref.Name, p.Plan.To)
		case err != nil: // The check of the clones reports it.
		case inUse && p.InPlaceOnly:
		default:
			if change := p.changeSinceRevision(template); change != "" {
				p.warn("%s was %s after revision %d, so new machines may differ from those of that time", capi.Title(template), change, p.Plan.To)
			}
		}
	}
	return nil
}

// template reads in any version, since the one that Cluster API uses is known
// only to a caller who may read CRDs.
func (p *planner) template(ctx context.Context, ref capi.Ref) (*unstructured.Unstructured, error) {
	mapping, err := p.client.RESTMapper().RESTMapping(ref.GroupKind())
	if err != nil {
		return nil, err
	}
	template := capi.New(mapping.GroupVersionKind)
	return template, p.client.Get(ctx, client.ObjectKey{Namespace: p.owner.GetNamespace(), Name: ref.Name}, template)
}

// applyWindow is how long after its owner a template of the same file may arrive.
const applyWindow = time.Minute

// changeSinceRevision is "recreated", "edited" or "". Templates have no
// history, so it goes by their times, which are whole seconds.
func (p *planner) changeSinceRevision(template *unstructured.Unstructured) string {
	revision, _ := p.history.Entry(p.Plan.To)
	next, _ := p.history.Entry(p.Plan.To + 1)
	created := template.GetCreationTimestamp().Time
	if created.After(revision.Time) && (created.Sub(revision.Time) > applyWindow || !next.Time.IsZero() && !created.Before(next.Time)) {
		return "recreated"
	}
	written := created
	for _, entry := range template.GetManagedFields() {
		if entry.Time != nil && entry.Time.After(written) && capi.ManagedFields(entry).Get("f:spec").Exists() {
			written = entry.Time.Time
		}
	}
	// An edit that only removes a field leaves no time behind.
	if template.GetGeneration() > 1 && (!written.Before(revision.Time) || written.Equal(created)) {
		return "edited"
	}
	return ""
}

func (p *planner) checkClones(ctx context.Context) error {
	result := p.checker.Check(ctx, preflight.Subject{Owner: p.restored, Cluster: p.cluster})
	unchecked := result.With(preflight.Unchecked)
	for _, f := range unchecked.Where(func(f preflight.Finding) bool { return f.Cause != preflight.NoRights }).Distinct() {
		p.warn("%s", f)
	}
	if slices.ContainsFunc(unchecked, func(f preflight.Finding) bool { return f.Cause == preflight.NoRights }) {
		p.warn("you lack the rights to try the machines of revision %d; capiguard's server tries them at the write, if it is running", p.Plan.To)
	}
	p.findings = result.Where(func(f preflight.Finding) bool { return f.Verdict != preflight.Admitted })
	if denied := result.With(preflight.Denied); len(denied) > 0 {
		if !p.Force {
			return refuse("at revision %d, %s could not create machines: %s. --force undoes it anyway", p.Plan.To, capi.Title(p.owner), denied)
		}
		p.warn("%s will not be able to create machines: %s", capi.Title(p.owner), denied)
	}
	return nil
}

func (p *planner) warnOfSkew(ctx context.Context) {
	if !slices.ContainsFunc(p.Changes, func(c history.Change) bool { return c.Field() == "spec.template.spec.version" }) {
		return
	}
	if skew := capi.Skew(p.restored, capi.ControlPlaneVersion(ctx, p.client, p.cluster)); skew != "" {
		p.warn("%s", skew)
	}
}

func (p *planner) warnOfPause() {
	if capi.ClusterPaused(p.cluster) {
		p.warn("Cluster %s is paused, so the undo will reach no machine until it is resumed", p.cluster.Name)
	} else if capi.HasPausedAnnotation(p.owner) {
		p.warn("%s is paused, so the undo will reach no machine until it is resumed", capi.Title(p.owner))
	}
}

// gitOpsTools are known by their labels and annotations, or by their field managers.
var gitOpsTools = []struct {
	name           string
	keys, managers []string
}{
	{"Flux", []string{"kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"}, []string{"kustomize-controller", "helm-controller"}},
	{"Argo CD", []string{"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"}, []string{"argocd-controller", "argocd-application-controller"}},
}

func (p *planner) warnOfGitOps() {
	object := p.Before
	if strings.EqualFold(object.GetAnnotations()["kustomize.toolkit.fluxcd.io/reconcile"], "disabled") {
		return
	}
	for _, tool := range gitOpsTools {
		marked := slices.ContainsFunc(tool.keys, func(key string) bool { return object.GetLabels()[key]+object.GetAnnotations()[key] != "" })
		managed := slices.ContainsFunc(object.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return slices.Contains(tool.managers, e.Manager) })
		if marked || managed {
			p.warn("%s manages %s and will revert this undo; commit what --dry-run -o yaml prints", tool.name, capi.Short(object))
		}
	}
}
