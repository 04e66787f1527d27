package check

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/preflight"
)

// topologyJob checks each part of a Cluster. Source is what the input says
// about it: the Cluster itself, or else what changes its class.
func (n *namespace) topologyJob(cluster *clusterv1.Cluster, source *inputObject) job {
	return func(ctx context.Context) []report.Object {
		whole := report.Object{Kind: capi.Cluster.Kind, Namespace: n.name, Name: cluster.Name, Cluster: cluster.Name, Location: source.location()}
		parts, err := n.render(ctx, cluster)
		if err != nil {
			return []report.Object{unrendered(whole, source, err)}
		}
		if len(parts) == 0 {
			whole.Verdict = string(preflight.Unchecked)
			whole.Findings = []report.Finding{{
				Severity: report.Unchecked, Reason: "NoOwners", Location: whole.Location,
				Message: "its topology has " + noOwnerKind(),
			}}
			return []report.Object{whole}
		}
		objects := make([]report.Object, len(parts))
		for i, part := range parts {
			o := whole
			o.Part = part.String()
			result := part.InClassTerms(n.probe(ctx, part.Subject))
			o.Verdict = string(result.Verdict())
			for _, f := range result.Distinct().Where(func(f preflight.Finding) bool { return f.Verdict != preflight.Admitted }) {
				if variables := unsubstituted(source, f.Detail, f.Fields); variables != nil {
					o.Findings = append(o.Findings, variables...)
					continue
				}
				for _, finding := range findingsOf(f, nil, nil) {
					finding.Location = o.Location
					o.Findings = append(o.Findings, finding)
				}
			}
			if n.input[clusterRef(cluster.Name)] != nil {
				noteExcuse(&o, n.excuseOfPart(ctx, part, result))
			}
			if part.Live != nil {
				n.previewPart(ctx, &o, part)
			}
			objects[i] = o
		}
		return objects
	}
}

func (n *namespace) render(ctx context.Context, cluster *clusterv1.Cluster) (_ []preflight.Part, err error) {
	key := cluster.GetClassKey()
	classNamespace := n.namespace(key.Namespace)
	t := preflight.Topology{Cluster: cluster, Owners: n.liveMembers(cluster.Name)}
	if class := classNamespace.input[classRef(key.Name)]; class != nil {
		if t.Class, err = capi.Typed[clusterv1.ClusterClass](class.Unstructured); err != nil {
			return nil, err
		}
	}
	for _, in := range classNamespace.placeholders {
		t.Templates = append(t.Templates, classNamespace.stored(ctx, in).after)
	}
	return n.Prober.Render(ctx, t)
}

func clusterRef(name string) capi.Ref {
	return capi.Ref{APIGroup: capi.Cluster.Group, Kind: capi.Cluster.Kind, Name: name}
}

func classRef(name string) capi.Ref {
	return capi.Ref{APIGroup: capi.ClusterClass.Group, Kind: capi.ClusterClass.Kind, Name: name}
}

// unrendered says why a Cluster has no parts to check.
func unrendered(o report.Object, source *inputObject, err error) report.Object {
	f := report.Finding{Severity: report.Error, Message: err.Error(), Location: o.Location}
	o.Verdict = string(preflight.Denied)
	switch {
	case errors.Is(err, preflight.ErrClassIncomplete):
		f.Reason, f.Message = preflight.ReasonTemplateNotFound, f.Message+", neither in the input nor in the cluster"
	case errors.Is(err, preflight.ErrInvalidVariables):
		f.Reason = "InvalidVariables"
	case errors.Is(err, preflight.ErrPatchFailed):
		f.Reason = "PatchFailed"
	case errors.Is(err, preflight.ErrExternalPatches):
		o.Verdict, f.Severity, f.Reason = string(preflight.Unchecked), report.Unchecked, "ExternalPatches"
		f.Message += "; once the Cluster is applied, kubectl capiguard check cluster/" + o.Name + " checks what was rendered"
	default:
		cause, why := preflight.Explain(err)
		o.Verdict, f.Severity, f.Reason, f.Message = string(preflight.Unchecked), report.Unchecked, string(cause), "its topology was not rendered: "+why
	}
	if o.Findings = unsubstituted(source, f.Message, nil); o.Findings == nil {
		o.Findings = []report.Finding{f}
	}
	return o
}

// previewPart says what the topology controller will do to a live owner. It
// never edits a template's spec: it makes a new template, which is a rollout.
func (n *namespace) previewPart(ctx context.Context, o *report.Object, part preflight.Part) {
	next, err := withDefaults(ctx, applied(ctx, part.Owner, part.Live))
	for _, template := range part.Templates {
		stored := capi.New(template.GroupVersionKind())
		if err == nil {
			err = client.IgnoreNotFound(n.Client.Get(ctx, client.ObjectKeyFromObject(template), stored))
		}
		if err == nil && (stored.GetName() == "" || specOf(applied(ctx, template, stored)).differsFrom(specOf(stored))) {
			ref := capi.KindOf(next).InfrastructureRef
			if capi.BootstrapRef(next) == capi.RefTo(template) {
				ref = capi.KindOf(next).BootstrapRef
			}
			err = unstructured.SetNestedField(next.Object, "rotated", ref.Child("name").Names()...)
		}
	}
	if err != nil {
		leftUnchecked(o, err, notPreviewed)
		return
	}
	n.preview(ctx, o, part.Live, part.Owner, next)
}
