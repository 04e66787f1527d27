package plan

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/collections"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/report"
)

// pool is a MachineDeployment that has as many Machines as it asks for. Spec holds fields of its machine template.
func pool(t *testing.T, replicas int, spec string) *unstructured.Unstructured {
	md := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, `{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {name: a},
		spec: {replicas: %d, template: {spec: {%s}}}, status: {replicas: %[1]d}}`, replicas, spec), md))
	return md
}

// inZones has a Machine in each of some failure domains, and a MachineSet for each domain.
func inZones(t *testing.T, zones ...string) Machines {
	machines := Machines{All: collections.New()}
	for i, zone := range zones {
		set := pool(t, 1, "failureDomain: "+zone)
		set.SetName(zone)
		machines.Sets = append(machines.Sets, *set)
		machines.All.Insert(&clusterv1.Machine{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i), Labels: map[string]string{clusterv1.MachineSetNameLabel: zone}},
		})
	}
	return machines
}

func TestWhatAnUpdateDoesToAPool(t *testing.T) {
	const a, b, c = "failureDomain: a", "failureDomain: b", "failureDomain: c"
	type counts = report.Counts
	for name, test := range map[string]struct {
		before, after *unstructured.Unstructured
		zones         string
		effect        report.Effect
		counts        report.Counts
	}{
		"no change does nothing":   {pool(t, 2, a), pool(t, 2, a), "", report.None, counts{}},
		"more replicas create":     {pool(t, 2, a), pool(t, 5, a), "", report.None, counts{Create: 3}},
		"fewer replicas delete":    {pool(t, 2, a), pool(t, 0, a), "", report.None, counts{Delete: 2}},
		"a timeout is handed down": {pool(t, 2, a), pool(t, 1, a+", minReadySeconds: 9"), "", report.InPlace, counts{InPlace: 1, Delete: 1}},
		"so is a zero":             {pool(t, 2, a), pool(t, 2, a+", minReadySeconds: 0"), "", report.InPlace, counts{InPlace: 2}},

		"another zone replaces all":     {pool(t, 2, a), pool(t, 2, b), "a a", report.Rollout, counts{Replace: 2}},
		"a rollout can grow":            {pool(t, 1, a), pool(t, 2, b), "a", report.Rollout, counts{Replace: 1, Create: 1}},
		"a rollout can shrink":          {pool(t, 2, a), pool(t, 1, b), "a a", report.Rollout, counts{Replace: 1, Delete: 1}},
		"a revert drops the surplus":    {pool(t, 1, b), pool(t, 1, a), "a b", report.Rollout, counts{Delete: 1}},
		"a late revert replaces a part": {pool(t, 2, b), pool(t, 2, a), "a b b", report.Rollout, counts{Replace: 1, Delete: 1}},
		"a third state replaces both":   {pool(t, 2, b), pool(t, 2, c), "a a b", report.Rollout, counts{Replace: 2, Delete: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			change, err := Update(test.before, test.after, func() (Machines, error) {
				assert.NotEmpty(t, test.zones, "only a rollout needs the Machines")
				return inZones(t, strings.Fields(test.zones)...), nil
			})
			require.NoError(t, err)
			assert.Equal(t, test.effect, change.Effect)
			assert.Equal(t, test.counts, change.Counts)
		})
	}
}

func TestARolloutWhoseMachinesCannotBeReadReplacesAll(t *testing.T) {
	forbidden := errors.New("forbidden")
	unreadable := func() (Machines, error) { return Machines{}, forbidden }
	change, err := Update(pool(t, 2, "failureDomain: a"), pool(t, 2, "failureDomain: b"), unreadable)
	require.ErrorIs(t, err, forbidden)
	assert.Nil(t, change.Machines)
	assert.Equal(t, report.Counts{Replace: 2}, change.Counts)
}

func TestARecreationDeletesWhatIsThereAndCreatesWhatIsAskedFor(t *testing.T) {
	assert.Equal(t, report.Counts{Delete: 2, Create: 3}, Recreation(pool(t, 2, ""), pool(t, 3, ""), "it is forced").Counts)
}

// recorded is a control plane after some states were written in turn, on the 1st of January, the 3rd, and so on.
func recorded(t *testing.T, states ...*unstructured.Unstructured) *unstructured.Unstructured {
	var old []byte
	stored := &unstructured.Unstructured{}
	for i, state := range states {
		state = state.DeepCopy()
		state.SetAnnotations(stored.GetAnnotations())
		state.SetGeneration(int64(max(i, 1)))
		object, err := state.MarshalJSON()
		require.NoError(t, err)
		result, err := history.Record(history.Write{Object: object, OldObject: old, Time: time.Date(2026, 1, 2*i+1, 0, 0, 0, 0, time.UTC)})
		require.NoError(t, err)
		patch, err := jsonpatch.DecodePatch(result.Patch)
		require.NoError(t, err)
		old, err = patch.Apply(object)
		require.NoError(t, err)
		require.NoError(t, stored.UnmarshalJSON(old))
	}
	return stored
}

func TestARevertOfAKubeadmConfigurationKeepsTheMachineThatHasIt(t *testing.T) {
	running := func(command string) *unstructured.Unstructured {
		return controlPlane(t, `spec: {replicas: 1, kubeadmConfigSpec: {preKubeadmCommands: [`+command+`],
			files: [{path: /a, content: secret}]}}`)
	}
	machine := func(day int, upToDate metav1.ConditionStatus) *clusterv1.Machine {
		return &clusterv1.Machine{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(day), CreationTimestamp: metav1.Date(2026, 1, day, 0, 0, 0, 0, time.UTC)},
			Status:     clusterv1.MachineStatus{Conditions: []metav1.Condition{{Type: clusterv1.MachineUpToDateCondition, Status: upToDate}}},
		}
	}
	halfway := Machines{All: collections.FromMachines(machine(2, metav1.ConditionFalse), machine(4, metav1.ConditionTrue))}
	withHistory := recorded(t, running("good"), running("bad"))
	for name, test := range map[string]struct {
		before, after *unstructured.Unstructured
		counts        report.Counts
		isEstimate    bool
	}{
		"the history shows that it matches again": {withHistory, running("good"), report.Counts{Delete: 1}, false},
		"a third configuration matches neither":   {withHistory, running("other"), report.Counts{Replace: 1, Delete: 1}, false},
		"without a history it is an estimate":     {running("bad"), running("good"), report.Counts{Replace: 1, Delete: 1}, true},
	} {
		t.Run(name, func(t *testing.T) {
			change, err := Update(test.before, test.after, func() (Machines, error) { return halfway, nil })
			require.NoError(t, err)
			assert.Equal(t, test.counts, change.Counts)
			assert.Equal(t, test.isEstimate, change.EstimatedBecause != "")
		})
	}
}
