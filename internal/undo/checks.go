package undo

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

func (p *planner) checkSelector(context.Context) error {
	fields, selects := p.kind.Selector.In(p.restored.Object).(map[string]any)
	if !selects {
		return nil
	}
	var typed metav1.LabelSelector
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &typed); err != nil {
		return err
	}
	selector, err := metav1.LabelSelectorAsSelector(&typed)
	if err != nil {
		return err
	}
	machineLabels, _, err := unstructured.NestedStringMap(p.restored.Object, p.kind.MachineTemplate.Child("metadata.labels").Names()...)
	if err != nil {
		return refuse("revision %d is not a valid %s: %v", p.Plan.To, p.kind.Kind, err)
	}
	if !selector.Matches(labels.Set(machineLabels)) {
		return refuse("the labels of revision %d (%s) do not match the selector %s, which has changed since", p.Plan.To, labels.Set(machineLabels), selector)
	}
	return nil
}

// checkClones refuses an undo whose Machines are denied, if the webhook would.
func (p *planner) checkClones(ctx context.Context) error {
	subject := preflight.Subject{Owner: p.restored, Cluster: p.cluster}
	result := p.prober.Check(ctx, subject)
	unchecked := result.With(preflight.Unchecked)
	for _, f := range unchecked.Where(func(f preflight.Finding) bool { return f.Cause != preflight.NoRights }).Distinct() {
		p.warn("%s", f)
	}
	if slices.ContainsFunc(unchecked, func(f preflight.Finding) bool { return f.Cause == preflight.NoRights }) {
		p.warn("you lack the rights to try the machines of revision %d; capiguard's server tries them at the write, if it is running", p.Plan.To)
	}
	for _, f := range result.Where(func(f preflight.Finding) bool { return f.Verdict != preflight.Admitted }) {
		p.findings = append(p.findings, f.String())
	}

	write := policy.Write{Object: p.After, Old: p.Before, Cluster: p.cluster}
	decision := p.prober.Decide(ctx, write, subject, &preflight.Subject{Owner: p.owner, Cluster: p.cluster}, result)
	if decision.Refuses() && p.webhookAdmitsDryRun(ctx) {
		decision.Excuse = "a dry run of this undo is admitted, and you may not read the namespace or the Cluster to see why"
	}
	switch {
	case decision.Refuses():
		return refuse("at revision %d, %s could not create machines: %s. --force undoes it anyway", p.Plan.To, capi.Title(p.owner), decision.Denied)
	case len(decision.Denied) > 0:
		p.warn("%s will not be able to create machines: %s. Allowed because %s", capi.Title(p.owner), decision.Denied, decision.Excuse)
	}
	return nil
}

// webhookAdmitsDryRun asks the webhook itself, for a caller who cannot see the namespace's mode or the Cluster's pause.
func (p *planner) webhookAdmitsDryRun(ctx context.Context) bool {
	errNamespace := p.client.Get(ctx, client.ObjectKey{Name: p.owner.GetNamespace()}, capi.Metadata(capi.Namespace))
	if !apierrors.IsForbidden(errNamespace) && !apierrors.IsForbidden(p.errCluster) {
		return false
	}
	_, err := patch(ctx, client.NewDryRunClient(p.client), p.Before, p.After, FieldManager)
	return err == nil || apierrors.IsConflict(err) // After a conflict, the real write tells.
}

// warnOfInconsistency gives the warnings of admission before the write is made. A rule that the caller lacks the rights for is left to admission.
func (p *planner) warnOfInconsistency(ctx context.Context) {
	for _, f := range rules.Write(ctx, fleet.Objects(p.client), p.owner, p.restored).Findings {
		if f.Reason != rules.Paused {
			p.findings = append(p.findings, f.String())
			p.warn("%s", f)
		}
	}
}

func (p *planner) warnOfPause() {
	p.findings = append(p.findings, string(rules.Paused)+": ")
	p.Paused = capi.PausedObject(p.owner, p.cluster)
	if p.Paused == "" && p.errCluster != nil && meta.IsStatusConditionTrue(capi.Conditions(p.owner), clusterv1.PausedCondition) {
		p.Paused = "its Cluster"
	}
	switch {
	case p.Paused == "":
	// Unlike every other pause, the one in an owner's spec lets changes in place through.
	case !p.Rollout() && !capi.ClusterPaused(p.cluster) && !capi.HasPausedAnnotation(p.owner) && capi.OwnerPaused(p.owner):
		p.warn("%s is paused, but %s holds back only rollouts, and not this undo", p.Paused, p.kind.Paused)
		p.Paused = ""
	default:
		p.warn("%s is paused, so the undo will reach no machine until it is resumed", p.Paused)
	}
}

func (p *planner) warnOfGitOps() {
	for _, tool := range policy.GitOpsTools {
		if tool.Reverts(p.Before) {
			p.warn("%s manages %s and will revert this undo; commit what --dry-run -o yaml prints", tool.Name, capi.Short(p.Before))
		}
	}
}
