package undo

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/json"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// checkOwner gives the refusal and the warnings of admission before the write is made.
func (p *planner) checkOwner(ctx context.Context, prober *probe.Prober) error {
	if err := p.checkSelector(); err != nil {
		return err
	}
	// The checks below see only live templates.
	if p.checkTemplates(ctx); p.First != nil {
		return nil
	}
	p.IsChecked = true
	// The Cluster only sharpens the checks, so a caller who may not read it can still undo.
	cluster, errCluster := fleet.Live{Reader: p.client}.ClusterOf(ctx, p.Object)
	if err := p.checkClones(ctx, prober, cluster, errCluster); err != nil {
		return err
	}
	// A rule that the caller lacks the rights for is left to admission.
	for _, f := range rules.Write(ctx, fleet.Objects(p.client), p.Object, p.Restored).Findings {
		if rules.Refuses(f) && f.Excuse == "" {
			write := policy.Write{Object: p.After, Old: p.Before, Cluster: cluster}
			if prober.WithModes(ctx, write, &preflight.Subject{Owner: p.Restored, Cluster: cluster}).Excuse() == "" {
				return refuse("at revision %d, %s. --force undoes it anyway", p.To, f)
			}
		}
		if f.Reason != rules.Paused {
			p.findings = append(p.findings, f.String())
			p.warn("%s", f)
		}
	}
	p.warnOfPause(cluster, errCluster)
	return nil
}

func (p *planner) checkSelector() error {
	var typed *metav1.LabelSelector
	_ = json.Unmarshal(encode(p.kind.Selector.In(p.Restored.Object)), &typed) // The API server has stored it, or there is none.
	selector, err := metav1.LabelSelectorAsSelector(typed)
	if typed == nil || err != nil {
		return err
	}
	machineLabels, _, err := unstructured.NestedStringMap(p.Restored.Object, p.kind.MachineTemplate.Child("metadata.labels").Names()...)
	if err != nil {
		return refuse("revision %d is not a valid %s: %v", p.To, p.kind.Kind, err)
	}
	if set := labels.Set(machineLabels); !selector.Matches(set) {
		return refuse("the labels of revision %d (%s) do not match the selector %s, which has changed since", p.To, set, selector)
	}
	return nil
}

// checkClones refuses an undo whose Machines are denied, if the webhook would.
func (p *planner) checkClones(ctx context.Context, prober *probe.Prober, cluster *clusterv1.Cluster, errCluster error) error {
	subject := preflight.Subject{Owner: p.Restored, Cluster: cluster}
	result := prober.Check(ctx, subject)
	unchecked := result.With(preflight.Unchecked)
	failed := unchecked.Where(func(f preflight.Finding) bool { return f.Cause != preflight.NoRights })
	for _, f := range failed.Distinct() {
		p.warn("%s", f)
	}
	if len(failed) < len(unchecked) {
		p.warn("you lack the rights to try the machines of revision %d; capiguard's server tries them at the write, if it is running", p.To)
	}
	for _, f := range result {
		if f.Verdict != preflight.Admitted {
			p.findings = append(p.findings, f.String())
		}
	}

	write := policy.Write{Object: p.After, Old: p.Before, Cluster: cluster}
	decision := prober.Decide(ctx, write, subject, &preflight.Subject{Owner: p.Object, Cluster: cluster}, result)
	if decision.Refuses() && p.webhookAdmitsDryRun(ctx, errCluster) {
		decision.Excuse = "a dry run of this undo is admitted, and you may not read the namespace or the Cluster to see why"
	}
	if title := capi.Title(p.Object); decision.Refuses() {
		return refuse("at revision %d, %s could not create machines: %s. --force undoes it anyway", p.To, title, decision.Denied)
	} else if len(decision.Denied) > 0 {
		p.warn("%s will not be able to create machines: %s. Allowed because %s", title, decision.Denied, decision.Excuse)
	}
	return nil
}

// webhookAdmitsDryRun asks the webhook itself, for a caller who cannot see the namespace's mode or the Cluster's pause.
func (p *planner) webhookAdmitsDryRun(ctx context.Context, errCluster error) bool {
	errNamespace := p.client.Get(ctx, client.ObjectKey{Name: p.Object.GetNamespace()}, capi.Metadata(capi.Namespace))
	if !apierrors.IsForbidden(errNamespace) && !apierrors.IsForbidden(errCluster) {
		return false
	}
	_, err := patch(ctx, client.NewDryRunClient(p.client), p.Before, p.After, FieldManager)
	return err == nil || apierrors.IsConflict(err) // After a conflict, the real write tells.
}

func (p *planner) warnOfPause(cluster *clusterv1.Cluster, errCluster error) {
	p.findings = append(p.findings, string(rules.Paused)+": ")
	p.Paused = capi.PausedObject(p.Object, cluster)
	if p.Paused == "" && errCluster != nil && meta.IsStatusConditionTrue(capi.Conditions(p.Object), clusterv1.PausedCondition) {
		p.Paused = "its Cluster"
	}
	switch {
	case p.Paused == "":
	// Unlike every other pause, the one in an owner's spec lets changes in place through.
	case !p.Rollout() && !capi.ClusterPaused(cluster) && !capi.HasPausedAnnotation(p.Object) && capi.OwnerPaused(p.Object):
		p.warn("%s is paused, but %s holds back only rollouts, and not this undo", p.Paused, p.kind.Paused)
		p.Paused = ""
	default:
		p.warn("%s is paused, so the undo will reach no machine until it is resumed", p.Paused)
	}
}
