package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/text"
)

// stalledAfter is how long a state may make no progress before the next step is no longer to wait.
const stalledAfter = 10 * time.Minute

func isOnItsWay(reason convergence.Reason) bool {
	return reason.Status() == metav1.ConditionFalse && reason != convergence.Blocked && reason != convergence.Degraded
}

// step is what to do next, in words and as a command.
type step struct{ advice, command string }

// stateOf adds the time and the next step to a verdict on an owner or a Cluster.
func (j *clusterJudge) stateOf(ctx context.Context, v convergence.Verdict, object *unstructured.Unstructured) State {
	state := State{Status: v.Reason.Status(), Reason: v.Reason, Cause: text.Line(v.Cause)}
	if v.Reason == convergence.Converged {
		return state
	}
	if v.Reason == convergence.Unchecked {
		v.Since = time.Time{} // What was not seen cannot stall.
	}
	state.Since = v.Since.UTC()
	state.Stalled = !v.Since.IsZero() && j.ServerTime().Sub(v.Since) >= stalledAfter
	next := j.nextStep(v, state.Stalled, object)
	if back := j.wayBack(ctx, v, object); back.command != "" {
		next = step{next.advice + "; or " + back.advice, back.command}
	}
	state.Next, state.Command = next.advice+": "+next.command, next.command
	state.EndsWait = v.Root.Obstacle == convergence.AwaitsReconcile
	return state
}

func (j *clusterJudge) nextStep(v convergence.Verdict, stalled bool, object *unstructured.Unstructured) step {
	kubectl := func(verb, name string) string { return fmt.Sprintf("kubectl %s -n %s %s", verb, j.Namespace, name) }
	short, root, cluster := capi.Short(object), capi.Short(object), "cluster/"+j.Name
	if ref := v.Root.Object; ref.Name != "" {
		root = strings.ToLower(ref.Kind) + "/" + ref.Name
	}
	edited := short
	if capi.TopologyOwned(object) { // The topology controller would put an edit of its own object back.
		edited = cluster
	}
	describe := kubectl("describe", root)
	touch := kubectl("annotate", cluster) + " --overwrite " + reconcileRequest(j.cluster, v.Since)
	bootLog := "read the boot log of a machine that has no Node"
	if v.Root.Object.Kind == capi.HealthCheck.Kind {
		bootLog += ", and raise nodeStartupTimeoutSeconds if it is only slow"
	}
	if cure, known := map[convergence.Obstacle]step{
		convergence.CloneDenied:        {"correct what is denied, or the rule that denies it", kubectl("capiguard check", short)},
		convergence.TemplateMissing:    {"create the template, or refer to one that exists", kubectl("get", missingKind(v, object))},
		convergence.VersionSkew:        {"give it a version that goes with the control plane's", kubectl("edit", edited)},
		convergence.Inconsistent:       {"correct what the cause names", kubectl("edit", edited)},
		convergence.SecretMissing:      {"create the Secret, or correct its name", describe},
		convergence.QuotaFull:          {"raise the quota, or ask for fewer machines", kubectl("edit", root)},
		convergence.MachineFailed:      {"correct what the provider reports, and then delete the Machine", describe},
		convergence.ProviderError:      {"correct what the provider reports", describe},
		convergence.NoNode:             {bootLog, describe},
		convergence.DrainHeld:          {"let the pod be evicted, or relax its disruption budget", describe},
		convergence.RemediationStopped: {"mend or delete the unhealthy Machines, or let more be unhealthy", describe},
		convergence.AwaitsReconcile:    {"Cluster API takes up to ten minutes to notice; a write to the Cluster makes it look now", touch},
		convergence.TopologyFailed:     {"correct the Cluster or its class, as the cause says", kubectl("describe", cluster)},
		convergence.AwaitsDeletion:     {"delete the old Machines, one at a time", kubectl("delete", "machine/"+v.Root.Machine)},
	}[v.Root.Obstacle]; known {
		return cure
	}

	const managers = "kubectl get pods -A -l cluster.x-k8s.io/provider"
	switch {
	case isOnItsWay(v.Reason) && stalled:
		return step{"nothing has moved for over ten minutes; find out why", describe}
	case isOnItsWay(v.Reason):
		return step{"wait", kubectl("capiguard status", short) + " --wait"}
	case v.Reason == convergence.Unchecked:
		return step{"get the right that the cause names; to see those that you have", kubectl("auth can-i", "--list")}
	case v.Reason == convergence.Paused:
		return step{"when the pause is over, end it", j.resume(object)}
	case v.Reason == convergence.ControllerDown:
		return step{"look at Cluster API's pods", managers}
	case v.Reason == convergence.StatusStale:
		return step{"look for errors about " + short + " in the logs of Cluster API's pods", managers}
	case v.Reason == convergence.ClusterUnreachable:
		advice := "check the cluster's API server, its load balancer, and the Secret " + j.Name + "-kubeconfig"
		return step{advice, kubectl("describe", cluster)}
	default:
		return step{"find what failed", describe}
	}
}

// reconcileRequest is an annotation that changes the Cluster, which may be nil. It does not follow the clock, so --wait prints it once.
func reconcileRequest(cluster *clusterv1.Cluster, edited time.Time) string {
	if cluster != nil && cluster.Annotations[capi.ReconcileAnnotation] == edited.UTC().Format(time.RFC3339) {
		edited = edited.Add(time.Second)
	}
	return capi.ReconcileAnnotation + "=" + edited.UTC().Format(time.RFC3339)
}

// missingKind is that of the template that a cause names.
func missingKind(v convergence.Verdict, owner *unstructured.Unstructured) (resource string) {
	for _, ref := range slices.Backward(capi.TemplateRefs(owner)) {
		if resource == "" || strings.Contains(v.Cause, ref.Kind+" "+ref.Name) {
			resource = capi.Resource(ref.Kind)
		}
	}
	return resource
}

// resume ends the pause of a Cluster or, if that has none, of the owner.
func (j *clusterJudge) resume(object *unstructured.Unstructured) string {
	if capi.ClusterPaused(j.cluster) {
		object = j.object
	}
	if graph.ValueAt[bool](object, "spec.paused") {
		return fmt.Sprintf(`kubectl patch -n %s %s --type=merge -p '{"spec":{"paused":false}}'`, j.Namespace, capi.Short(object))
	}
	return fmt.Sprintf("kubectl annotate -n %s %s %s-", j.Namespace, capi.Short(object), clusterv1.PausedAnnotation)
}
