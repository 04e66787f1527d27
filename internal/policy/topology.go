package policy

import (
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

// StoredTopology is what a Cluster renders without a write. It is zero for a new Cluster.
type StoredTopology struct {
	preflight.Rendering
	// err is why it could not be rendered.
	err error
	// published is the Cluster's MachinesAdmissible, if that is current.
	published *metav1.Condition
}

// NewStoredTopology takes the outcome of rendering a stored Cluster.
func NewStoredTopology(cluster *clusterv1.Cluster, rendering preflight.Rendering, err error) StoredTopology {
	return StoredTopology{rendering, err, capi.CurrentOf(cluster, cluster.Status.Conditions, preflight.ConditionType)}
}

// Part returns the pool of that name, or the control plane for "". It is nil if there is none.
func (t StoredTopology) Part(pool string) *preflight.Part {
	if i := slices.IndexFunc(t.Parts, func(part preflight.Part) bool { return part.Pool == pool }); i >= 0 {
		return &t.Parts[i]
	}
	return nil
}

// DecidePart says what the verdicts on the clones of one part do to a write of the Cluster, which has excuse.
func (t StoredTopology) DecidePart(pool string, after preflight.Result, excuse string, check Check) Decision {
	findings := Findings{After: after, Excuse: excuse, Published: t.published}
	if t.err != nil {
		findings.Before = Unrendered(t.err)
	} else if old := t.Part(pool); old != nil {
		findings.Before = probing(check, old.Subject)
	}
	return Decide(findings)
}

// DecideObject does the same for the dry run of a rendered object. Try dry-runs the creation of one.
func (t StoredTopology) DecideObject(
	object preflight.Rendered, after preflight.Finding, excuse string, try func(preflight.Rendered) preflight.Finding,
) Decision {
	findings := Findings{After: preflight.Result{after}, Excuse: excuse}
	if t.err != nil {
		findings.Before = Unrendered(t.err)
	} else if i := slices.IndexFunc(t.Objects, func(old preflight.Rendered) bool { return old.String() == object.String() }); i >= 0 {
		findings.Before = func([]preflight.Role) preflight.Result { return preflight.Result{try(t.Objects[i])} }
	}
	return Decide(findings)
}

// Unrendered returns the [Findings.Before] of a topology that could not be rendered.
// If Cluster API could not render it either, it made no machines.
func Unrendered(err error) func([]preflight.Role) preflight.Result {
	f := preflight.Finding{Verdict: preflight.Unchecked}
	f.Cause, f.Detail = preflight.Explain(err)
	if errors.Is(err, preflight.ErrClassIncomplete) || errors.Is(err, preflight.ErrInvalidVariables) ||
		errors.Is(err, preflight.ErrPatchFailed) {
		f.Verdict = preflight.Denied
	}
	return func(roles []preflight.Role) (result preflight.Result) {
		for _, f.Role = range roles {
			result = append(result, f)
		}
		return result
	}
}
