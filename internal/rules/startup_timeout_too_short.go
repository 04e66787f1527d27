package rules

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// StartupTimeoutTooShort is a health check that gives a Node less time than the cluster's Machines took to get theirs.
const StartupTimeoutTooShort finding.Reason = "StartupTimeoutTooShort"

func init() {
	define(rule{reason: StartupTimeoutTooShort, find: startupTimeoutTooShort, judgesRendering: true})
}

const (
	startupTimeout kinds.Path = "spec.checks.nodeStartupTimeoutSeconds"
	// usualStartup stands in where no Machine shows how long it took.
	usualStartup = 2 * time.Minute
	// A Machine that seems faster than shortestStartup was moved or restored with its Node running.
	// One that seems slower than longestStartup has changed its phase since, as in an update in place.
	shortestStartup, longestStartup = 10 * time.Second, time.Hour
)

func startupTimeoutTooShort(ctx context.Context, s *subject) ([]finding.Finding, error) {
	if s.key.GroupKind != graph.HealthCheckKind || len(s.changed) > 0 && !s.after.Changes(s.key) {
		return nil, nil
	}
	stored, err := s.stored(ctx)
	seconds, storedSeconds := graph.ValueAt[int64](s.object, startupTimeout), graph.ValueAt[int64](stored, startupTimeout)
	timeout := time.Duration(seconds) * time.Second
	// Machines are many, and those that run have passed the stored timeout. So they are read only for a short one, or a shorter one.
	isShortened := storedSeconds == 0 || seconds < storedSeconds
	if err != nil || seconds <= 0 || !isShortened && (s.isWrite || timeout >= usualStartup) {
		return nil, err
	}
	took, err := s.typicalStartup(ctx)
	var evidence string
	switch {
	case err != nil:
		return nil, err
	case took == 0 && timeout < usualStartup:
		evidence = "few start in under two minutes"
	case took <= timeout:
		return nil, nil
	case isShortened:
		evidence = fmt.Sprintf("those of this cluster took %d s", int(took.Seconds()))
	default:
		evidence = "those of this cluster took longer" // A condition shows this message, and the number varies as Machines come and go.
	}
	return []finding.Finding{{
		Severity: finding.Warning, Field: startupTimeout,
		Message: fmt.Sprintf("%s gives a Machine %d s to get a Node, but %s, so it may replace new Machines without end. "+
			"Raise nodeStartupTimeoutSeconds", s.key, seconds, evidence),
	}}, nil
}

// typicalStartup is the median among the Machines that a health check selects or, if none of those shows
// how long it took, among all of its Cluster's. It is 0 if there is no evidence.
func (s *subject) typicalStartup(ctx context.Context) (time.Duration, error) {
	key := graph.ClusterKey(s.key.Namespace, graph.ClusterName(s.object))
	cluster, err := s.before.Get(ctx, key)
	selector, errSelector := metav1.LabelSelectorAsSelector(selectorAt(s.object, "spec.selector"))
	if cluster == nil || len(capi.Conditions(cluster)) == 0 || errSelector != nil { // A Cluster with no conditions is new.
		return 0, err
	}
	machines, err := s.before.Referrers(ctx, graph.MachineKind, key)
	clusterConditions := capi.Conditions(cluster)
	var times, ofSelected []time.Duration
	for _, machine := range machines {
		took := startupTime(machine, clusterConditions)
		if took < shortestStartup || took > longestStartup {
			continue
		}
		times = append(times, took)
		if selector.Matches(labels.Set(machine.GetLabels())) {
			ofSelected = append(ofSelected, took)
		}
	}
	if len(ofSelected) > 0 {
		times = ofSelected
	}
	if len(times) == 0 {
		return 0, err
	}
	slices.Sort(times)
	return times[len(times)/2], err
}

// startupTime is the highest reading of a health check's clock while a Machine had no Node, or 0 if that is not known. Cluster API
// starts the clock again when the Machine's infrastructure is ready and when the control plane is initialised, before which workers wait.
func startupTime(machine *unstructured.Unstructured, cluster []metav1.Condition) (longest time.Duration) {
	// The phase turns to Running when the Node is found. The Node's conditions would also move with each reboot.
	gotNode, err := time.Parse(time.RFC3339, graph.ValueAt[string](machine, "status.lastUpdated"))
	start := machine.GetCreationTimestamp().Time
	provisioned := trueSince(capi.Conditions(machine), clusterv1.MachineInfrastructureReadyCondition)
	isRunning := graph.ValueAt[string](machine, "status.phase") == string(clusterv1.MachinePhaseRunning)
	if err != nil || !isRunning || start.IsZero() || provisioned.IsZero() || provisioned.After(gotNode) {
		return 0
	}
	initialised := trueSince(cluster, clusterv1.ClusterControlPlaneInitializedCondition)
	starts := []time.Time{start, trueSince(cluster, clusterv1.ClusterInfrastructureReadyCondition)}
	if !labels.Set(machine.GetLabels()).Has(clusterv1.MachineControlPlaneLabel) {
		starts = append(starts, initialised)
	}
	start = slices.MaxFunc(starts, time.Time.Compare)
	for _, event := range slices.SortedFunc(slices.Values([]time.Time{provisioned, initialised, gotNode}), time.Time.Compare) {
		if event.After(start) && !event.After(gotNode) {
			longest, start = max(longest, event.Sub(start)), event
		}
	}
	return longest
}

// trueSince is zero for a condition that is not True.
func trueSince(conditions []metav1.Condition, conditionType string) time.Time {
	if !meta.IsStatusConditionTrue(conditions, conditionType) {
		return time.Time{}
	}
	return meta.FindStatusCondition(conditions, conditionType).LastTransitionTime.Time
}
