package check

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/offline"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

// Offline is [Run.Input] with no management cluster: the base stands for what is live. It sets the run's Client and Prober.
func (r *Run) Offline(ctx context.Context, in *manifest.Input, prune bool, schemas offline.Schemas) (*report.Report, error) {
	var base []*manifest.Document
	if in.Base != nil {
		base = in.Base.Documents
	}
	options := r.offlineOptions(base, in.Documents)
	options.Schemas = schemas
	server, err := offline.New(options)
	if err != nil {
		return nil, err
	}
	r.Client, r.Prober, r.offline = server, probe.New(server, server, preflight.Options{Timeout: ProbeTimeout}), server

	out := r.Input(ctx, in, prune)
	out.Findings = append(out.Findings, r.invalidBase(in)...)
	// The user asked for a check without those answers, so they change no exit code. But a limit on the plan needs the plan.
	needsCluster := func(f finding.Finding) bool { return f.Reason == finding.Reason(preflight.Offline) }
	out.Findings = slices.DeleteFunc(out.Findings, needsCluster)
	for i, o := range out.Objects {
		if isUnrendered := o.Kind == graph.ClusterKind.Kind && o.Part == ""; !isUnrendered || !r.LimitsPlan {
			out.Objects[i].Findings = slices.DeleteFunc(o.Findings, needsCluster)
		}
	}
	state := "how the live objects differ from the base"
	if in.Base == nil {
		state = "any change to live objects: with no base, all is planned as new"
	}
	for _, untried := range append(server.Untried(), state) {
		out.Skip(report.SkippedOffline, untried)
	}
	return out, nil
}

// invalidBase has a finding for each object that the change reaches, and whose base cannot have been applied. An older version may be live.
func (r *Run) invalidBase(in *manifest.Input) (findings []finding.Finding) {
	if in.Base == nil {
		return nil
	}
	now := r.byKey(in.Documents)
	for _, d := range in.Base.Documents {
		key := r.keyOf(d.Object)
		if !inClusterAPI(key) || !r.reaches(key) {
			continue
		}
		if err := convert.Validate(d.Object); err != nil {
			f := warningAt(new(d.Location()), reasonBaseUnreadable, fmt.Sprintf("%s counts as not live, since in the base %v", key, err))
			if now[key] == nil || r.LimitsPlan {
				f.Severity = finding.Unchecked // The plan has no word of its deletion, or of its rollout.
			}
			findings = append(findings, f)
		}
	}
	return findings
}

func (r *Run) offlineOptions(base, input []*manifest.Document) offline.Options {
	options := offline.Options{Base: map[graph.Key]*unstructured.Unstructured{}, Referred: sets.New[schema.GroupKind]()}
	references := newDependencies()
	for _, d := range base {
		key, applied := r.keyOf(d.Object), d.Object
		if d.IsFromChart() && applied.GetAnnotations()[policy.HelmKeepAnnotation] != "" {
			applied = applied.DeepCopy() // That annotation counts only on an object that Helm has marked.
			applied.SetAnnotations(labels.Merge(applied.GetAnnotations(), labels.Set{policy.HelmReleaseAnnotation: "unknown"}))
		}
		if options.Base[key] = applied; inClusterAPI(key) {
			references.add(key, applied)
		}
	}
	options.Elsewhere = sets.KeySet(references.usedBy)
	for _, d := range slices.Concat(base, input) {
		options.Elsewhere.Delete(r.keyOf(d.Object))
		for _, ref := range referencesIn(d.Object.Object["spec"]) {
			options.Referred.Insert(schema.GroupKind{Group: ref.APIGroup, Kind: ref.Kind})
		}
		kind := d.Object.GroupVersionKind()
		options.Kinds = append(slices.DeleteFunc(options.Kinds, func(known schema.GroupVersionKind) bool { return known == kind }), kind)
	}
	return options
}
