package convergence_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
)

// minute counts from a time at which all that the fixtures date has long happened.
func minute(n int) metav1.Time {
	return metav1.NewTime(noon.Add(24*time.Hour + time.Duration(n)*time.Minute))
}

func dated(conditionType string, status metav1.ConditionStatus, reason string, at int) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: status, Reason: reason, LastTransitionTime: minute(at)}
}

// booting makes m2 a Machine that has been running since a minute, and has no Node at another.
func booting(since, now int, more ...metav1.Condition) change {
	return func(w *world) {
		m := &w.Machines[2]
		m.CreationTimestamp, m.Status.NodeRef.Name, w.Now = minute(since), "", minute(now).Time
		m.Status.Conditions = slices.Clone(more)
		for _, conditionType := range []string{"BootstrapConfigReady", "InfrastructureReady", "UpToDate"} {
			m.Status.Conditions = append(m.Status.Conditions, dated(conditionType, "True", "", since))
		}
		recount(w)
	}
}

func startupTimeout(seconds int32, allowed metav1.ConditionStatus) change {
	return func(w *world) {
		healthCheck(allowed)(w)
		w.HealthChecks[0].Spec.Checks.NodeStartupTimeoutSeconds = &seconds
	}
}

// remediated has the MachineSet and the control plane replace a Machine with m2.
func remediated(at, retries int) change {
	return func(w *world) {
		w.sets[0].Status.Conditions = []metav1.Condition{dated("Remediating", "False", "", at)}
		w.Machines[2].Annotations = map[string]string{
			controlplanev1.RemediationForAnnotation: fmt.Sprintf(`{"timestamp":%q,"retryCount":%d}`, minute(at).Format(time.RFC3339), retries),
		}
	}
}

func ownerSays(condition metav1.Condition) change {
	return func(w *world) {
		w.kcp.Status.Conditions = append(w.kcp.Status.Conditions, condition)
		w.md.Status.Conditions = append(w.md.Status.Conditions, condition)
	}
}

func shortSince(at int) change {
	return func(w *world) {
		//nolint:staticcheck // No condition of v1beta2 keeps this time.
		w.sets[0].SetV1Beta1Conditions(clusterv1.Conditions{{Type: "Resized", Reason: "ScalingUp", LastTransitionTime: minute(at)}})
	}
}

func TestMachinesThatNeverGetANode(t *testing.T) {
	const (
		replacing = ", and MachineHealthCheck all keeps replacing such Machines (nodeStartupTimeoutSeconds: 300); "
		loop      = "its Machines never got a Node" + replacing
		one       = "Machine m2 never got a Node"
	)
	check, rollout := startupTimeout(300, "True"), ownerSays(dated("RollingOut", "True", "", 0))
	timedOut := dated("HealthCheckSucceeded", "False", "NodeStartupTimeout", 5)
	unavailable := ownerSays(dated("Available", "False", "", 0))
	newSet := func(w *world) { w.sets[0].CreationTimestamp = minute(0) }
	workers, controlPlane := (*world).workers, (*world).controlPlane
	for name, test := range map[string]struct {
		judge   func(*world) convergence.Verdict
		changes []change
		// want is "" for no alarm.
		want  string
		since int
	}{
		"a slow Machine is only starting":           {workers, []change{booting(0, 9)}, "", 0},
		"after ten minutes it is more than slow":    {workers, []change{booting(0, 10)}, one + "; Machine m2 is without a Node", 0},
		"a health check may allow it longer":        {workers, []change{booting(0, 29), startupTimeout(1800, "True")}, "", 0},
		"one that is turned off is not named":       {workers, []change{booting(0, 10), startupTimeout(0, "True")}, one + "; ", 0},
		"a health check has given up on the first":  {workers, []change{booting(0, 5, timedOut), check}, one + replacing, 0},
		"one that has stopped replaces nothing":     {workers, []change{booting(0, 5, timedOut), startupTimeout(300, "False")}, one + "; ", 0},
		"a rollout counts from its start":           {workers, []change{booting(20, 21), check, remediated(20, 0), rollout}, loop, 0},
		"so does a control plane's":                 {controlPlane, []change{booting(6, 7), check, remediated(6, 0), rollout}, loop, 0},
		"a new pool counts from its set":            {workers, []change{booting(20, 21), check, remediated(20, 0), newSet, unavailable}, loop, 0},
		"an old pool counts from when it was short": {workers, []change{booting(20, 21), check, remediated(20, 0), shortSince(2)}, loop, 2},
		"a control plane counts its retries":        {controlPlane, []change{booting(20, 21), check, remediated(20, 3)}, loop, 5},
		"a rollout that was held back lost none":    {workers, []change{booting(20, 21), check, remediated(0, 0), rollout}, "", 0},
		"the replacement of a failed Node has its time": {
			workers, []change{booting(20, 21), check, remediated(20, 0), unavailable, shortSince(20)}, "", 0,
		},
		"so it has in a control plane": {controlPlane, []change{booting(20, 21), check, remediated(20, 0)}, "", 0},
		"a Node that has joined since shows that they can": {
			workers, []change{
				booting(20, 21), check, remediated(20, 0), rollout, onMachine(1, func(m *clusterv1.Machine) { m.CreationTimestamp = minute(1) }),
			}, "", 0,
		},
		"the moment between two Machines changes nothing": {
			workers, []change{check, remediated(20, 0), shortSince(2), func(w *world) { w.Machines = w.Machines[:2] }, recount}, loop, 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := sound(test.changes...)
			v := test.judge(w)
			assert.Equal(t, convergence.Scaling, v.Reason)
			if test.want == "" {
				assert.Empty(t, v.Root.Obstacle)
				assert.Equal(t, "Machine m2 is starting", v.Cause)
				return
			}
			assert.Equal(t, convergence.NoNode, v.Root.Obstacle)
			assert.Contains(t, v.Cause, test.want)
			assert.NotContains(t, v.Cause, "starting")
			assert.WithinDuration(t, minute(test.since).Time, v.Since, 0)
			w.Now = w.Now.Add(time.Hour)
			assert.Equal(t, v.Message(), test.judge(w).Message(), "the message does not follow the clock")
		})
	}
}
