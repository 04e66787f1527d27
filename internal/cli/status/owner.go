package status

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

func (s *Surveyor) judgeOwner(ctx context.Context, found *objects, m *members, owner *unstructured.Unstructured) (Owner, error) {
	judge, err := s.judgeFor(ctx, found, m.cluster, owner)
	if err != nil {
		return Owner{}, err
	}
	e := convergence.Evidence{Cluster: m.cluster, Machines: found.machines[identityOf(owner)], ExpiredLeases: found.expired}
	e.DisagreedFor = disagreedFor(owner, e.Machines, s.ServerTime())

	// Probes are sent only where they can change the verdict.
	ifDenied := e
	ifDenied.Admissible = &metav1.Condition{Status: metav1.ConditionFalse}
	if complete := s.hasTemplates(ctx, owner); !complete || judge(ifDenied).Reason == convergence.Blocked {
		e.Admissible = s.admissible(ctx, found, m.cluster, owner, complete)
	}

	verdict := judge(e)
	o := Owner{Kind: owner.GetKind(), Name: owner.GetName(), Short: capi.Short(owner), Revision: revisionOf(owner), Counts: verdict.Counts}
	o.State = stateOf(verdict.Reason, verdict.Cause, o.Short, m)
	if o.Reason == convergence.Blocked {
		o.Next = wayOut(o, e.Admissible, m)
	}
	return o, ctx.Err()
}

// judgeFor binds an owner to the function that judges its kind.
func (s *Surveyor) judgeFor(ctx context.Context, found *objects, cluster *clusterv1.Cluster, owner *unstructured.Unstructured) (func(convergence.Evidence) convergence.Verdict, error) {
	if capi.IsKCP(owner) {
		kcp, err := capi.Typed[controlplanev1.KubeadmControlPlane](owner)
		return func(e convergence.Evidence) convergence.Verdict { return convergence.ControlPlane(kcp, e) }, err
	}
	md, err := capi.Typed[clusterv1.MachineDeployment](owner)
	sets := found.sets[identityOf(owner)]
	// A set goes on reporting a skew for a while after the control plane's version has ended it.
	skewed := slices.ContainsFunc(sets, reportsSkew) && capi.Skew(owner, capi.ControlPlaneVersion(ctx, s.Client, cluster)) != ""
	return func(e convergence.Evidence) convergence.Verdict { return convergence.Workers(md, sets, skewed, e) }, err
}

func reportsSkew(set clusterv1.MachineSet) bool {
	scaling := meta.FindStatusCondition(set.Status.Conditions, clusterv1.MachineSetScalingUpCondition)
	return scaling != nil && strings.Contains(scaling.Message, "VersionSkew")
}

// disagreedFor is the least time for which an owner's counters, if they differ from its Machines, have done so.
func disagreedFor(owner *unstructured.Unstructured, machines []clusterv1.Machine, now time.Time) time.Duration {
	// A Machine that is gone leaves no date, so only our server, which saw it go, can tell.
	if counted, _, _ := unstructured.NestedInt64(owner.Object, "status", "replicas"); counted > int64(len(machines)) {
		if published := meta.FindStatusCondition(capi.Conditions(owner), convergence.ConditionType); published == nil || published.Reason != string(convergence.StatusStale) {
			return 0
		}
	}
	times := []time.Time{owner.GetCreationTimestamp().Time}
	for _, entry := range owner.GetManagedFields() {
		if entry.Time != nil && entry.Subresource == "status" && !strings.HasPrefix(entry.Manager, "capiguard") {
			times = append(times, entry.Time.Time)
		}
	}
	for _, machine := range machines {
		times = append(times, machine.CreationTimestamp.Time)
		for _, condition := range machine.Status.Conditions {
			if condition.Type == clusterv1.MachineReadyCondition || condition.Type == clusterv1.MachineUpToDateCondition {
				times = append(times, condition.LastTransitionTime.Time)
			}
		}
	}
	return now.Sub(slices.MaxFunc(times, time.Time.Compare))
}

// hasTemplates is false also when a template cannot be read, which the probe then explains.
func (s *Surveyor) hasTemplates(ctx context.Context, owner *unstructured.Unstructured) bool {
	return !slices.ContainsFunc(capi.TemplateRefs(owner), func(ref capi.Ref) bool {
		_, err := capi.GetRef(ctx, s.Client, owner.GetNamespace(), ref)
		return err != nil
	})
}

// probe is a result, and when and for what it was had.
type probe struct {
	result     preflight.Result
	generation int64
	at         time.Time
}

const probeLifetime = 3 * time.Second

// admissible probes as the caller. Where that gives no answer, it takes our
// server's, unless that is about an earlier spec or a template that has come since.
func (s *Surveyor) admissible(ctx context.Context, found *objects, cluster *clusterv1.Cluster, owner *unstructured.Unstructured, hasTemplates bool) *metav1.Condition {
	stored, _ := s.probed.Load(owner.GetUID())
	last, _ := stored.(probe)
	if last.generation != owner.GetGeneration() || time.Since(last.at) > probeLifetime {
		last = probe{s.Checker.Check(ctx, preflight.Subject{Owner: owner, Cluster: cluster}), owner.GetGeneration(), time.Now()}
		s.probed.Store(owner.GetUID(), last)
	}
	published := meta.FindStatusCondition(capi.Conditions(owner), preflight.ConditionType)
	condition := last.result.Condition(published)
	if condition.Status != metav1.ConditionUnknown {
		return &condition
	}
	why := last.result.With(preflight.Unchecked)[0].Detail
	if published == nil || published.ObservedGeneration != owner.GetGeneration() || hasTemplates && convergence.LacksTemplate(published) {
		found.cannotSee("whether machines can be created: " + why)
		return nil
	}
	found.cannotSee("whether machines can be created, so the last word of capiguard's server stands: " + why)
	return published
}
