package check

import (
	"cmp"
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

var admitted = preflight.Finding{Verdict: preflight.Admitted}

// dryRun sends an object of the input as an apply would, and keeps the answer.
func (n *namespace) dryRun(ctx context.Context, in *inputObject) {
	var stored *unstructured.Unstructured
	in.answer, stored = n.tryInput(ctx, in)
	// An owner's plan must not depend on the caller's rights, so it keeps the defaults that we can work out.
	if isOwner(in.Unstructured) || in.GroupVersionKind() == capi.Cluster || in.after.Object["spec"] == nil {
		return
	}
	if stored != nil && stored.GroupVersionKind() == in.GroupVersionKind() {
		in.after.Object["spec"] = stored.Object["spec"]
	} else if in.before != nil && !specDiffers(in.after, in.before) {
		in.after.Object["spec"] = in.before.Object["spec"]
	}
}

func (n *namespace) tryInput(ctx context.Context, in *inputObject) (preflight.Finding, *unstructured.Unstructured) {
	if in.readErr != nil {
		return failed(in.readErr), nil
	}
	creation, via := n.creationOf(in), n.withInputValidators(n.writer(), in)
	if in.before == nil {
		return n.try(ctx, via, creation)
	}
	if sameContent(in.after, in.before) && !hasUnknownFields(ctx, creation.Object, in.after) {
		return admitted, nil
	}
	live := in.before
	if sent := creation.Object; sent.GroupVersionKind() != live.GroupVersionKind() {
		live = capi.New(sent.GroupVersionKind())
		if err := n.Client.Get(ctx, client.ObjectKeyFromObject(sent), live); err != nil {
			return failed(err), nil
		}
	}
	next := n.applied(ctx, asWritten(creation.Object), live)
	restoreFields(next.Object, asWritten(creation.Object).Object)
	return n.try(ctx, via, updateOf(creation, live, next))
}

func (n *namespace) creationOf(in *inputObject) preflight.Write {
	creation := preflight.Write{Object: asSent(in.document.Object, n.name)}
	if isOwner(in.Unstructured) {
		creation.Cluster = n.after.ClusterOf(in.after)
	}
	return creation
}

// restoreFields lays a manifest over the result of its apply. A merge in another API version loses the unknown fields.
func restoreFields(merged, written map[string]any) {
	for name, value := range written {
		into, intoIsObject := merged[name].(map[string]any)
		if members, isObject := value.(map[string]any); isObject && intoIsObject {
			restoreFields(into, members)
		} else {
			merged[name] = value
		}
	}
}

// updateOf turns a creation into the update that leads from live to next.
func updateOf(creation preflight.Write, live, next *unstructured.Unstructured) preflight.Write {
	update := preflight.Write{Object: creation.Object.DeepCopy(), Old: asWritten(live), Cluster: creation.Cluster}
	update.Object.SetLabels(next.GetLabels())
	update.Object.SetAnnotations(next.GetAnnotations())
	if spec := next.Object["spec"]; spec != nil {
		update.Object.Object["spec"] = spec
	}
	return update
}

// writer dry-runs under the field manager that capiguard's webhooks let by.
func (w *world) writer() client.Writer { return client.WithFieldOwner(w.Client, policy.CheckManager) }

// try dry-runs a write, in the stand-in namespace if need be.
func (n *namespace) try(ctx context.Context, via client.Writer, write preflight.Write) (preflight.Finding, *unstructured.Unstructured) {
	if write.Old == nil {
		write.Object = write.Object.DeepCopy()
		write.Object.SetNamespace(n.probeIn)
	}
	answer, stored := n.Prober.TryWrite(ctx, via, write, n.anySubject())
	return n.doubtInStandIn(answer), stored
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

// asSent is a document without what the API server and the controllers keep. Unlike asWritten, it has the unknown fields.
func asSent(document *unstructured.Unstructured, namespace string) *unstructured.Unstructured {
	sent := document.DeepCopy()
	sent.SetNamespace(namespace)
	delete(sent.Object, "status")
	for _, field := range []string{
		"creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "finalizers", "generateName",
		"generation", "managedFields", "ownerReferences", "resourceVersion", "selfLink", "uid",
	} {
		unstructured.RemoveNestedField(sent.Object, "metadata", field)
	}
	dropNulls(sent.Object)
	return sent
}

// hasUnknownFields reports whether reading and merging a document lost something, which the API server would refuse.
func hasUnknownFields(ctx context.Context, sent, read *unstructured.Unstructured) bool {
	back, err := convert.To(ctx, read, sent.GroupVersionKind().Version)
	return err != nil || !holds(back.Object, sent.Object)
}

// noteAnswer adds to a row what the dry run of its object showed. Silencer is the object whose annotation can silence Rejected.
func (n *namespace) noteAnswer(ctx context.Context, r *row, answer preflight.Finding, v versions, silencer metav1.Object) {
	what := "it"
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
