package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab"
)

const admissible = "MachinesAdmissible"

func (s *sandbox) condition(i id, conditionType string) metav1.Condition {
	s.t.Helper()
	condition := meta.FindStatusCondition(capi.Conditions(s.get(i)), conditionType)
	require.NotNil(s.t, condition, "%s has no %s", i.name, conditionType)
	return *condition
}

// events lists our Events about one condition of an object, as type/reason.
func (s *sandbox) events(i id, conditionType string) (found []string) {
	var events eventsv1.EventList
	assert.NoError(s.t, env.Client.List(s.t.Context(), &events, client.InNamespace(s.ns)))
	for _, event := range events.Items {
		if event.Action == conditionType && event.Regarding.Kind == i.kind.Kind && event.Regarding.Name == i.name {
			found = append(found, event.Type+"/"+event.Reason)
		}
	}
	return found
}

// turn is a change around a sound cluster that makes its workers inadmissible.
type turn struct {
	reason, words string
	// make makes the change, and returns how to take it back.
	make func(*sandbox) (undo func())
}

var turns = map[string]turn{
	"a policy": {"InfrastructureDenied", "too large", func(s *sandbox) func() {
		name := unique("policy")
		return s.clusterWide(policyObjects(name, s.ns, "awsmachines", "object.spec.instanceType != 'm6i.xlarge'", "too large"))
	}},
	"a namespace label": {"BootstrapDenied", "ssh-ed25519", func(s *sandbox) func() {
		s.label("house-rules", `"on"`)
		return func() { s.label("house-rules", "null") }
	}},
	"a deleted template": {"TemplateNotFound", "AWSMachineTemplate shop-workers does not exist", func(s *sandbox) func() {
		s.remove(mdTemplate)
		return func() { s.given(shop().only(mdTemplate)) }
	}},
	"a webhook": {"MachineDenied", "closed for the winter", func(s *sandbox) func() {
		return s.webhook(hook{
			resources: "machines", handle: always(admission.Denied("closed for the winter")),
			more: `objectSelector: {matchExpressions: [{key: cluster.x-k8s.io/control-plane, operator: DoesNotExist}]}`,
		}).lift
	}},
}

// givenWorkersToTurn starts from a cluster that is sound only outside the house rules.
func (s *sandbox) givenWorkersToTurn() {
	s.withoutHouseRules().given(shop().with(configTemplate, badUser).templatesFirst())
	s.await(md, admissible, "True", "Admitted")
	s.await(cluster, admissible, "True", "Admitted")
}

func TestTheConditionFollowsWhatTheVerdictDependsOn(t *testing.T) {
	t.Parallel()
	for name, turn := range turns {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			s.givenWorkersToTurn()

			undo := turn.make(s)
			assert.Contains(t, s.await(md, admissible, "False", turn.reason).Message, turn.words)
			assertHolds(t, s.await(cluster, admissible, "False", turn.reason).Message, "MachineDeployment shop-workers: ", turn.words)
			s.await(kcp, admissible, "True", "Admitted")

			undo()
			s.await(md, admissible, "True", "Admitted")
			s.await(cluster, admissible, "True", "Admitted")
			s.eventually("each change of status has given one Event", func(c *assert.CollectT) {
				// A new owner's missing template is Unknown at first.
				events := slices.DeleteFunc(s.events(md, admissible), func(event string) bool {
					return event == "Warning/Unchecked" && turn.reason == "TemplateNotFound"
				})
				assert.ElementsMatch(c, []string{"Normal/Admitted", "Warning/" + turn.reason, "Normal/Admitted"}, events)
			})
		})
	}
}

// BenchmarkTheConditionFollows times a change, and its reversal, until each shows on the Cluster.
func BenchmarkTheConditionFollows(b *testing.B) {
	for name, turn := range turns {
		b.Run(name, func(b *testing.B) {
			s := alone(b)
			s.givenWorkersToTurn()
			var shows, clears time.Duration
			for b.Loop() {
				start := time.Now()
				undo := turn.make(s)
				s.await(cluster, admissible, "False", turn.reason)
				shows, start = max(shows, time.Since(start)), time.Now()
				undo()
				s.await(cluster, admissible, "True", "Admitted")
				clears = max(clears, time.Since(start))
			}
			b.ReportMetric(shows.Seconds(), "s-to-show")
			b.ReportMetric(clears.Seconds(), "s-to-clear")
		})
	}
}

func TestAClusterWithNoOwnersLeftLosesTheCondition(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shop().only(cluster, md))
	s.await(cluster, admissible, "False", "TemplateNotFound")
	s.remove(md)
	s.eventually("the condition is gone", func(c *assert.CollectT) {
		conditions := capi.Conditions(s.get(cluster))
		assert.NotEmpty(c, conditions)
		assert.Nil(c, meta.FindStatusCondition(conditions, admissible))
	})
}

func TestAtRestWeWriteNothing(t *testing.T) {
	long(t)
	s := alone(t)
	s.givenDespite(shop().with(mdTemplate, badKey).templatesFirst())
	s.await(cluster, "InfrastructureReady", "True", "Ready")
	s.await(kcp, admissible, "True", "Admitted")
	s.await(cluster, admissible, "False", "InfrastructureDenied")
	s.eventually("the first Machine has got as far as it can", func(c *assert.CollectT) {
		for _, object := range []id{kcp, cluster} {
			assert.Contains(c, conditionOf(s.get(object), converged).Message, "is starting: InfrastructureReady")
		}
	})
	s.await(cluster, specConsistent, "True", "Consistent")

	// A new process judges everything again, and goes on probing what is denied.
	s.restartServerWith()
	s.eventually("the owners have been probed several times", func(c *assert.CollectT) {
		assert.GreaterOrEqual(c, s.metric(`capiguard_verdicts_total{cause="Policy",origin="background",verdict="Denied"}`), 3.0)
	})
	assert.Positive(t, s.metric(`rest_client_requests_total{`, `method="POST"`), "the client counts its requests")
	assert.Zero(t, s.metric(`rest_client_requests_total{`, `method="PATCH"`))
	assert.Len(t, s.events(md, admissible), 1)
}

func TestWhileConversionIsDownAnEventCarriesTheNewsAndManagedFieldsSurvive(t *testing.T) {
	long(t)
	s := alone(t)
	s.given(shop().only(mdTemplate, configTemplate))
	s.create(oldStyleMD()).allowed()
	s.await(md, admissible, "True", "Admitted")
	managers := func() (names string) {
		for _, entry := range s.get(md).GetManagedFields() {
			names += fmt.Sprintln(entry.Manager, entry.APIVersion)
		}
		return names
	}
	require.Contains(t, managers(), "v1beta1")

	restart := s.stop(lab.CoreManager)
	s.remove(mdTemplate)
	s.eventually("an Event tells", func(c *assert.CollectT) { assert.Contains(c, s.events(md, admissible), "Warning/TemplateNotFound") })
	assert.Equal(t, "Admitted", s.condition(md, admissible).Reason)
	assert.Positive(t, s.metric("capiguard_condition_write_errors_total"))
	s.assertCleanupFails(md, "conversion webhook")

	restart()
	s.await(md, admissible, "False", "TemplateNotFound")
	assert.Contains(t, managers(), "v1beta1")
	assert.Equal(t, 1, strings.Count(fmt.Sprint(s.events(md, admissible)), "TemplateNotFound"))
}
