package status

import (
	"context"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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

// judgeOwner judges an owner or a MachinePool.
func (j *clusterJudge) judgeOwner(ctx context.Context, owner *unstructured.Unstructured) Owner {
	kind, e := graph.OwnerKind(owner), j.evidence(owner)
	makesClones := capi.KindOf(owner) != nil
	templates, _ := fleet.ReadAll(ctx, j.client, j.Namespace, capi.TemplateRefs(owner)) // The probe explains one that cannot be read.
	hasTemplates := len(templates) == len(capi.TemplateRefs(owner))
	// Probes are sent only where they can change the verdict.
	ifDenied := e
	ifDenied.Admissible = &metav1.Condition{Status: metav1.ConditionFalse}
	if !hasTemplates || makesClones && convergence.Judge(owner, ifDenied).Root.Obstacle == convergence.CloneDenied {
		owner, e.Admissible = j.admissible(ctx, owner, hasTemplates)
	}
	v := convergence.Judge(owner, e)
	if v.Reason.Status() == metav1.ConditionFalse {
		trail := fleet.TrailOf(j.cluster, e.Machines, maxTrailed)
		if !makesClones {
			trail = append(trail, capi.RefAt(owner, kind.BootstrapRef), capi.RefAt(owner, kind.InfrastructureRef))
		}
		j.followTrail(ctx, trail, &e)
		v = convergence.Judge(owner, e)
	}
	v = j.underTopology(ctx, owner, v)

	if kind.Role == kinds.ControlPlane {
		j.controlPlaneProgress = v.Since
	} else if v.Reason == convergence.Bootstrapping || v.Root.Obstacle == convergence.AwaitsControlPlane {
		v.Since = latest(v.Since, j.controlPlaneProgress, j.controlPlaneMachinesProgress())
	}
	j.progress = latest(j.progress, v.Since)
	o := Owner{Kind: kind.Kind, Name: owner.GetName(), Short: capi.Short(owner), Role: kind.Role, Counts: v.Counts}
	o.State = j.withMissingInfrastructure(ctx, j.stateOf(ctx, v, owner))
	o.Notes = j.editedSince(ctx, owner, templates, e.Machines)
	o.Versions = ownerVersions(graph.ValueAt[string](owner, kind.KubernetesVersion), v.Old)
	for _, template := range templates {
		if capi.RefTo(template) == capi.RefAt(owner, kind.InfrastructureRefIn(owner.Object)) {
			o.Image = imageIn(template)
		}
	}
	if v.Old.Current > 0 {
		o.Old, o.New = &v.Old, &v.New
	}
	if j.hasTopology() && capi.TopologyOwned(owner) && j.awaitsUpgrade(owner) && plan.IsDeferred(j.cluster, owner) {
		o.Notes = append(o.Notes, "its upgrade to "+j.cluster.Spec.Topology.Version+" is deferred, with every other change from its topology")
	}
	if makesClones {
		o.Revision = revisionOf(owner)
	} else if len(e.Machines) == 0 && v.Desired > 0 {
		j.cannotSee("whether the Nodes of a MachinePool with no Machines of its own are healthy, only that they have joined")
	}
	return o
}

// evidence is what has been read for the whole survey.
func (j *clusterJudge) evidence(owner *unstructured.Unstructured) convergence.Evidence {
	key := graph.KeyOf(owner)
	e := convergence.Evidence{
		Cluster: j.cluster, Machines: j.machines[key], MachineSets: j.sets[key], ExpiredLeases: j.expiredLeases,
		Now: j.ServerTime(), HealthChecks: j.healthChecks, HealthChecksRead: j.healthChecksRead,
	}
	e.DisagreedFor = policy.DisagreedFor(owner, e.Machines, e.Now, e.Now)
	// A set goes on reporting a skew for a while after the control plane's version has ended it.
	isSkew := func(f finding.Finding) bool { return f.Object == key && f.Reason == rules.VersionSkew }
	e.Skewed = slices.ContainsFunc(slices.Concat(j.standing.Errors, j.standing.Warnings), isSkew)
	e.Inconsistency = j.standing.ErrorIn(key)
	return e
}

// maxTrailed is how many of an owner's Machines are followed to their cause. The rest go by Cluster API's summary.
const maxTrailed = 100

// followTrail adds to the evidence what tells why Machines are held up.
func (j *clusterJudge) followTrail(ctx context.Context, trail []capi.Ref, e *convergence.Evidence) {
	var unread error
	if e.Objects, unread = fleet.ReadAll(ctx, j.client, j.Namespace, trail); unread != nil {
		j.cannotSee("what the providers' own objects say, only Cluster API's summary: " + explain(unread))
	}
	for _, object := range e.Objects {
		for _, name := range rules.SecretNames(object) {
			// Few may read Secrets. Without that right, the config's own word stands.
			if secret, _ := j.graph.Get(ctx, graph.Key{GroupKind: graph.SecretKind, Namespace: j.Namespace, Name: name}); secret != nil {
				e.ExistingSecrets = append(e.ExistingSecrets, name)
			}
		}
	}
	if convergence.FullQuota(e.Admissible) != "" {
		e.RoomMayFree = fleet.RoomMayFree(ctx, j.client, j.Namespace)
	}
}

// controlPlaneMachinesProgress serves a survey of one pool, which has not judged the control plane.
func (j *clusterJudge) controlPlaneMachinesProgress() (progress time.Time) {
	for _, machine := range j.machines[graph.KeyAt(j.Namespace, capi.RefAt(j.object, graph.ControlPlaneRef))] {
		progress = latest(progress, machine.CreationTimestamp.Time, convergence.DeletedAt(&machine))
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

// recentResult is a result with no bad news, and when and for which spec it was had.
type recentResult struct {
	preflight.Result
	generation int64
	at         time.Time
}

const resultLifetime = 3 * time.Second

// admissible probes as the caller. Where that gives no answer, it takes our
// server's, unless that is about an earlier spec or a template that has come since.
// It returns the owner that the condition is about, which may be a newer one.
func (j *clusterJudge) admissible(ctx context.Context, owner *unstructured.Unstructured, hasTemplates bool) (
	*unstructured.Unstructured, *metav1.Condition,
) {
	stored, _ := j.recent.Load(owner.GetUID())
	last, _ := stored.(recentResult)
	result := last.Result
	if !hasTemplates || last.generation != owner.GetGeneration() || time.Since(last.at) > resultLifetime {
		var newer *unstructured.Unstructured
		if newer, result = j.Prober.CheckStored(ctx, preflight.Subject{Owner: owner, Cluster: j.cluster}); newer == nil {
			owner = owner.DeepCopy()
			owner.SetDeletionTimestamp(new(metav1.Now()))
			return owner, nil
		}
		owner = newer
		if !slices.ContainsFunc(result, policy.Broken) {
			j.recent.Store(owner.GetUID(), recentResult{result, owner.GetGeneration(), time.Now()})
		}
	}

	condition, _ := policy.Admissible(result, owner, j.cluster, j.ServerTime())
	if condition.Status != metav1.ConditionUnknown || slices.ContainsFunc(result, func(f preflight.Finding) bool {
		return f.Cause == preflight.TemplateNotFound || f.Cause == preflight.Quota
	}) {
		return owner, &condition
	}
	why := result.With(preflight.Unchecked)[0].Detail
	published := capi.Current(owner, preflight.ConditionType)
	if published == nil || hasTemplates && convergence.LacksTemplate(published) {
		j.cannotSee("whether machines can be created: " + why)
		return owner, nil
	}
	j.cannotSee("whether machines can be created, so the last word of capiguard's server stands: " + why)
	return owner, published
}
