package status

import (
	"regexp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/text"
)

// resync is the longest time between two reconciles of a Cluster: the default --sync-period of 10 minutes, and its jitter.
const resync = 11 * time.Minute

// classEdit is the latest change to a ClusterClass, or to one of its templates.
type classEdit struct {
	// object is the class or the template, as one types its name.
	object string
	at     time.Time
	// isOfTemplate says that the edit itself starts no reconcile.
	isOfTemplate bool
	// mayBeLater is for a template whose history has missed a change. Managed fields have no time for the removal of a field.
	mayBeLater bool
	// reconciled is when the topology controller was first asked to look at the Cluster after the edit.
	reconciled time.Time
}

// reconciledFrom is when the topology controller was first asked to look at a Cluster after an edit. It can lie in the future.
// Writes are those to the Cluster and the other objects that the controller watches. One in the second of the edit may have come before it.
func (e classEdit) reconciledFrom(writes []time.Time) time.Time {
	if !e.isOfTemplate {
		return e.at
	}
	first := e.at.Add(resync)
	for _, write := range writes {
		if write.After(e.at) && write.Before(first) {
			first = write
		}
	}
	return first
}

// lag is the verdict on a part that an edit has not reached, or may not have if that is not certain.
func (e classEdit) lag(isCertain bool) convergence.Verdict {
	verb := " may not have"
	if isCertain {
		verb = " has not"
	}
	v := rollingOut(e.at, "the latest edit of "+e.object+verb+" reached it yet")
	if e.isOfTemplate {
		v.Root.Obstacle = convergence.AwaitsReconcile
	}
	return v
}

func rollingOut(since time.Time, cause string) convergence.Verdict {
	return convergence.Verdict{Reason: convergence.RollingOut, Since: since, Cause: cause}
}

// writesTo are the times of an object's creation, and of each field manager's latest write.
func writesTo(object metav1.Object) []time.Time {
	times := []time.Time{object.GetCreationTimestamp().Time}
	for _, entry := range object.GetManagedFields() {
		if entry.Time != nil {
			times = append(times, entry.Time.Time)
		}
	}
	return times
}

const topologyNotSeen = "Cluster API has not acted on the latest change to the topology yet"

// topologyCondition is nil until the topology controller has seen the Cluster's present spec.
func topologyCondition(cluster *clusterv1.Cluster) *metav1.Condition {
	return capi.CurrentOf(cluster, cluster.Status.Conditions, clusterv1.ClusterTopologyReconciledCondition)
}

// topologyFailure is the error of a Cluster's topology controller about the present spec, or "", and when it was first reported.
func topologyFailure(cluster *clusterv1.Cluster) (message string, since time.Time) {
	reconciled := topologyCondition(cluster)
	if reconciled == nil || reconciled.Reason != clusterv1.ClusterTopologyReconciledFailedReason {
		return "", since
	}
	since = latest(reconciled.LastTransitionTime.Time, capi.LastSpecWrite(cluster))
	// The condition is False throughout an upgrade. Only its v1beta1 twin takes a new time with a new reason.
	for _, twin := range cluster.GetV1Beta1Conditions() {
		if twin.Type == clusterv1.TopologyReconciledV1Beta1Condition {
			since = latest(since, twin.LastTransitionTime.Time)
		}
	}
	return withoutSecrets(cluster, reconciled.Message), since
}

// withoutSecrets is for the topology controller's words, which can quote a variable or all that a patch has rendered.
func withoutSecrets(cluster *clusterv1.Cluster, words string) string {
	return secrets.NewRedactor(untyped(cluster).Object).Message(words)
}

// outage matches the errors of a program that is down or busy, and of a write that lost a race.
var outage = regexp.MustCompile(`(?i)failed calling webhook|conversion webhook|extension|connection re|deadline exceeded|` +
	`timeout|timed out|has been modified|too many requests|unable to handle the request`)

// patienceWith is how long an error of the topology controller may last before it counts as Blocked.
func patienceWith(message string) time.Duration {
	switch {
	case outage.MatchString(message):
		return 2 * time.Minute // A pod restarts, and the controller's backoff can double that time.
	case strings.Contains(message, "failed to apply patches"):
		return 10 * time.Second // Only the rest of a file that is being applied can mend it.
	default:
		return 30 * time.Second
	}
}

// failedTopology is the verdict on an error that has stood since a time.
func failedTopology(message string, since, now time.Time) convergence.Verdict {
	const maxMessage = 2000
	message = text.Clip(message, maxMessage)
	if now.Sub(since) < patienceWith(message) {
		return rollingOut(since, "the topology is not reconciled: "+message)
	}
	return convergence.Verdict{
		Reason: convergence.Blocked, Since: since, Cause: "Cluster API cannot apply the topology: " + message,
		Root: convergence.Root{Obstacle: convergence.TopologyFailed, Words: message},
	}
}

// awaitsUpgrade reports whether an owner has yet to get its topology's version. Until it does, Cluster API gives it no other change.
func (j *clusterJudge) awaitsUpgrade(owner *unstructured.Unstructured) bool {
	version := capi.KubernetesVersion(owner)
	return version != "" && !capi.SameVersion(version, j.cluster.Spec.Topology.Version)
}

// part is the infrastructure, the control plane or a pool of a Cluster.
type part struct {
	capi.Ref
	labels map[string]string
}

func partOf(owner *unstructured.Unstructured) part { return part{capi.RefTo(owner), owner.GetLabels()} }

// templatesIn are the class's templates that a part is made from.
func (p part) templatesIn(class *clusterv1.ClusterClass, cluster *clusterv1.Cluster) (refs []clusterv1.ClusterClassTemplateReference) {
	// Both references are empty until the topology's first reconcile succeeds.
	if p.Ref == cluster.Spec.InfrastructureRef {
		refs = append(refs, class.Spec.Infrastructure.TemplateRef)
	}
	if p.Ref == cluster.Spec.ControlPlaneRef {
		refs = append(refs, class.Spec.ControlPlane.TemplateRef, class.Spec.ControlPlane.MachineInfrastructure.TemplateRef)
	}
	for _, pool := range cluster.Spec.Topology.Workers.MachineDeployments {
		for _, offered := range class.Spec.Workers.MachineDeployments {
			if pool.Name == p.labels[clusterv1.ClusterTopologyMachineDeploymentNameLabel] && pool.Class == offered.Class {
				refs = append(refs, offered.Infrastructure.TemplateRef, offered.Bootstrap.TemplateRef)
			}
		}
	}
	for _, pool := range cluster.Spec.Topology.Workers.MachinePools {
		for _, offered := range class.Spec.Workers.MachinePools {
			if pool.Name == p.labels[clusterv1.ClusterTopologyMachinePoolNameLabel] && pool.Class == offered.Class {
				refs = append(refs, offered.Infrastructure.TemplateRef, offered.Bootstrap.TemplateRef)
			}
		}
	}
	return refs
}
