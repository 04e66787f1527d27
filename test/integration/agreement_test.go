package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/preflight"
)

// ownerState is a spec of an owner, and what Cluster API would make of it.
type ownerState struct {
	template, costCenter string
	// reason is that of MachinesAdmissible.
	reason string
}

// noReservation makes a template whose clones the AWS provider denies.
const noReservation = `spec: {template: {spec: {marketType: CapacityBlock}}}`

var ownerStates = []ownerState{
	{"sound", "shop", preflight.ReasonAdmitted},
	{"sound", "depot", preflight.ReasonAdmitted},
	{"forbidden-key", "shop", preflight.ReasonInfrastructureDenied},
	{"no-reservation", "shop", preflight.ReasonInfrastructureDenied},
	{"sound", "none", preflight.ReasonMachineDenied},
	{"missing", "shop", preflight.ReasonTemplateNotFound},
}

func (o ownerState) patchFor(owner id) string {
	field := map[id]string{md: "template", bare: "template", kcp: "machineTemplate"}[owner]
	return fmt.Sprintf(`spec: {%s: {metadata: {labels: {cost-center: %s}}, spec: {infrastructureRef: {name: %s}}}}`,
		field, o.costCenter, o.template)
}

func (o ownerState) denied() bool { return strings.HasSuffix(o.reason, "Denied") }

// excuses are what a user can do to have a denied write let through.
var excuses = []struct {
	name   string
	pauses bool
	set    func(s *sandbox, owner id)
}{
	{name: "no excuse"},
	{name: "no excuse"},
	{name: "no excuse"},
	{"a paused Cluster", true, func(s *sandbox, _ id) { s.edit(cluster, pausedCluster).allowed() }},
	{"a paused owner", true, func(s *sandbox, owner id) {
		s.edit(owner, `metadata: {annotations: {cluster.x-k8s.io/paused: ""}}`).allowed()
	}},
	{"warn on the owner", false, func(s *sandbox, owner id) { s.edit(owner, mode("warn")).allowed() }},
	{"warn on the namespace", false, func(s *sandbox, _ id) { s.label("capiguard.io/preflight", "warn") }},
}

// Each cluster has an owner that went from one state to another. All five are asked about it as it is, or about the way back.
func TestTheWebhookTheConditionCheckStatusAndUndoAgree(t *testing.T) {
	long(t)
	t.Parallel()
	random := rand.New(rand.NewPCG(14, 2))
	for range 16 {
		// An undo to a template that is gone is refused for that alone, so the last state is never the first.
		first, second := random.IntN(len(ownerStates)-1), max(0, random.IntN(len(ownerStates)+3)-3)
		owner, earlier, now, excuse := []id{md, kcp, bare}[random.IntN(3)], ownerStates[first], ownerStates[second],
			excuses[random.IntN(len(excuses))]
		if earlier == now {
			now = ownerStates[second+1]
		}

		t.Run(fmt.Sprintf("%s went from %v to %v, with %s", owner.name, earlier, now, excuse.name), func(t *testing.T) {
			s, objects := parallel(t), append(shop(), bareSet())
			// With no AWSCluster no Machine is ever made, so each owner needs one.
			s.givenDespite(append(manifests{
				copyOf(mdTemplate, "sound"), copyOf(mdTemplate, "forbidden-key", badKey),
				copyOf(mdTemplate, "no-reservation", noReservation),
			}, objects.with(owner, earlier.patchFor(owner)).without(awsCluster)...))
			s.edit(owner, now.patchFor(owner), client.FieldOwner(capi.TopologyManager)).allowed()
			if excuse.set != nil {
				excuse.set(s, owner)
			}
			short := capi.Short(s.get(owner))

			// As it is.
			sound := now.reason == preflight.ReasonAdmitted
			s.await(owner, admissible, map[bool]metav1.ConditionStatus{true: "True", false: "False"}[sound], now.reason)
			checked := s.plugin("check -o json " + short)
			assert.Equal(t, sound, !strings.Contains(checked.stdout, `"verdict": "Denied"`), checked.stdout)
			assert.Contains(t, checked.stdout, now.reason)
			wantState := map[bool]string{true: "Bootstrapping", false: "Blocked"}[sound]
			s.eventually("status agrees", func(c *assert.CollectT) {
				assert.Contains(c, s.plugin("status "+short).stdout, map[bool]string{true: "Paused", false: wantState}[excuse.pauses])
			})

			// The way back.
			sameCloneBroken := now.reason == earlier.reason || now.reason == preflight.ReasonTemplateNotFound &&
				earlier.reason == preflight.ReasonInfrastructureDenied
			refused := earlier.denied() && excuse.set == nil && !sameCloneBroken
			written := s.edit(owner, earlier.patchFor(owner), client.DryRunAll)
			assert.Equal(t, refused, written.err != nil, "the webhook: %v", written.err)
			assert.Equal(t, earlier.denied(), strings.Contains(fmt.Sprint(written.err, written.warnings), "is denied"))

			file := s.kubectl(manifests{patched(objects.get(owner), earlier.patchFor(owner))}, "capiguard", "check")
			assert.Equal(t, earlier.denied(), strings.Contains(file.stdout, "is denied"), file.stdout)
			undone := s.plugin("undo " + short).exits(map[bool]int{true: 1, false: 0}[refused])
			assert.Equal(t, earlier.denied(), strings.Contains(undone.stderr, "is denied"), undone.stderr)
		})
	}
}

