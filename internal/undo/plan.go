// Package undo takes an object back to a revision of its history, or a whole cluster back to a time.
package undo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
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

	// findings are those that Warnings tell of, in the words that the server would use.
	findings []string
	// touches are the classes or Clusters that [ReconcileTopologies] writes to.
	touches []*unstructured.Unstructured
}

// Repeats reports whether a warning from the API server only says again what Warnings do.
func (p *Plan) Repeats(warning string) bool {
	return slices.ContainsFunc(p.findings, func(finding string) bool { return strings.Contains(warning, finding) })
}

// Rollout reports whether Machines will become out of date.
func (p *Plan) Rollout() bool { return slices.ContainsFunc(p.Changes, isRollout) }

func isRollout(c history.Change) bool { return c.Effect == history.Rollout }

// planner works out one Plan.
type planner struct {
	Plan
	Options
	client  client.Client
	prober  *probe.Prober
	kind    *kinds.Kind
	history *history.History
	// owner is as it is, and restored as it will be. Either may be a Cluster, a class or a template too.
	owner, restored *unstructured.Unstructured
	// cluster is nil if there is none, or if errCluster says why it could not be read.
	cluster    *clusterv1.Cluster
	errCluster error
	// leftOut says what stays as it is because the user chose so.
	leftOut []string
	// controlPlaneKeepsVersion is for workers, whose version then stays too.
	controlPlaneKeepsVersion bool
	// versionKept says that the Kubernetes version differs from the revision's, and stays.
	versionKept bool

	classChangedSinceRevision bool
}

// Prepare plans the undo of one object, or returns a Refusal. It writes nothing.
func Prepare(ctx context.Context, c client.Client, prober *probe.Prober, object *timeline.Object, options Options) (*Plan, error) {
	p := newPlanner(c, prober, object, options)
	if err := p.choose(ctx); err != nil {
		return nil, err
	}
	if stays := slices.Concat(p.Unrestorable, p.leftOut); len(p.Changes) == 0 && len(stays) > 0 {
		return nil, refuse("nothing of revision %d can be restored: %s", p.Plan.To, strings.Join(stays, "; "))
	}
	if p.Warnings = append(p.Warnings, p.leftOut...); len(p.Changes) == 0 {
		return &p.Plan, nil
	}
	if !p.kind.IsOwner() {
		p.checkUsers(ctx)
		p.warnOfGitOps()
		return &p.Plan, p.setCause(ctx)
	}

	// The Cluster only sharpens the checks, so a caller who may not read it can still undo.
	p.cluster, p.errCluster = fleet.Live{Reader: c}.ClusterOf(ctx, p.owner)
	for _, step := range []func(context.Context) error{p.routeThroughTopology, p.checkSelector, p.checkTemplates, p.setCause, p.checkClones} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	p.warnOfInconsistency(ctx)
	p.warnOfPause()
	p.warnOfGitOps()
	return &p.Plan, nil
}

func newPlanner(c client.Client, prober *probe.Prober, object *timeline.Object, options Options) *planner {
	p := &planner{Options: options, client: c, prober: prober, kind: object.Kind(), history: object.History, owner: object.Unstructured}
	p.Object, p.Restored, p.Before, p.After = p.owner, p.owner, p.owner, p.owner
	return p
}

func (p *planner) setCause(context.Context) error {
	// The server may see a denial that the caller has no right to find, so Force alone decides.
	cause := capi.UndoCause(capi.Short(p.owner), p.From, p.Plan.To, p.Force)
	return unstructured.SetNestedField(p.After.Object, cause, "metadata", "annotations", history.CauseAnnotation)
}

