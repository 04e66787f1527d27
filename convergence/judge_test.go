package convergence_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// situation is changes to a sound world, and the start of the verdict on it.
type situation struct {
	name    string
	changes []change
	want    string
}

func when(changes ...change) []change { return changes }

func check(t *testing.T, judge func(*world) convergence.Verdict, situations []situation) {
	for _, s := range situations {
		t.Run(s.name, func(t *testing.T) {
			condition := judge(sound(s.changes...)).Condition()
			got := string(condition.Status) + " " + condition.Reason + " " + condition.Message
			if start, open := strings.CutSuffix(s.want, "…"); open {
				got = got[:min(len(got), len(start))] + "…"
			}
			assert.Equal(t, s.want, got)
		})
	}
}

const (
	converged = "True Converged 3 of 3 desired machines ready"
	nodeDown  = "* NodeHealthy:\n  * Node.Ready: kubelet stopped\n  * Node.DiskPressure: disk full\n* Control plane components: unknown"
)

var eitherKind = []situation{
	{"three of three is converged", nil, converged},
	{"no Cluster refers to it", when(noCluster, machines(0), recount), "False Bootstrapping 0 of 3 desired machines ready: it has no Cluster"},
	{
		"the infrastructure is not there yet", when(uninitialized, unprovisioned, unreachable, machines(0), recount),
		"False Bootstrapping 0 of 3 desired machines ready: the cluster's infrastructure is not provisioned yet",
	},
	{
		"a first machine that does not come up says why", when(uninitialized, unreachable, machines(1),
			withoutNode(0, "* InfrastructureReady: no capacity\n* NodeHealthy: waiting"), recount),
		"False Bootstrapping 0 of 3 desired machines ready: the control plane is not initialized yet; Machine m0 is starting: " +
			"InfrastructureReady: no capacity",
	},
	{"a scale-up shows before Cluster API acts", when(desire(5)), "False Scaling 3 of 5 desired machines ready: going from 3 to 5 machines"},
	{
		"a scale-down names the Machine that is leaving", when(desire(1), observe, fail(2, "* Deleting: draining"), leave(2), recount),
		"False Scaling 1 of 1 desired machines ready: going from 3 to 1 machine; Machine m2 is being deleted: Deleting: draining",
	},
	{"a deleted Machine that still reads ready", when(leave(1)), "False Scaling 3 of 3 desired machines ready: Machine m1 is being deleted"},
	{
		"a new Machine has no Node yet", when(withoutNode(2, ""), recount), "False Scaling 2 of 3 desired machines ready: Machine m2 is starting",
	},
	{
		"a new Node that is not ready yet has not failed", when(joining(2), recount),
		"False Scaling 2 of 3 desired machines ready: Machine m2 is starting",
	},
	{
		"a failed Node gives its gravest complaint on one line", when(fail(1, nodeDown), recount),
		"False Degraded 2 of 3 desired machines ready: Machine m1 is not ready: NodeHealthy: Node.Ready: kubelet stopped; " +
			"Node.DiskPressure: disk full",
	},
	{"a failure shows before the counters do", when(fail(1, "")), "False Degraded 2 of 3 desired machines ready: Machine m1 is not ready"},
	{"a failure is not hidden by a Machine that is leaving", when(leave(0), fail(1, ""), recount), "False Degraded 2 of 3…"},
	{
		"the version is new and the counters still read 3/3/3", when(upgrade(nextVersion), observe),
		"False RollingOut 3 of 3 desired machines ready: 3 machines to replace (old: 3 of 3 ready at v1.34.3; new: none)",
	},
	{
		"a rollout names the Machine that holds it up", when(machines(4), upToDate(0, "False"), fail(3, "broken"), recount),
		"False RollingOut 3 of 3 desired machines ready: 1 machine to replace (old: 1 of 1 ready at v1.34.3; new: " +
			"2 of 3 ready at v1.34.3); Machine m3 is not ready: broken",
	},
	{
		"a change has not been observed", when(edit),
		"False RollingOut 3 of 3 desired machines ready: Cluster API has not acted on the latest change yet",
	},
	{"a Machine is not known to be up to date", when(upToDate(0, "Unknown"), recount), "False Scaling 3 of 3…"},

	{"a denial blocks a scale-up", when(desire(5), denied), "False Blocked 3 of 5 desired machines ready: the key is forbidden"},
	{"a denial blocks a rollout", when(upgrade(nextVersion), denied), "False Blocked 3 of 3…"},
	{"a denial blocks the replacement of a deleted Machine", when(leave(0), denied), "False Blocked 3 of 3…"},
	{"a denial blocks the first Machine", when(uninitialized, machines(0), recount, denied), "False Blocked 0 of 3…"},
	{"a denial does not block a scale-down", when(desire(1), denied), "False Scaling 1 of 1…"},
	{"a denial does not matter while no Machine is needed", when(denied), converged},
	{"a missing template blocks even then", when(missing), "False Blocked 3 of 3 desired machines ready: the template does not exist"},
	{"so does one that was refused", when(admissible("False", "TemplateRefused", "refused")), "False Blocked 3 of 3…"},
	{"an unchecked clone blocks nothing", when(desire(5), admissible("Unknown", "Unchecked", "no answer")), "False Scaling 3 of 5…"},

	{
		"the core manager is down", when(expire(capi.CoreLease)),
		"Unknown ControllerDown 3 of 3 desired machines ready: " +
			"the Lease controller-leader-election-capi has expired, so Cluster API is not updating the status",
	},
	{"the Cluster is paused", when(pauseCluster), "Unknown Paused 3 of 3 desired machines ready: Cluster shop is paused"},
	{"the owner is paused", when(pauseOwner), "Unknown Paused 3 of 3 desired machines ready: it is paused"},
	{"the cluster does not answer", when(unreachable), "Unknown ClusterUnreachable 3 of 3…"},
	{"counters may lag for less than 30 s", when(fail(0, ""), after(30*time.Second-1)), "False Degraded 2 of 3…"},
	{
		"counters that lag for 30 s are stale", when(fail(0, ""), after(30*time.Second)),
		"Unknown StatusStale 2 of 3 desired machines ready: its status counts 3 in all, 3 ready and 3 up to date, and its Machines say otherwise",
	},
	{"counters that agree are never stale", when(after(time.Hour)), converged},

	{
		"deletion outranks stale evidence", when(deleteOwner, pauseCluster, unreachable, expire(capi.CoreLease)),
		"False Deleting 3 of 3 desired machines ready: it is being deleted",
	},
	{"the Cluster's deletion counts too", when(deleteCluster), "False Deleting 3 of 3…"},
	{"a pause outranks a denial", when(missing, pauseCluster), "Unknown Paused…"},
	{"an unreachable cluster outranks a denial", when(missing, unreachable), "Unknown ClusterUnreachable…"},
	{"a denial outranks the stale counters that it causes", when(missing, fail(0, ""), after(time.Hour)), "False Blocked 2 of 3…"},
	{
		"a message stays text", when(fail(0, "100%s \x1b[2J"), recount),
		`False Degraded 2 of 3 desired machines ready: Machine m0 is not ready: 100%s \x1b[2J`,
	},
}