// Check calls each of these an error whatever the mode, and must say so exactly when the webhook would let it through.
func TestTheWebhookAndCheckAgreeOnWhatExcusesEachKindOfWrite(t *testing.T) {
	long(t)
	s := parallel(t).givenClass(topology().get(class))
	s.given(shop().with(md, pointMD("missing")).only(cluster, configTemplate, mdTemplate, md))
	pausedDepot := topology().with(depot, evenTopology, pausedCluster).get(depot)
	agree := func(object *unstructured.Unstructured, wantRefusal bool) {
		t.Helper()
		written := s.create(object.DeepCopy(), client.DryRunAll)
		assert.Equal(t, wantRefusal, written.err != nil, "the webhook on %s: %s", capi.Title(object), written.told())
		assert.Equal(t, !wantRefusal, s.isExcusedByCheck(object), "check on %s", capi.Title(object))
	}
	faulty := manifests{
		copyOf(mdTemplate, "missing", noReservation), copyOf(md, "copy", runawaySelector), topology().with(depot, evenTopology).get(depot),
	}

	for _, object := range faulty {
		agree(object, true)
		agree(patched(object, mode("warn")), false)
	}
	s.edit(cluster, pausedCluster).allowed()
	for _, object := range append(faulty[:2:2], pausedDepot) {
		agree(object, false)
	}
	s.edit(cluster, `spec: {paused: false}`).allowed()
	s.label("capiguard.io/preflight", "warn")
	for _, object := range faulty {
		agree(object, false)
	}
}

func TestTheWebhookAndCheckAgreeThatAFaultyTopologyMayChangeAgain(t *testing.T) {
	long(t)
	s := parallel(t).givenClass(topology().get(class))
	for name, faults := range map[string][2]string{
		"rejected": {evenTopology, `spec: {topology: {controlPlane: {replicas: 4}}}`},
		"denied":   {throughput(50), throughput(60)},
	} {
		cluster := depot.named(name)
		stored := patched(topology().get(depot), "metadata: {name: "+name+"}", faults[0])
		s.create(patched(stored, mode("warn"))).allowed()
		s.edit(cluster, `metadata: {annotations: {capiguard.io/preflight: null}}`).allowed()

		s.edit(cluster, faults[1], client.DryRunAll).warned("it was not admitted before this change either")
		assert.True(t, s.isExcusedByCheck(patched(stored, faults[1])), name)
	}
}

func TestARunningControlPlaneExcusesItsTemplateForEveryOwnerOfIt(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shop().with(md, pointMD(kcpTemplate.name)))
	s.eventually("the control plane has a Machine", func(c *assert.CollectT) {
		assert.NotEmpty(c, s.list(capi.Machine, client.HasLabels{clusterv1.MachineControlPlaneLabel}))
	})
	s.remove(kcpTemplate)

	faulty := shop().with(kcpTemplate, badKey).get(kcpTemplate)
	s.create(faulty.DeepCopy(), client.DryRunAll).warned("MachineDeployment shop-workers could not create machines",
		"KubeadmControlPlane shop-cp has Machines")
	assert.True(t, s.isExcusedByCheck(faulty))
}

// isExcusedByCheck reports whether check, which must find an error, has an excuse for each.
func (s *sandbox) isExcusedByCheck(object *unstructured.Unstructured) bool {
	s.t.Helper()
	for _, checked := range s.check(manifests{object}, "-o", "json").exits(1).report().Objects {
		if slices.ContainsFunc(checked.Findings, func(f finding.Finding) bool { return f.Severity == finding.Error && f.Excuse == "" }) {
			return false
		}
	}
	return true
}
