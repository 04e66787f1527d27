package integration

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

const converged = "ControlPlaneConverged"

func replicas(n int) string { return fmt.Sprintf(`spec: {replicas: %d}`, n) }

// livingControlPlane is the living example with no workers.
func livingControlPlane(n int) manifests {
	return living().with(kcp, replicas(n)).without(md, mdTemplate, configTemplate).templatesFirst()
}

// stage is one part of a walk. Each starts from where the last one ended, so a failure ends the walk.
func (s *sandbox) stage(name string, do func(s *sandbox)) {
	t := s.t.(*testing.T)
	var stage *testing.T
	if !t.Run(name, func(t *testing.T) {
		stage = t
		do(&sandbox{t: t, ns: s.ns})
	}) {
		t.FailNow()
	}
	if stage != nil && stage.Skipped() {
		t.SkipNow()
	}
}

// awaitVerdict waits for ControlPlaneConverged with a reason and the start of a message.
func (s *sandbox) awaitVerdict(status metav1.ConditionStatus, reason, start string) (message string) {
	s.t.Helper()
	s.eventually(converged+" is "+reason, func(c *assert.CollectT) {
		object := s.get(kcp)
		condition := conditionOf(object, converged)
		want := fmt.Sprint(status, " ", reason, " at ", object.GetGeneration(), ": ", start)
		got := fmt.Sprint(condition.Status, " ", condition.Reason, " at ", condition.ObservedGeneration, ": ", condition.Message)
		assert.Equal(c, want, got[:min(len(got), len(want))], got)
		message = condition.Message
	})
	return message
}

// conditionOf is zero if the object has none of that type.
func conditionOf(object *unstructured.Unstructured, conditionType string) metav1.Condition {
	if condition := meta.FindStatusCondition(capi.Conditions(object), conditionType); condition != nil {
		return *condition
	}
	return metav1.Condition{}
}

func number(object *unstructured.Unstructured, path ...string) int64 {
	value, _, _ := unstructured.NestedInt64(object.Object, path...)
	return value
}

// assertUpstreamLooksHealthy checks that Cluster API's own status shows n sound machines.
func (s *sandbox) assertUpstreamLooksHealthy(n int64) {
	s.t.Helper()
	object := s.get(kcp)
	for _, counter := range []string{"replicas", "readyReplicas", "availableReplicas", "upToDateReplicas"} {
		assert.Equal(s.t, n, number(object, "status", counter), counter)
	}
	for _, conditionType := range []string{"Available", "MachinesReady", "ControlPlaneComponentsHealthy"} {
		assert.Equal(s.t, metav1.ConditionTrue, conditionOf(object, conditionType).Status, conditionType)
	}
}

func (s *sandbox) controlPlaneMachines() (names []string) {
	for _, machine := range s.list(capi.Machine, client.HasLabels{clusterv1.MachineControlPlaneLabel}) {
		names = append(names, machine.GetName())
	}
	return names
}

// setNodeReady does what a kubelet, or the node controller, would.
func (s *sandbox) setNodeReady(name string, ready corev1.ConditionStatus) {
	s.t.Helper()
	workload, node := s.workloadClient(), &corev1.Node{}
	require.NoError(s.t, workload.Get(s.t.Context(), client.ObjectKey{Name: name}, node))
	before := client.StrategicMergeFrom(node.DeepCopy())
	i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	node.Status.Conditions[i] = corev1.NodeCondition{Type: corev1.NodeReady, Status: ready}
	if ready != corev1.ConditionTrue {
		node.Status.Conditions[i].Message = "container runtime is down"
	}
	require.NoError(s.t, workload.Status().Patch(s.t.Context(), node, before))
}

// freezeStatus denies Cluster API's writes to the status of control planes, and lets ours through.
func (s *sandbox) freezeStatus() rule {
	name := unique("policy")
	objects := policyObjects(name, s.ns, "unused", "request.userInfo.username == '"+ourAccount+"'", "frozen")
	objects[0] = patched(objects[0], `spec: {matchConstraints: {resourceRules: [
		{apiGroups: ["*"], apiVersions: ["*"], operations: [UPDATE], resources: [kubeadmcontrolplanes/status]},
		{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], resourceNames: [`+name+`]}]}}`)
	return s.enact(name, objects)
}