func TestControlPlane(t *testing.T) {
	check(t, (*world).controlPlane, eitherKind)
	check(t, (*world).controlPlane, []situation{
		{
			"1 of 3 is ready, which v1beta1 calls ready", when(machines(1), recount, func(w *world) {
				w.kcp.Status.Deprecated = &controlplanev1.KubeadmControlPlaneDeprecatedStatus{
					V1Beta1: &controlplanev1.KubeadmControlPlaneV1Beta1DeprecatedStatus{ReadyReplicas: 1},
				}
			}, report("Available", "True", "")),
			"False Scaling 1 of 3 desired machines ready: going from 1 to 3 machines",
		},
		{
			"the counters agree, but a component is unhealthy",
			when(report(components, "False", "* Machine m0:\n  * SchedulerPodHealthy: CrashLoopBackOff")),
			"False Degraded 3 of 3 desired machines ready: ControlPlaneComponentsHealthy is False: Machine m0: SchedulerPodHealthy: " +
				"CrashLoopBackOff",
		},
		{
			"etcd's health is unknown", when(report(etcd, "Unknown", "")),
			"False Degraded 3 of 3 desired machines ready: EtcdClusterHealthy is Unknown",
		},
		{
			"etcd's health is not reported", when(unreported(etcd)),
			"False Degraded 3 of 3 desired machines ready: EtcdClusterHealthy is not reported",
		},
		{"an external etcd needs no report", when(unreported(etcd), externalEtcd), converged},
		{"its own manager is down", when(expire(kinds.KubeadmControlPlane.Lease)), "Unknown ControllerDown 3 of 3…"},
		{
			"the end of a recovery is not called scaling", when(fail(0, ""), recount, machines(3), func(w *world) {
				w.kcp.Status.Conditions = append(w.kcp.Status.Conditions, metav1.Condition{Type: convergence.ConditionType, Reason: "Degraded"})
			}),
			"False Degraded 3 of 3 desired machines ready: Cluster API's status has not caught up with the Machines yet",
		},
	})
}

func TestALongCauseIsCut(t *testing.T) {
	message := sound(fail(0, strings.Repeat("é", 20000))).controlPlane().Message()
	assert.Less(t, len(message), 2100)
	assert.True(t, strings.HasSuffix(message, "é…"))
}
