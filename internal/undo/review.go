package undo

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/check"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/memo"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// Review is what check says of the state that some steps lead to.
type Review struct {
	// Effects has a line for each object whose Machines are touched.
	Effects []string
	// Machines counts what becomes of them.
	Machines report.Counts
	// Destroys says that Machines are replaced or deleted, or that a pool is deleted, even one with no Machine.
	Destroys bool
	Warnings []string
}

// ReviewSteps judges the planned state as check would. It refuses an error that the steps bring in, unless the options excuse it.
func ReviewSteps(ctx context.Context, c client.Client, prober *probe.Prober, steps []*Plan, options Options) (*Review, error) {
	checkState := func(state func(*Plan) *unstructured.Unstructured) *report.Report {
		input := &manifest.Input{}
		for _, step := range steps {
			// An edit by hand to what a topology maintains replaces no Machine, and check renders that object itself.
			if object := state(step); object != nil && (object.GroupVersionKind() == capi.Cluster || !capi.TopologyOwned(object)) {
				input.Documents = append(input.Documents, &manifest.Document{Object: object})
			}
		}
		if input.Documents == nil {
			return &report.Report{}
		}
		run := &check.Run{Client: memo.Client(c), Prober: prober, Replace: true, Progress: func(string, int, int) {}}
		return run.Files(ctx, input)
	}
	planned, present := checkState(func(step *Plan) *unstructured.Unstructured { return step.After }), &report.Report{}
	if planned.Count(finding.Error) > 0 {
		present = checkState(func(step *Plan) *unstructured.Unstructured {
			if step.Creates {
				return nil
			}
			return step.Before
		})
	}
	return review(steps, present, planned, options)
}

// WouldGoThrough reports whether a plan would be written whole and without --force, by a caller who has the rights,
// and leave no template of the object missing.
func (p *Plan) WouldGoThrough(ctx context.Context, c client.Client, prober *probe.Prober) bool {
	if len(p.Changes) == 0 || len(p.Unrestorable) > 0 {
		return false
	}
	for _, key := range graph.Targets(p.Restored) {
		isCreated := slices.ContainsFunc(p.First, func(step *Plan) bool { return graph.KeyOf(step.Object) == key })
		if kinds.IsTemplate(key.Kind) && !capi.TopologyOwned(p.Object) && !isCreated && isGone(ctx, c, key) {
			return false
		}
	}
	if !p.IsChecked {
		if _, err := ReviewSteps(ctx, c, prober, p.Steps(), Options{}); err != nil {
			return false
		}
	}
	dryRun := client.NewDryRunClient(c)
	err := TrySteps(ctx, p.Steps(), func(ctx context.Context, step *Plan, _ bool) error {
		if step.Creates {
			return step.create(ctx, dryRun, true)
		}
		// It asks for no resourceVersion, since the status of an owner in trouble changes all the time.
		return dryRun.Patch(ctx, step.After.DeepCopy(), client.MergeFrom(step.Before), client.FieldOwner(FieldManager))
	})
	if err == nil {
		return true
	}
	cause, _ := preflight.Explain(err)
	return cause == preflight.NoRights
}

// review compares check's reports on the objects before and after the steps.
func review(steps []*Plan, present, planned *report.Report, options Options) (*Review, error) {
	r := &Review{}
	var errs []string
	// What lacked a template was broken already.
	onlyAddsTemplates := len(steps) > 0 &&
		!slices.ContainsFunc(steps, func(step *Plan) bool { return !step.Creates || !kinds.IsTemplate(step.Object.GetKind()) })
	hint := " (--force goes ahead anyway)"
	for _, object := range append(planned.Objects, report.Object{Findings: planned.Findings}) {
		if change := object.Change; change != nil && (change.Counts != report.Counts{} || change.Deletes()) {
			r.Effects = append(r.Effects, object.Title()+": "+change.String())
			r.Machines = r.Machines.Plus(change.Counts)
			r.Destroys = r.Destroys || change.Deletes() || change.Counts.Replace+change.Counts.Delete > 0
		}
		for _, f := range object.Findings {
			message := f.Message
			if object.Kind != "" {
				message = object.Title() + ": " + message
			}
			isExcused := options.Force || onlyAddsTemplates && f.Reason != rules.Rejected ||
				f.Excuse != "" || options.AllowDowngrade && f.Reason == rules.Downgrade
			switch {
			case f.Reason == rules.TemplateEdited, f.Reason == rules.ReplicasFightAutoscaler, f.Reason == check.ReasonNothingToCheck:
			case f.Severity == finding.Error && !isExcused && !hasFinding(present, object.Title(), f.Reason):
				errs = append(errs, message)
				if f.Reason == rules.Rejected {
					hint = ""
				}
			default:
				if slices.Contains(rules.Reasons(), f.Reason) {
					message = string(f.Reason) + ": " + message // The name leads to the rule's entry in the manual.
				}
				r.Warnings = append(r.Warnings, message)
				for _, step := range steps {
					step.findings = append(step.findings, f.Message)
				}
			}
		}
	}
	lacksRights := false
	for _, skipped := range planned.Skipped {
		if skipped.Reason == report.SkippedRight {
			r.Warnings, lacksRights = append(r.Warnings, "not checked: "+skipped.Name), true
		}
	}
	if cluster := stepOf(steps, capi.Cluster); cluster != nil && lacksRights {
		r.addUnseenPools(cluster, planned)
	}
	if errs != nil {
		return r, refuse("nothing was written, since the result would not work%s:\n  %s", hint, strings.Join(errs, "\n  "))
	}
	return r, nil
}

// addUnseenPools names the pools that leave a topology and are not in the plan, since the caller may not list MachineDeployments.
func (r *Review) addUnseenPools(cluster *Plan, planned *report.Report) {
	entries := graph.Topology.Child(kinds.MachineDeployment.Topology.Entry)
	pools, _ := entries.In(cluster.Before.Object).([]any)
	for _, pool := range pools {
		name := pool.(map[string]any)["name"]
		isPlanned := slices.ContainsFunc(planned.Objects, func(o report.Object) bool { return o.Change.Deletes() && o.Change.Name == name })
		if !isPlanned && itemWith(entries.In(cluster.After.Object), "name", name) == nil {
			effect := fmt.Sprintf("%s: deletes %s and its Machines, which could not be counted", capi.Title(cluster.Before), name)
			r.Effects, r.Destroys = append(r.Effects, effect), true
		}
	}
}

func hasFinding(in *report.Report, title string, reason finding.Reason) bool {
	return slices.ContainsFunc(in.Objects, func(object report.Object) bool {
		return object.Title() == title && slices.ContainsFunc(object.Findings, func(f finding.Finding) bool { return f.Reason == reason })
	})
}
