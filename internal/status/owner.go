package status

import (
	"context"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/preflight"
)

// evidence is what has been read for the whole survey.
func (j *clusterJudge) evidence(owner *unstructured.Unstructured) convergence.Evidence {
	e := convergence.Evidence{
		Cluster: j.cluster, Machines: j.found.machines[identityOf(owner)], MachineSets: j.found.sets[identityOf(owner)], ExpiredLeases: j.found.expired,
		Now: j.ServerTime(), HealthChecks: j.found.healthChecks[j.identity()], HealthChecksRead: j.found.healthChecks != nil,
	}
	e.DisagreedFor = policy.DisagreedFor(owner, e.Machines, e.Now, e.Now)
	// A set goes on reporting a skew for a while after the control plane's version has ended it.
	isOwn := func(f finding.Finding) bool { return f.Object == graph.KeyOf(owner) }
	e.Skewed = slices.ContainsFunc(slices.Concat(j.standing.Errors, j.standing.Warnings), func(f finding.Finding) bool { return isOwn(f) && f.Reason == rules.VersionSkew })
	if i := slices.IndexFunc(j.standing.Errors, isOwn); i >= 0 {
		e.Inconsistency = j.standing.Errors[i].String()
	}
	return e
}

func (j *clusterJudge) owner(ctx context.Context, owner *unstructured.Unstructured) (Owner, error) {
	e := j.evidence(owner)
	// Probes are sent only where they can change the verdict.
	ifDenied := e
	ifDenied.Admissible = &metav1.Condition{Status: metav1.ConditionFalse}
	templates, _ := fleet.ReadAll(ctx, j.Client, j.Namespace, capi.TemplateRefs(owner)) // The probe explains one that cannot be read.
	if complete := len(templates) == len(capi.TemplateRefs(owner)); !complete || convergence.Judge(owner, ifDenied).Root.Obstacle == convergence.CloneDenied {
		owner, e.Admissible = j.admissible(ctx, j.found, j.cluster, owner, complete)
	}
	verdict := convergence.Judge(owner, e)
	if verdict.Reason.Status() == metav1.ConditionFalse {
		j.followTrail(ctx, &e)
		verdict = convergence.Judge(owner, e)
	}
	o := j.row(ctx, owner, capi.KindOf(owner).Role, j.underTopology(ctx, owner, verdict))
	o.Revision, o.Notes = revisionOf(owner), j.editedSince(ctx, owner, templates, e.Machines)
	if j.hasTopology() && capi.TopologyOwned(owner) && awaitsUpgrade(j.cluster, owner) && plan.IsDeferred(j.cluster, owner) {
		o.Notes = append(o.Notes, "its upgrade to "+j.cluster.Spec.Topology.Version+" is deferred, with every other change from its topology")
	}
	return o, ctx.Err()
}

// maxTrailed is how many of an owner's Machines are followed to their cause. The rest go by Cluster API's summary.
const maxTrailed = 100

// followTrail adds to the evidence what tells why Machines are held up, and the objects that more names.
func (j *clusterJudge) followTrail(ctx context.Context, e *convergence.Evidence, more ...capi.Ref) {
	var unread error
	if e.Objects, unread = fleet.ReadAll(ctx, j.Client, j.Namespace, append(fleet.TrailOf(j.cluster, e.Machines, maxTrailed), more...)); unread != nil {
		_, why := preflight.Explain(unread)
		j.found.cannotSee("what the providers' own objects say, only Cluster API's summary: " + why)
	}
	for _, object := range e.Objects {
		for _, name := range rules.SecretNames(object) {
			// Few may read Secrets. Without that right, the config's own word stands.
			if secret, _ := j.found.evidence.Get(ctx, graph.Key{GroupKind: schema.GroupKind{Kind: "Secret"}, Namespace: j.Namespace, Name: name}); secret != nil {
				e.ExistingSecrets = append(e.ExistingSecrets, name)
			}
		}
	}
	if convergence.FullQuota(e.Admissible) != "" {
		e.RoomMayFree = fleet.RoomMayFree(ctx, j.Client, j.Namespace)
	}
}

func (j *clusterJudge) row(ctx context.Context, object *unstructured.Unstructured, role kinds.Role, verdict convergence.Verdict) Owner {
	if role == kinds.ControlPlane {
		j.controlPlaneProgress = verdict.Since
	} else if verdict.Reason == convergence.Bootstrapping || verdict.Root.Obstacle == convergence.AwaitsControlPlane {
		verdict.Since = latest(verdict.Since, j.controlPlaneProgress, j.controlPlaneMachinesProgress())
	}
	j.progress = latest(j.progress, verdict.Since)
	o := Owner{Kind: object.GetKind(), Name: object.GetName(), Short: capi.Short(object), Role: role, Counts: verdict.Counts, State: j.stateOf(ctx, verdict, object)}
	if verdict.Old.Current > 0 {
		o.Old, o.New = &verdict.Old, &verdict.New
	}
	return o
}

// controlPlaneMachinesProgress serves a survey of one pool, which has not judged the control plane.
func (j *clusterJudge) controlPlaneMachinesProgress() (progress time.Time) {
	if j.cluster == nil {
		return progress
	}
	ref := j.cluster.Spec.ControlPlaneRef
	for _, machine := range j.found.machines[identity{ref.Kind, j.Namespace, ref.Name}] {
		progress = latest(progress, machine.CreationTimestamp.Time, ptr.Deref(machine.DeletionTimestamp, metav1.Time{}).Time)
	}
	return progress
}

// revisionOf counts a change that got past our server, as history does.
func revisionOf(owner *unstructured.Unstructured) int64 {
	if object := timeline.Open(owner); object.Err == nil {
		return object.Newest()
	}
	number, _ := strconv.ParseInt(owner.GetAnnotations()[history.RevisionAnnotation], 10, 64)
	return number
}