// choose picks the revision, and works out the object as that leaves it.
func (p *planner) choose(ctx context.Context) error {
	if p.owner.GetDeletionTimestamp() != nil {
		return refuse("%s is being deleted", capi.Short(p.owner))
	}
	p.From = p.history.Revisions[0].Revision
	p.Plan.To = cmp.Or(p.Options.To, p.From-1)
	if p.Options.To == 0 && len(p.history.Revisions) == 1 {
		return refuse("%s has no earlier revision: only %d is kept", capi.Short(p.owner), p.From)
	}
	if err := Kept(p.history, p.Plan.To); err != nil {
		return err
	}
	for _, entry := range p.history.Revisions {
		if entry.Revision > p.Plan.To && entry.PriorAPIVersion != "" {
			return refuse("revision %d was recorded in %s, whose fields differ; see it with history --revision, and restore it by hand", p.Plan.To, entry.PriorAPIVersion)
		}
	}
	difference, err := p.history.Between(p.From, p.Plan.To)
	switch {
	case errors.Is(err, history.ErrLost):
		return refuse("%v", err)
	case err != nil:
		return err
	case p.kind.IsOwner():
		err = p.chooseInOwner(ctx, difference)
	case len(difference.Changes) > 0:
		err = p.chooseContent(ctx)
	}
	return cmp.Or(err, p.applyChanges())
}

func (p *planner) applyChanges() (err error) {
	p.restored = p.owner.DeepCopy()
	for _, change := range p.Changes {
		err = errors.Join(err, change.Apply(p.restored.Object))
	}
	p.Restored, p.After = p.restored, p.restored.DeepCopy()
	return err
}

func (p *planner) chooseInOwner(ctx context.Context, difference history.Difference) error {
	changes := p.revealChanges(ctx, difference.Changes)
	isBootstrap := func(field string) bool { return p.kind.Has(kinds.Path(field).Names(), kinds.Secret) }
	for _, field := range difference.AlsoChanged {
		switch {
		case isBootstrap(field):
		case p.InPlaceOnly && (field == string(p.kind.RolloutAfter) || p.kind.Rolls(kinds.Path(field).Names(), p.owner.Object)):
			p.leftOut = append(p.leftOut, field+notInPlace)
		default:
			p.lose(field + notKept)
		}
	}
	if i := slices.IndexFunc(difference.AlsoChanged, isBootstrap); i >= 0 && capi.TopologyOwned(p.owner) {
		if !p.InPlaceOnly {
			return p.refuseThroughTopology([]string{difference.AlsoChanged[i] + " comes from " + inClassOrVariables})
		}
		p.leftOut = append(p.leftOut, difference.AlsoChanged[i]+notInPlace)
	} else if i >= 0 {
		lostBefore := len(p.Unrestorable)
		bootstrap, err := p.bootstrapChanges(ctx, difference.AlsoChanged[i])
		if err != nil {
			return err
		}
		// Values that are lost do not matter if --in-place-only would leave them out anyway.
		if len(p.Unrestorable) > lostBefore && p.InPlaceOnly && p.rolledSince(difference.AlsoChanged[i]) {
			p.Unrestorable, p.leftOut = p.Unrestorable[:lostBefore], append(p.leftOut, difference.AlsoChanged[i]+notInPlace)
		}
		changes = append(changes, bootstrap...)
	}
	for _, change := range changes {
		switch {
		case p.InPlaceOnly && isRollout(change):
			p.leftOut = append(p.leftOut, change.Field()+notInPlace)
		case p.kind.KubernetesVersion.Covers(change.Path) && p.keepVersion(ctx, p.kind.KubernetesVersion, unquoted(change.To)):
		default:
			p.Changes = append(p.Changes, change)
		}
	}
	return nil
}

const (
	notKept    = " has changed since and cannot be restored: its values are not kept"
	notInPlace = " stays as it is, because of --in-place-only"
)

// lose notes something that the user asked for and cannot have.
func (p *planner) lose(why string) { p.Unrestorable = append(p.Unrestorable, why) }

func unquoted(value []byte) string { return strings.Trim(string(value), `"`) }

// Kept returns a Refusal that lists the revisions of h, unless this is one of them.
func Kept(h *history.History, revision int64) error {
	if _, kept := h.Entry(revision); kept {
		return nil
	}
	var numbers []string
	for _, entry := range slices.Backward(h.Revisions) {
		numbers = append(numbers, fmt.Sprint(entry.Revision))
	}
	return refuse("revision %d is not kept; these are: %s", revision, strings.Join(numbers, ", "))
}

func (p *planner) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}
