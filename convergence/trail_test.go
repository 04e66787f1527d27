package convergence_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

func elapsed(d time.Duration) change { return func(w *world) { w.Now = noon.Add(time.Hour + d) } }

// clone gives a Machine that is starting a bootstrap config or an infrastructure machine, with a spec and a status in YAML.
func clone(i int, kind, fields string) change {
	return func(w *world) {
		withoutNode(i, "* a summary")(w)
		m := &w.Machines[i]
		m.CreationTimestamp = metav1.NewTime(noon.Add(time.Hour))
		object := &unstructured.Unstructured{}
		utilruntime.Must(yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: a/v1, kind: %s, metadata: {name: %s}, %s}", kind, m.Name, fields), object))
		if w.Objects = append(w.Objects, object); strings.HasSuffix(kind, "Config") {
			m.Spec.Bootstrap.ConfigRef = capi.RefTo(object)
		} else {
			m.Spec.InfrastructureRef = capi.RefTo(object)
			set(&m.Status.Conditions, "InfrastructureReady", "False", "")
		}
		recount(w)
	}
}

func healthCheck(allowed metav1.ConditionStatus) change {
	return func(w *world) {
		check := clusterv1.MachineHealthCheck{ObjectMeta: metav1.ObjectMeta{Name: "all"}}
		set(&check.Status.Conditions, "RemediationAllowed", allowed, "too many are unhealthy")
		w.HealthChecks, w.HealthChecksRead = append(w.HealthChecks, check), true
	}
}

func TestTheTrailLeadsToTheDeepestCause(t *testing.T) {
	const (
		needsSecret = `spec: {users: [{passwdFrom: {secret: {name: ops}}}]},
			status: {conditions: [{type: DataSecretAvailable, status: "False", message: Failed to read password from secrets for spec.users}]}`
		lacksKey = `status: {conditions: [{type: Ready, status: "False", severity: Error, message: 0 of 2 completed},
			{type: InstanceReady, status: "False", severity: Error, message: no such key}]}`
		hasFailed = `status: {failureMessage: no such key}`
	)
	full := admissible("Unknown", "Unchecked", "its Machine was not checked: the ResourceQuota small has no room for it")
	noHealthChecks := func(w *world) { w.HealthChecksRead = true }
	for name, test := range map[string]struct {
		changes  []change
		want     string
		obstacle convergence.Obstacle
	}{
		"a Secret may still come": {
			[]change{clone(2, "KubeadmConfig", needsSecret), elapsed(29 * time.Second)},
			"Scaling Machine m2 is starting: KubeadmConfig m2: Failed to read password", convergence.SecretMissing,
		},
		"after 30 s it blocks, by the name in the spec": {
			[]change{clone(2, "KubeadmConfig", needsSecret), elapsed(30 * time.Second)}, "Blocked Secret ops is missing: Machine m2",
			convergence.SecretMissing,
		},
		"a Secret that has come does not": {
			[]change{clone(2, "KubeadmConfig", needsSecret), elapsed(time.Hour), func(w *world) { w.ExistingSecrets = []string{"ops"} }},
			"Scaling", "",
		},
		"a provider's error is quoted, and its Machines counted": {
			[]change{clone(0, "AWSMachine", lacksKey), clone(1, "AWSMachine", lacksKey), clone(2, "AWSMachine", lacksKey)},
			"Scaling Machine m0 and 2 more are starting: AWSMachine m0: no such key", convergence.ProviderError,
		},
		"so is one in the conditions of the newer contract": {
			[]change{
				clone(2, "AWSMachine",
					`status: {v1beta2: {conditions: [{type: Paused, status: "False", reason: NotPaused},
						{type: Ready, status: "False", reason: CreateFailed, message: no key}]}}`),
			},
			"Scaling Machine m2 is starting: AWSMachine m2: no key", convergence.ProviderError,
		},
		"a failed Machine that nothing will replace blocks": {
			[]change{clone(2, "AWSMachine", hasFailed), noHealthChecks},
			"Blocked Machine m2 is starting: AWSMachine m2: no such key; no MachineHealthCheck", convergence.MachineFailed,
		},
		"one that a health check will replace does not": {
			[]change{clone(2, "AWSMachine", hasFailed), healthCheck("True")}, "Scaling", convergence.MachineFailed,
		},
		"nor one that a rollout will": {
			[]change{clone(2, "AWSMachine", hasFailed), noHealthChecks, upToDate(2, "False"), recount}, "RollingOut", convergence.MachineFailed,
		},
		"nor one that a scale-down may": {
			[]change{clone(2, "AWSMachine", hasFailed), noHealthChecks, desire(2)}, "Scaling", convergence.MachineFailed,
		},
		"nor one whose health checks could not be read": {[]change{clone(2, "AWSMachine", hasFailed)}, "Scaling", convergence.MachineFailed},
		"a full quota blocks": {
			[]change{desire(4), full, elapsed(time.Minute)}, "Blocked the ResourceQuota small has no room", convergence.QuotaFull,
		},
		"but not while a deletion may make room": {
			[]change{desire(4), full, elapsed(time.Minute), func(w *world) { w.RoomMayFree = true }}, "Scaling", "",
		},
		"nor right after a step":        {[]change{desire(4), full, elapsed(time.Second)}, "Scaling", ""},
		"nor when no Machine is needed": {[]change{full, elapsed(time.Minute)}, "Converged", ""},
		"remediation that has stopped is told, with why": {
			[]change{fail(1, "* broken"), recount, healthCheck("False")},
			"Degraded Machine m1 is not ready: broken; MachineHealthCheck all has stopped remediation: too many are unhealthy",
			convergence.RemediationStopped,
		},
		"a drain names what holds it": {
			[]change{desire(2), leave(2), onMachine(2, func(m *clusterv1.Machine) {
				set(&m.Status.Conditions, "Deleting", "True", "Drain not completed yet:\n* Pod a/b: The disruption budget web needs 1 healthy pods")
			})},
			"Scaling going from 3 to 2 machines; Machine m2 is being deleted: Drain not completed yet: Pod a/b: The disruption budget web",
			convergence.DrainHeld,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := sound(test.changes...)
			for _, verdict := range []convergence.Verdict{w.controlPlane(), w.workers()} {
				got := string(verdict.Reason) + " " + verdict.Cause
				assert.Equal(t, test.want, got[:min(len(got), len(test.want))], got)
				assert.Equal(t, test.obstacle, verdict.Root.Obstacle)
			}
		})
	}
}

