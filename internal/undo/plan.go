// Package undo takes an object back to a revision of its history, or a whole cluster back to a time.
// It works out a before and an after, which the rules, the policy and the plan judge like any other change.
package undo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/internal/timeline"
)

// Refusal is an undo that cannot or should not be done.
type Refusal = timeline.Refusal

var refuse = timeline.Refuse

// Options are the user's choices.
type Options struct {
	// To is the revision to restore. Zero means the one before the newest.
	To             int64
	InPlaceOnly    bool
	AllowDowngrade bool
	// Force goes ahead although the clones are Denied.
	Force bool

	// controlPlaneKeepsVersion says that the workers' version must stay too.
	controlPlaneKeepsVersion bool
}

// Plan is an undo that is ready to be written.
type Plan struct {
	From, To int64
	// Changes are what will happen to the object, and can hold secrets. With none, there is nothing to write.
	Changes []history.Change
	// Object is the one that is undone, and Restored is what it will be.
	Object, Restored *unstructured.Unstructured
	// Before and After are the object to write: that one, or an owner's Cluster.
	Before, After *unstructured.Unstructured
	Warnings      []string
	// Unrestorable is what the user asked for and the undo will not do.
	Unrestorable []string
	// Paused names what keeps the undo from reaching any Machine, or is "".
	Paused string
	// Deleted is set if To is a revision of a deleted object. If the undo Creates that again, Object and Before are its tombstone's.
	// Otherwise they are the object that has been created under its name since.
	Deleted *timeline.Deletion
	Creates bool
	// First bring back what the undo of one object makes it refer to.
	First []*Plan
	// IsChecked says that the result has been judged as admission would. Any other plan is for [ReviewSteps].
	IsChecked bool

	// findings are what Warnings tell of, in the words that the server would use.
	findings []string
	// touches are the classes or Clusters that [ReconcileTopologies] writes to.
	touches []graph.Key
}

// Steps are the writes that the plan takes, in order.
func (p *Plan) Steps() []*Plan { return append(slices.Clone(p.First), p) }

// Repeats reports whether a warning from the API server only says again what Warnings do.
func (p *Plan) Repeats(warning string) bool {
	return slices.ContainsFunc(p.findings, func(finding string) bool { return strings.Contains(warning, finding) })
}

// ChangesSpec is false for a plan that only gives an object back to Helm.
func (p *Plan) ChangesSpec() bool {
	return slices.ContainsFunc(p.Changes, func(c history.Change) bool { return c.Path[0] == "spec" })
}

// Rollout reports whether Machines will become out of date.
func (p *Plan) Rollout() bool {
	return slices.ContainsFunc(p.Changes, func(c history.Change) bool { return c.Effect == history.Rollout })
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// lose notes something that the user asked for and cannot have.
func (p *Plan) lose(format string, args ...any) {
	p.Unrestorable = append(p.Unrestorable, fmt.Sprintf(format, args...))
}

// planner works out one Plan.
type planner struct {
	Plan
	options Options
	archive *timeline.Archive
	client  client.Client
	name    string
	kind    *kinds.Kind
	history *history.History
	// undone are the revisions after To, the newest first, and difference is what taking them back changes.
	undone     []history.Entry
	difference history.Difference
	// leftOut says what stays as it is by design: by the user's choice, or because a controller wrote it.
	leftOut []string
	// byProvider are those of its fields that the object's own controller wrote.
	byProvider []string
	// keepsVersion says that a control plane's version stays: this one's, or for workers their cluster's.
	keepsVersion bool
	// clusters may have the object's secrets, besides those that use it now.
	clusters []graph.Key
	// broughtBack are the deleted objects that First restores, or that are there again as they were.
	broughtBack []graph.Key
}

func newPlanner(archive *timeline.Archive, object *timeline.Object, options Options) *planner {
	return &planner{
		Plan:    Plan{Object: object.Unstructured, Before: object.Unstructured, From: object.Newest(), To: cmp.Or(options.To, object.Newest()-1)},
		options: options, archive: archive, client: archive.Client,
		name: object.Short(), kind: object.Kind(), history: object.History,
		keepsVersion: options.controlPlaneKeepsVersion && object.Kind().Role == kinds.Workers,
	}
}

// Prepare plans the undo of one object, or returns a Refusal. It writes nothing.
func Prepare(
	ctx context.Context, archive *timeline.Archive, prober *probe.Prober, object *timeline.Object, options Options,
) (*Plan, error) {
	p := newPlanner(archive, object, options)
	if err := p.choose(ctx); err != nil {
		return nil, err
	}
	if len(p.Changes) == 0 {
		if stays := slices.Concat(p.Unrestorable, p.leftOut); len(stays) > 0 {
			return nil, refuse("nothing of revision %d can be restored: %s", p.To, strings.Join(stays, "; "))
		}
		return &p.Plan, nil
	}
	p.Warnings = append(p.Warnings, p.leftOut...)
	if err := p.routeThroughTopology(ctx); err != nil {
		return nil, err
	}
	if err := p.bringBackTargets(ctx, object.EndOf(p.To)); err != nil {
		return nil, err
	}
	p.setCause(p.name)
	if p.kind.IsOwner() {
		p.bringBackMissing(ctx, p.Restored)
		if err := p.checkOwner(ctx, prober); err != nil {
			return nil, err
		}
	} else if !p.kind.Content.Reconciled {
		p.checkUsers(ctx)
	}
	p.warnOfAppliers()
	return &p.Plan, nil
}

// finish completes a plan that has changes. What names the undo in its cause.
func (p *planner) finish(what string) {
	p.setCause(what)
	p.warnOfAppliers()
}

func (p *planner) setCause(what string) {
	// The server may see a denial that the caller has no right to find, so Force alone decides.
	cause := capi.UndoCause(what, p.From, p.To, p.options.Force)
	if p.Deleted != nil {
		cause = capi.UndoDeletionCause(what, p.To, p.options.Force)
	}
	annotate(p.After, history.CauseAnnotation, cause)
}

// warnOfAppliers says what the tool that applies the object will do next.
func (p *Plan) warnOfAppliers() {
	isReverted := false
	for _, tool := range policy.GitOpsTools {
		if tool.Reverts(p.Before) {
			isReverted = true
			p.warn("%s manages %s and will revert this undo; commit what --dry-run -o yaml prints", tool.Name, capi.Short(p.Before))
		}
	}
	release := policy.HelmRelease(p.Before)
	if release == "" || isReverted {
		return
	}
	next := "leaves this undo in place, but for the fields that it changes"
	if p.applier().Operation == metav1.ManagedFieldsOperationApply {
		next = "applies the chart and its values over this undo, and leaves alone what they lack"
	}
	p.warn("Helm does not know of this undo. The next upgrade of its release %s %s. If the change came from there, "+
		"take it back there too, or use helm rollback: Helm then adopts what the undo has created", release, next)
}

// Kept returns a Refusal that lists the revisions of h, unless this is one of them.
func Kept(h *history.History, revision int64) error {
	var numbers []string
	for _, entry := range slices.Backward(h.Revisions) {
		if entry.Revision == revision {
			return nil
		}
		numbers = append(numbers, fmt.Sprint(entry.Revision))
	}
	return refuse("revision %d is not kept; these are: %s", revision, strings.Join(numbers, ", "))
}
