package check

import (
	"cmp"
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

var admitted = preflight.Finding{Verdict: preflight.Admitted}

// prepare reads the live object that one of the input stands for, and estimates what its applier makes of that.
func (n *namespace) prepare(ctx context.Context, in *inputObject) {
	if in.versions = n.read(ctx, in.Unstructured); in.before == nil {
		return
	}
	// An applier writes in the API version of its file.
	file, live := in.document.Object, in.before
	if file.GroupVersionKind() != live.GroupVersionKind() {
		live = capi.New(file.GroupVersionKind())
		if err := n.Client.Get(ctx, client.ObjectKeyFromObject(in.before), live); err != nil {
			in.before, in.readErr, in.answer = nil, err, failed(err)
			return
		}
	}
	if n.Replace {
		in.update = apply.Replacing(file, live)
	} else {
		in.update = apply.AsBefore(file, live, n.baseOf(file))
	}
	in.skippedBecause = in.update.SkippedBecause
	in.change(ctx, live, in.update.Estimate)
}

// dryRun sends an object of the input as its applier would, and keeps what would be stored.
func (n *namespace) dryRun(ctx context.Context, in *inputObject) {
	switch send := n.senderOf(ctx, in); {
	case in.isNew():
		in.create(ctx, apply.Sendable(in.document.Object, n.name), send)
	case in.before != nil:
		n.keep(ctx, &in.versions, in.update.Try(send))
	}
}

// create dry-runs the creation of an object, and keeps what would be stored.
func (v *versions) create(ctx context.Context, object *unstructured.Unstructured, send apply.DryRun) {
	var stored *unstructured.Unstructured
	if v.answer, stored = send(preflight.Write{Object: object}); stored == nil {
		return
	}
	if converted, err := convert.To(ctx, stored, v.after.GroupVersionKind().Version); err == nil {
		converted.SetNamespace(v.after.GetNamespace()) // It may have been tried in a stand-in.
		v.after = apply.Content(converted)
	}
}

// keep takes in the outcome of an update.
func (n *namespace) keep(ctx context.Context, v *versions, outcome apply.Outcome) {
	// What a controller has written since the object was read is in the answer, and is no part of the change.
	if version := outcome.To.GetResourceVersion(); version != "" && version != v.before.GetResourceVersion() {
		if newer, err := n.Prober.Reread(ctx, outcome.To); err == nil && outcome.From.GetResourceVersion() == "" {
			outcome.From = newer
		}
	}
	v.answer, v.isEstimate = outcome.Answer, outcome.IsEstimate
	v.change(ctx, outcome.From, outcome.To)
	n.addSources(v.after)
}

func (n *namespace) senderOf(ctx context.Context, in *inputObject) apply.DryRun {
	var cluster *clusterv1.Cluster
	if isOwner(in.Unstructured) {
		cluster = n.after.ClusterOf(in.after)
	}
	return n.sender(ctx, n.withInputValidators(n.Client, in), cluster)
}

// sender dry-runs the writes of an object, in the stand-in namespace if need be. Cluster is the object's, or nil.
func (n *namespace) sender(ctx context.Context, via client.Writer, cluster *clusterv1.Cluster) apply.DryRun {
	return func(write preflight.Write) (preflight.Finding, *unstructured.Unstructured) {
		if write.Cluster = cluster; write.Old == nil {
			write.Object = write.Object.DeepCopy()
			write.Object.SetNamespace(n.probeIn)
		}
		answer, stored := n.Prober.TryWrite(ctx, via, write, n.anySubject())
		return n.doubtInStandIn(answer), stored
	}
}

// anySubject is an owner of the namespace, or a template in the input. It is nil if there is none.
func (n *namespace) anySubject() *preflight.Subject {
	if n.probeIn == n.name {
		for _, owner := range n.liveOwners {
			return &preflight.Subject{Owner: owner}
		}
	}
	for _, in := range n.input {
		if role, ok := preflight.RoleOf(in.GetKind()); ok {
			subject := preflight.StandIn(in.Unstructured, role)
			subject.Owner.SetNamespace(n.probeIn)
			return &subject
		}
	}
	return nil
}

func failed(err error) preflight.Finding {
	cause, why := preflight.Explain(err)
	return preflight.Finding{Verdict: preflight.Unchecked, Cause: cause, Detail: why}
}

// noteAnswer adds to a row what the dry run of its object showed. Silencer is the object whose annotation can silence Rejected.
func (n *namespace) noteAnswer(ctx context.Context, r *row, v versions, silencer metav1.Object) {
	answer, what := v.answer, "it"
	if r.rendered != nil {
		what = "its " + r.key.Kind
	}
	switch {
	case answer.Verdict == preflight.Admitted, n.ignores(silencer, rules.Rejected):
	case answer.Cause == preflight.NoRights:
		n.skip(report.SkippedRight, "dry runs of the input: "+answer.Detail)
	case answer.Cause == preflight.AboutCaller, answer.Cause == preflight.Ignored:
		n.skip(report.SkippedDryRun, r.Title()+": "+answer.Detail)
	case answer.Cause == preflight.KindNotInstalled && kinds.IsMachineTemplate(r.key.Kind): // The probe of its clone says so.
	case answer.Verdict == preflight.Unchecked:
		r.add(finding.Finding{Severity: finding.Unchecked, Reason: finding.Reason(answer.Cause), Location: r.Location, Message: "the dry run of " + what + " gave no verdict: " + answer.Detail})
	default:
		if variables := unsubstituted(r.source, answer.Detail, answer.Fields); variables != nil {
			r.add(variables...)
			return
		}
		if r.rendered == nil {
			if unknown := unknownFieldFindings(ctx, r.source, answer); unknown != nil {
				r.add(unknown...)
				return
			}
		}
		at, differing := r.locateRefusal(answer, v)
		if differing != nil {
			answer.Detail += "; what differs: " + strings.Join(differing, ", ")
		}
		r.add(finding.Finding{Severity: finding.Error, Reason: rules.Rejected, Location: at, Message: "the API server would refuse " + what + ": " + answer.Detail})
	}
}

// locateRefusal finds the line that a refusal is about. If that names only something above the fields that change, it returns those too.
func (r *row) locateRefusal(answer preflight.Finding, v versions) (at *finding.Location, differing []string) {
	var changed []report.Value
	if v.before != nil {
		changed = differingSpecs(v.before, v.after)
	}
	namesParent := func(value report.Value) bool {
		return slices.ContainsFunc(answer.Fields, func(named string) bool {
			return strings.HasPrefix(value.Field, named[max(strings.Index(named, "spec"), 0):]+".")
		})
	}
	if below := slices.DeleteFunc(changed, func(value report.Value) bool { return answer.Fields != nil && !namesParent(value) }); len(below) > 0 {
		differing = fieldsOf(below)
	}
	switch {
	case r.source == nil:
	case r.rendered != nil && r.entry != "":
		at = locateDenied([]cloneSource{{r.source, r.entry, "spec"}}, answer)
	case r.rendered != nil:
	case differing != nil && answer.Fields != nil:
		at = r.source.locateDotted(differing[0])
	default:
		at = locateDenied([]cloneSource{{r.source, "spec", "spec"}, {r.source, "metadata", "metadata"}}, answer)
	}
	return cmp.Or(at, r.Location), differing
}
