package check

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

func describe(object *unstructured.Unstructured, in *inputObject) report.Object {
	return report.Object{Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName(), Location: in.location()}
}

// ownerJob checks an owner that is in the input, or live, or both.
func (n *namespace) ownerJob(in *inputObject, live *unstructured.Unstructured) job {
	return func(ctx context.Context) []report.Object {
		owner := live
		if in != nil {
			var err error
			if owner, err = withDefaults(ctx, applied(ctx, in.Unstructured, live)); err != nil {
				o := describe(in.Unstructured, in)
				o.Verdict = string(preflight.Unchecked)
				o.Findings = []report.Finding{{Severity: report.Invalid, Reason: "Unreadable", Message: err.Error(), Location: o.Location}}
				return []report.Object{o}
			}
		}
		o := describe(owner, in)
		subject := preflight.Subject{Owner: owner, Cluster: n.after.ClusterOf(owner)}
		if subject.Cluster != nil {
			o.Cluster = subject.Cluster.Name
		}
		for _, ref := range capi.TemplateRefs(owner) {
			if template := n.input[ref]; template != nil {
				subject.Templates = append(subject.Templates, n.stored(ctx, template).after)
			}
		}
		var result preflight.Result
		if in != nil {
			result = n.probe(ctx, subject)
		} else if owner, result = n.Prober.CheckStored(ctx, subject); owner == nil {
			return nil // It was deleted a moment ago.
		}
		n.judge(ctx, &o, in, owner, result)
		noteExcuse(&o, n.excuseOfOwner(ctx, in, live, subject, result))
		if in != nil && live != nil {
			n.preview(ctx, &o, live, in.Unstructured, owner)
		}
		if live != nil {
			n.warnOfEditedTemplates(ctx, &o, live, owner)
		}
		n.warnOfMissingCluster(&o, in, owner, subject.Cluster)
		n.warnOfSkew(ctx, &o, in, owner, subject.Cluster)
		return []report.Object{o}
	}
}

// judge turns a result into the object's verdict and findings.
func (n *namespace) judge(ctx context.Context, o *report.Object, in *inputObject, owner *unstructured.Unstructured, result preflight.Result) {
	o.Verdict = string(result.Verdict())
	for _, f := range result.Distinct() {
		var findings []report.Finding
		switch template := n.input[f.Template]; {
		case f.Verdict == preflight.Admitted:
		case f.Cause == preflight.TemplateNotFound, f.Cause == preflight.KindNotInstalled && f.Template.Name != "" && template == nil:
			o.Verdict, findings = string(preflight.Denied), n.missing(ctx, in, owner, f)
		default:
			findings = findingsOf(f, in, template)
		}
		for _, finding := range findings {
			if !slices.ContainsFunc(o.Findings, func(told report.Finding) bool { return told.Message == finding.Message }) {
				o.Findings = append(o.Findings, finding)
			}
		}
	}
}

// findingsOf words a clone that is not admitted. Owner and template are nil unless they are in the input.
func findingsOf(f preflight.Finding, owner, template *inputObject) []report.Finding {
	if variables := append(unsubstituted(template, f.Detail, f.Fields), unsubstituted(owner, f.Detail, f.Fields)...); variables != nil {
		return variables
	}
	finding := report.Finding{Severity: report.Unchecked, Reason: string(f.Cause), Message: f.String(), Location: blame(f, owner, template)}
	if finding.Location != nil && strings.Contains(f.Detail, "[redacted]") {
		finding.Location.Text = "" // The line would give the secret away.
	}
	if f.Verdict == preflight.Denied {
		finding.Severity, finding.Reason = report.Error, preflight.Result{f}.Condition(nil).Reason
	}
	return []report.Finding{finding}
}

// missing words a reference that is found neither in the input nor live.
func (n *namespace) missing(ctx context.Context, in *inputObject, owner *unstructured.Unstructured, f preflight.Finding) []report.Finding {
	if variables := unsubstituted(in, f.Template.Name, nil); variables != nil {
		return variables
	}
	finding := report.Finding{Severity: report.Error, Reason: preflight.ReasonTemplateNotFound, Location: locateRef(in, f)}
	finding.Message = fmt.Sprintf("%s %s does not exist", f.Template.Kind, f.Template.Name)
	if in != nil {
		finding.Message = notFound(f.Template.Kind, f.Template.Name)
	}
	condition := preflight.Result{f}.Condition(meta.FindStatusCondition(capi.Conditions(owner), preflight.ConditionType))
	if condition.Reason == preflight.ReasonTemplateRefused {
		finding.Reason, finding.Message = condition.Reason, condition.Message
		return []report.Finding{finding}
	}
	if f.Cause == preflight.KindNotInstalled {
		finding.Message += " (" + f.Detail + ")"
	}
	finding.Message += suggestion(n.nearest(ctx, f.Template))
	return []report.Finding{finding}
}

// warnOfMissingCluster is no error: the Cluster often comes from another folder, and its pools wait for it.
func (n *namespace) warnOfMissingCluster(o *report.Object, in *inputObject, owner *unstructured.Unstructured, cluster *clusterv1.Cluster) {
	if in == nil || cluster != nil || capi.KindOf(owner).ClusterName == "" || n.clustersUnknown {
		return
	}
	name := capi.ClusterName(owner)
	o.Findings = append(o.Findings, report.Finding{
		Severity: report.Warning, Reason: "ClusterNotFound", Location: in.locate(capi.KindOf(owner).ClusterName.Names()...),
		Message: notFound("Cluster", name) + suggestion(nearestName(name, maps.Keys(n.clusters))),
	})
}

func notFound(kind, name string) string {
	return kind + " " + name + " is neither in the input nor in the cluster"
}

func (n *namespace) warnOfSkew(ctx context.Context, o *report.Object, in *inputObject, owner *unstructured.Unstructured, cluster *clusterv1.Cluster) {
	if capi.KindOf(owner).Role != kinds.Workers || cluster == nil {
		return
	}
	var version string
	if ref := cluster.Spec.ControlPlaneRef; n.input[ref] != nil {
		version = capi.String(n.input[ref].Unstructured, "spec", "version")
	} else if live := n.liveOwners[ref]; live != nil {
		version = capi.String(live, "spec", "version")
	} else {
		version = capi.ControlPlaneVersion(ctx, n.Client, cluster)
	}
	if skew := capi.Skew(owner, version); skew != "" {
		o.Findings = append(o.Findings, report.Finding{
			Severity: report.Warning, Reason: "VersionSkew", Message: skew, Location: in.locate(capi.KindOf(owner).KubernetesVersion.Names()...),
		})
	}
}