func TestTheLastProgressIsTheLatestStepOfAMachine(t *testing.T) {
	assert.Equal(t, noon.Add(time.Hour), sound(desire(4)).workers().Since)
	later := metav1.NewTime(noon.Add(2 * time.Hour))
	assert.Equal(t, later.Time, sound(onMachine(0, func(m *clusterv1.Machine) { m.DeletionTimestamp = &later })).workers().Since)
}

func TestRoomMayFreeOnlyIfAMachineIsOnItsWayOut(t *testing.T) {
	assert.False(t, convergence.RoomMayFree(sound().Machines))
	assert.False(t, convergence.RoomMayFree(sound(upToDate(0, "False")).Machines), "a rollout that cannot start")
	assert.True(t, convergence.RoomMayFree(sound(upToDate(0, "False"), joining(1)).Machines), "a rollout under way")
	assert.True(t, convergence.RoomMayFree(sound(leave(0)).Machines))

	ofTwoOwners := sound(upToDate(0, "False"), joining(1)).Machines
	ofTwoOwners[0].Labels, ofTwoOwners[1].Labels = map[string]string{clusterv1.MachineControlPlaneNameLabel: "cp"}, nil
	assert.False(t, convergence.RoomMayFree(ofTwoOwners), "another owner's new Machine frees none of the control plane's")
}

func TestAMachinePoolGoesByItsNodesAndTheirVersions(t *testing.T) {
	pool := func(nodes int, reported string) convergence.Verdict {
		p := &clusterv1.MachinePool{}
		p.Spec.Replicas, p.Spec.Template.Spec.Version, p.Status.ReadyReplicas = new(int32(2)), version, new(int32(2))
		p.Status.NodeRefs = make([]corev1.ObjectReference, nodes)
		p.Status.Versions = []clusterv1.StatusVersion{{Version: reported, Replicas: int32(nodes)}}
		return convergence.Judge(untyped(kinds.MachinePool, p), convergence.Evidence{Cluster: sound().Cluster})
	}
	assert.Equal(t, "0 of 2 desired machines ready: going from 0 to 2 machines", pool(0, version).Message())
	assert.Equal(t, convergence.RollingOut, pool(2, "v1.33.0").Reason)
	assert.Equal(t, convergence.Converged, pool(2, version+"-eks-1").Reason)
}