// renewLease stands in for the control plane's manager, on a clock that is off by skew.
func (s *sandbox) renewLease(skew time.Duration, seconds int32) {
	lease := &coordinationv1.Lease{}
	key := client.ObjectKey{Namespace: "capi-kubeadm-control-plane-system", Name: kinds.KubeadmControlPlane.Lease}
	require.NoError(s.t, env.Client.Get(s.t.Context(), key, lease))
	lease.Spec.RenewTime, lease.Spec.LeaseDurationSeconds = new(metav1.NewMicroTime(time.Now().Add(skew))), &seconds
	require.NoError(s.t, env.Client.Update(s.t.Context(), lease))
}

// sighting is one version of an object, and when a watch delivered it.
type sighting struct {
	*unstructured.Unstructured
	at   time.Time
	gone bool
}

// revision orders the writes to all objects, since the lab has one etcd.
func (s sighting) revision() int { return must(strconv.Atoi(s.GetResourceVersion())) }

// record follows a kind in the sandbox from now on. The result returns every version so far.
func (s *sandbox) record(kind schema.GroupVersionKind) func() []sighting {
	list := capi.NewList(kind)
	require.NoError(s.t, env.Client.List(s.t.Context(), list, client.InNamespace(s.ns)))
	watcher := must(watchtools.NewRetryWatcherWithContext(s.t.Context(), list.GetResourceVersion(), &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return env.Client.Watch(ctx, capi.NewList(kind), &client.ListOptions{Namespace: s.ns, Raw: &options})
		},
	}))
	var mu sync.Mutex
	var seen []sighting
	go func() {
		for event := range watcher.ResultChan() {
			if object, ok := event.Object.(*unstructured.Unstructured); ok {
				mu.Lock()
				seen = append(seen, sighting{object, time.Now(), event.Type == watch.Deleted})
				mu.Unlock()
			}
		}
	}()
	return func() []sighting {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(seen)
	}
}

// journal is every version of a control plane and of its Machines.
type journal struct{ controlPlane, machines func() []sighting }

func (s *sandbox) journal() journal { return journal{s.record(kcp.kind), s.record(capi.Machine)} }

// audit waits until the journal ends in True, checks each state of the condition
// against the objects as they were when it was written, and returns the states, one a line.
func (s *sandbox) audit(j journal) (states string) {
	s.t.Helper()
	generation := s.get(kcp).GetGeneration()
	var versions []sighting
	s.eventually("the journal has caught up", func(c *assert.CollectT) {
		versions = j.controlPlane()
		require.NotEmpty(c, versions)
		last := conditionOf(versions[len(versions)-1].Unstructured, converged)
		assert.True(c, last.Status == metav1.ConditionTrue && last.ObservedGeneration == generation)
	})
	var last metav1.Condition
	for _, version := range versions {
		condition, desired := conditionOf(version.Unstructured, converged), number(version.Unstructured, "spec", "replicas")
		if condition == last {
			continue
		}
		last, states = condition, states+condition.Reason+": "+condition.Message+"\n"
		assert.Regexp(s.t, fmt.Sprintf(`^\d of %d desired machines ready`, desired), condition.Message)
		if condition.Status != metav1.ConditionTrue {
			continue
		}
		assert.Equal(s.t, version.GetGeneration(), number(version.Unstructured, "status", "observedGeneration"))
		sound := fmt.Sprint("True True ", capi.String(version.Unstructured, "spec", "version"))
		assert.Equal(s.t, slices.Repeat([]string{sound}, int(desired)), j.machinesAt(version.revision()), "True came early, after:\n%s", states)
	}
	return states
}

// machinesAt gives Ready, UpToDate and the version of each control plane Machine, as of a revision.
func (j journal) machinesAt(revision int) (machines []string) {
	latest := map[string]sighting{}
	for _, machine := range j.machines() {
		if _, controlPlane := machine.GetLabels()[clusterv1.MachineControlPlaneLabel]; controlPlane && machine.revision() < revision {
			latest[machine.GetName()] = machine
		}
	}
	for _, machine := range latest {
		if m := machine.Unstructured; !machine.gone {
			machines = append(machines,
				fmt.Sprint(conditionOf(m, "Ready").Status, " ", conditionOf(m, "UpToDate").Status, " ", capi.String(m, "spec", "version")))
		}
	}
	return machines
}
