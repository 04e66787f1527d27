// Package undo takes an owner back to a revision of its history.
package undo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/probe"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Refusal is an undo that cannot or should not be done.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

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
	// Changes are what will happen to the owner. With none, there is nothing to write.
	Changes []history.Change
	// Before and After are the object to write: the owner, or its Cluster.
	Before, After *unstructured.Unstructured
	Warnings      []string

	// Paused names what keeps the undo from reaching any Machine, or is "".
	Paused string

	// findings are those that Warnings tell of, in the words that the server would use.
	findings []string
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
	// owner is as it is, and restored as it will be.
	owner, restored *unstructured.Unstructured
	// cluster is nil if there is none, or if errCluster says why it could not be read.
	cluster    *clusterv1.Cluster
	errCluster error
	// leftOut says what differs from the revision and stays as it is.
	leftOut []string

	classChangedSinceRevision bool
}

// Prepare plans an undo, or returns a Refusal. It writes nothing.
func Prepare(ctx context.Context, c client.Client, prober *probe.Prober, owner *unstructured.Unstructured, h *history.History, options Options) (*Plan, error) {
	p := &planner{Options: options, client: c, prober: prober, kind: capi.KindOf(owner), history: h, owner: owner}
	if owner.GetDeletionTimestamp() != nil {
		return nil, refuse("%s is being deleted", capi.Short(owner))
	}
	p.Before, p.After = owner, owner
	if err := p.choose(); err != nil || len(p.Changes) == 0 {
		return &p.Plan, err
	}
	p.restored = owner.DeepCopy()
	for _, change := range p.Changes {
		if err := change.Apply(p.restored.Object); err != nil {
			return nil, err
		}
	}
	p.After = p.restored.DeepCopy()

	// The Cluster only sharpens the checks, so a caller who may not read it can still undo.
	p.cluster, p.errCluster = fleet.Live{Reader: c}.ClusterOf(ctx, owner)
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

func (p *planner) setCause(context.Context) error {
	// The server may see a denial that the caller has no right to find, so Force alone decides.
	cause := capi.UndoCause(capi.Short(p.owner), p.From, p.Plan.To, p.Force)
	return unstructured.SetNestedField(p.After.Object, cause, "metadata", "annotations", history.CauseAnnotation)
}

// choose picks the revision, and the changes that lead to it.
func (p *planner) choose() error {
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
	if err != nil {
		return err
	}
	inTopology := capi.TopologyOwned(p.owner)
	for _, field := range difference.AlsoChanged {
		if inTopology && !p.InPlaceOnly && field == string(p.kind.InlineBootstrap) {
			return p.refuseThroughTopology([]string{field + " comes from " + inClassOrVariables})
		}
		p.leftOut = append(p.leftOut, field+" has changed since and cannot be restored: its values are not kept")
	}
	for _, change := range difference.Changes {
		switch {
		case p.InPlaceOnly && isRollout(change):
			p.leftOut = append(p.leftOut, change.Field()+" stays as it is, because of --in-place-only")
		case p.kind.Role == kinds.ControlPlane && p.kind.KubernetesVersion.Covers(change.Path) && !p.AllowDowngrade && !inTopology:
			p.leftOut = append(p.leftOut, p.versionStays(unquoted(change.From), unquoted(change.To)))
		default:
			p.Changes = append(p.Changes, change)
		}
	}
	if len(p.Changes) == 0 && len(p.leftOut) > 0 {
		return refuse("nothing of revision %d can be restored: %s", p.Plan.To, strings.Join(p.leftOut, "; "))
	}
	p.Warnings = p.leftOut
	return nil
}

func (p *planner) versionStays(present, then string) string {
	why := "Kubernetes does not support a downgrade of a control plane"
	if p.kind.Cloner == kinds.ByKubeadm {
		why = "kubeadm does not support a downgrade"
	}
	from, errFrom := version.ParseSemantic(present)
	to, errTo := version.ParseSemantic(then)
	if errFrom == nil && errTo == nil && from.LessThan(to) {
		why = "an undo does not upgrade a control plane"
	}
	return fmt.Sprintf("the version stays at %s and does not go back to %s: %s (--allow-downgrade restores it anyway)", present, then, why)
}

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
