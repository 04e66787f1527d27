package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

// ownerState is a spec of an owner, and what Cluster API would make of it.
type ownerState struct {
	template, costCenter string
	// reason is that of MachinesAdmissible.
	reason string
}

var ownerStates = []ownerState{
	{"sound", "shop", preflight.ReasonAdmitted},
	{"sound", "depot", preflight.ReasonAdmitted},
	{"forbidden-key", "shop", preflight.ReasonInfrastructureDenied},
	{"no-reservation", "shop", preflight.ReasonInfrastructureDenied},
	{"sound", "none", preflight.ReasonMachineDenied},
	{"missing", "shop", preflight.ReasonTemplateNotFound},
}

func (o ownerState) patchFor(owner id) string {
	field := map[id]string{md: "template", kcp: "machineTemplate"}[owner]
	return fmt.Sprintf(`spec: {%s: {metadata: {labels: {cost-center: %s}}, spec: {infrastructureRef: {name: %s}}}}`, field, o.costCenter, o.template)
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
		owner, earlier, now, excuse := []id{md, kcp}[random.IntN(2)], ownerStates[first], ownerStates[second], excuses[random.IntN(len(excuses))]
		if earlier == now {
			now = ownerStates[second+1]
		}

		t.Run(fmt.Sprintf("%s went from %v to %v, with %s", owner.name, earlier, now, excuse.name), func(t *testing.T) {
			s := parallel(t)
			// With no AWSCluster no Machine is ever made, so each owner needs one.
			s.givenDespite(append(manifests{
				copyOf(mdTemplate, "sound"), copyOf(mdTemplate, "forbidden-key", badKey),
				copyOf(mdTemplate, "no-reservation", `spec: {template: {spec: {marketType: CapacityBlock}}}`),
			}, shop().with(owner, earlier.patchFor(owner)).without(awsCluster)...))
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
			sameCloneBroken := now.reason == earlier.reason || now.reason == preflight.ReasonTemplateNotFound && earlier.reason == preflight.ReasonInfrastructureDenied
			refused := earlier.denied() && excuse.set == nil && !sameCloneBroken
			written := s.edit(owner, earlier.patchFor(owner), client.DryRunAll)
			assert.Equal(t, refused, written.err != nil, "the webhook: %v", written.err)
			assert.Equal(t, earlier.denied(), strings.Contains(fmt.Sprint(written.err, written.warnings), "is denied"))

			file := s.kubectl(manifests{patched(shop().get(owner), earlier.patchFor(owner))}, "capiguard", "check")
			assert.Equal(t, earlier.denied(), strings.Contains(file.stdout, "is denied"), file.stdout)
			undone := s.plugin("undo " + short).exits(map[bool]int{true: 1, false: 0}[refused])
			assert.Equal(t, earlier.denied(), strings.Contains(undone.stderr, "is denied"), undone.stderr)
		})
	}
}
