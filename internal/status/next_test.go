package status

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

func TestEveryNextStepIsACommandAndNoneWaitsForWhatHasStalled(t *testing.T) {
	owner := capi.New(kinds.MachineDeployment.GroupVersionKind)
	owner.SetName("a")
	j := &clusterJudge{ObjectKey: client.ObjectKey{Namespace: "prod", Name: "shop"}}
	for _, reason := range byUrgency[:len(byUrgency)-1] {
		for _, stalled := range []bool{false, true} {
			next := j.nextStep(convergence.Verdict{Reason: reason}, stalled, owner)
			assert.Regexp(t, `^kubectl `, next.command, reason)
			assert.Equal(t, isOnItsWay(reason) && !stalled, strings.Contains(next.advice+next.command, "wait"), "%s, stalled: %t", reason, stalled)
		}
	}
	failing := convergence.Verdict{
		Reason: convergence.Scaling, Root: convergence.Root{
			Obstacle: convergence.ProviderError, Object: capi.Ref{Kind: "AWSMachine", Name: "a-1"},
		},
	}
	assert.Equal(t, step{"correct what the provider reports", "kubectl describe -n prod awsmachine/a-1"}, j.nextStep(failing, false, owner))
}

func TestNoNextStepEditsWhatATopologyWouldPutBack(t *testing.T) {
	owner := capi.New(kinds.MachineDeployment.GroupVersionKind)
	owner.SetLabels(map[string]string{clusterv1.ClusterTopologyOwnedLabel: ""})
	j := &clusterJudge{ObjectKey: client.ObjectKey{Namespace: "prod", Name: "shop"}}
	for _, obstacle := range []convergence.Obstacle{convergence.VersionSkew, convergence.Inconsistent} {
		verdict := convergence.Verdict{Reason: convergence.Blocked, Root: convergence.Root{Obstacle: obstacle}}
		assert.Equal(t, "kubectl edit -n prod cluster/shop", j.nextStep(verdict, false, owner).command)
	}
}

func TestAStateStallsTenMinutesAfterItsLastProgress(t *testing.T) {
	now := time.Now()
	j := &clusterJudge{reading: &reading{Surveyor: &Surveyor{ServerTime: func() time.Time { return now }}}}
	stateAfter := func(d time.Duration) State {
		return j.stateOf(t.Context(), convergence.Verdict{Reason: convergence.Scaling, Since: now.Add(-d)}, capi.New(capi.Cluster))
	}
	assert.Regexp(t, "^wait: ", stateAfter(stalledAfter-time.Second).Next)
	assert.Regexp(t, "^nothing has moved", stateAfter(stalledAfter).Next)
	assert.Less(t, stateAfter(stalledAfter).urgency(), State{Reason: convergence.Bootstrapping}.urgency())
}
