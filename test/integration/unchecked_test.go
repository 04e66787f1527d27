package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/test/lab"
)

func TestAnAnswerThatIsNotAboutTheCloneOnlyWarns(t *testing.T) {
	t.Parallel()
	answering := func(response admission.Response) func(*sandbox) {
		return func(s *sandbox) { s.webhook(hook{resources: "awsmachines", handle: always(response)}) }
	}
	failing := func(code int32) func(*sandbox) {
		return answering(admission.Errored(code, errors.New("spec.ami: try later")))
	}
	for name, test := range map[string]struct {
		arrange func(*sandbox)
		words   string
	}{
		"a conflict":        {failing(http.StatusConflict), "failed with status 409"},
		"too many requests": {failing(http.StatusTooManyRequests), "failed with status 429"},
		"a server error":    {failing(http.StatusInternalServerError), "failed with status 500"},
		"a webhook that names our account": {
			answering(admission.Denied("spec.sshKeyName may not be set by " + ourAccount)), "the refusal is of the account that asked",
		},
		"a webhook that looks for the MachineSet": {
			answering(admission.Denied(`machinesets "shop-workers-guard" not found`)), "does not exist yet",
		},
		"a webhook that spares Cluster API": {func(s *sandbox) {
			s.webhook(hook{
				resources: "awsmachines", handle: always(admission.Denied("spec.ami: no")),
				more: `matchConditions: [{name: others, expression: "request.userInfo.username != '` + lab.CAPIUser + `'"}]`,
			})
			s.eventually("the server's cache has the webhook", func(c *assert.CollectT) {
				assert.NoError(c, s.create(shop().get(md), client.DryRunAll).err)
			})
		}, "may depend on who asks"},
		"a policy that reads the user": {func(s *sandbox) {
			s.policy("machines", "request.userInfo.username == '"+lab.CAPIUser+"'", "only CAPI may create Machines")
		}, "may depend on who asks: only CAPI may create Machines"},
		"a policy that asks the authorizer": {func(s *sandbox) {
			s.policy("machines", "authorizer.group('').resource('secrets').check('get').allowed()", "not for you")
		}, "may depend on who asks: not for you"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			s.given(shop().without(md, kcp))
			test.arrange(s)
			s.create(shop().get(md)).warned("was not checked", test.words)
			assert.Contains(t, s.await(md, admissible, "Unknown", "Unchecked").Message, test.words)
			s.await(cluster, admissible, "Unknown", "Unchecked")
		})
	}
}

func TestAPolicyOnWhatWeHadToMakeUpOnlyWarns(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(kcpTemplate))
	byName := s.policy("awsmachines", "object.metadata.labels['cluster.x-k8s.io/cluster-name'] == 'shop'", "unknown cluster")
	s.create(shop().get(kcp), client.DryRunAll).warned("does not exist yet: unknown cluster")
	byName.lift()

	s.policy("machines", "has(object.spec.failureDomain)", "spread the machines")
	s.create(shop().get(kcp)).warned("does not exist yet: spread the machines")
	s.given(shop().only(cluster, awsCluster))
	s.await(kcp, admissible, "True", "Admitted")
}

func TestAWebhookThatNamesNoFieldCountsOnlyOnceTheClusterIsThere(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(mdTemplate, configTemplate))
	s.webhook(hook{resources: "awsmachines", handle: always(admission.Denied("failed to find the subscription"))})
	try := func() *outcome { return s.create(shop().get(md), client.DryRunAll) }

	try().warned("may need the Cluster", "failed to find the subscription")
	s.given(shop().only(cluster))
	try().warned("may need the Cluster")
	s.given(shop().only(awsCluster))
	try().refused("failed to find the subscription")
}

func TestAWebhookThatStallsGetsAnAnswerOfUncheckedBeforeTheAPIServerGivesUpOnUs(t *testing.T) {
	s := alone(t).withShippedDeadlines()
	s.given(shop().only(mdTemplate, configTemplate))
	s.webhook(hook{resources: "awsmachines", mutating: true, handle: func(ctx context.Context, _ admission.Request) admission.Response {
		select {
		case <-ctx.Done():
		case <-time.After(9 * time.Second):
		}
		return admission.Denied("failed to find the owner Cluster")
	}})
	s.create(shop().get(md)).warned("no answer came in time")
}

func TestADefaultThatTheValidatorForbidsIsRefusedInTheValidatorsWords(t *testing.T) {
	s := parallel(t)
	s.given(shop().without(md, kcp))
	s.webhook(hook{resources: "awsmachines", mutating: true, handle: mutate(`spec: {rootVolume: {throughput: 50}}`)})
	s.create(shop().get(md)).refused("throughput must be between")
}

func TestAUsedUpQuotaWarnsAndTheConditionClearsWithIt(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(mdTemplate, configTemplate))
	quota := id{corev1.SchemeGroupVersion.WithKind("ResourceQuota"), "machines"}
	const two = `{count/machines.cluster.x-k8s.io: "2"}`
	s.create(patched(s.object(quota), `spec: {hard: `+two+`}`)).silent()
	// The lab has no quota controller to do the counting.
	use := func(used string) {
		require.NoError(t, env.Client.Status().Patch(t.Context(), s.object(quota), mergePatch(`status: {hard: `+two+`, used: `+used+`}`)))
	}
	use(two)
	s.eventually("the quota holds", func(c *assert.CollectT) {
		assert.NotEmpty(c, s.create(shop().get(md), client.DryRunAll).warnings)
	})

	s.create(shop().get(md)).warned("the ResourceQuota machines has no room")
	s.await(md, admissible, "Unknown", "Unchecked")
	use(`{count/machines.cluster.x-k8s.io: "1"}`)
	s.await(md, admissible, "True", "Admitted")
}

func TestAProviderThatIsDownOnlyWarns(t *testing.T) {
	s := alone(t)
	s.given(shop().with(mdTemplate, badKey).only(mdTemplate, configTemplate))
	restart := s.stop(lab.AWSWebhooks)
	s.create(shop().get(md)).warned("the webhook mutation.awsmachine.infrastructure.cluster.x-k8s.io does not answer")
	s.await(md, admissible, "Unknown", "Unchecked")
	restart()
	s.await(md, admissible, "False", "InfrastructureDenied")
}

func TestTheServersFlagsSetTheDefaults(t *testing.T) {
	s := alone(t)
	s.restartServerWith("--preflight=warn", "--ignore-denials-from=ssh-key-required", "--gitops-managers=fleet", "--keep-revisions=2")
	s.given(shop().with(mdTemplate, badKey).only(mdTemplate, configTemplate))
	strict := shop().with(md, mode("enforce"))

	s.create(strict.get(md), client.DryRunAll).warned("refusals are ignored: sshKeyName must be one of")
	s.create(strict.with(md, unbilledMD).get(md), client.DryRunAll).refused("cost-center")
	s.create(strict.with(md, unbilledMD).get(md), client.DryRunAll, client.FieldOwner("fleet")).silent()
	s.create(shop().with(md, unbilledMD).get(md)).warned("is warn on the server")

	s.edit(md, tier("a")).allowed()
	s.edit(md, tier("b")).allowed()
	assert.Equal(t, []string{"3 InPlace", "2 InPlace"}, s.revisions(md))
}

func TestAProviderThatHangsDoesNotStarveAPatchOfABusyObject(t *testing.T) {
	s := alone(t).withShippedDeadlines()
	s.given(workers())
	s.webhook(hook{resources: "awsmachines", handle: func(ctx context.Context, _ admission.Request) admission.Response {
		<-ctx.Done()
		return admission.Allowed("")
	}})
	// Each of these makes the API server start the patch over.
	busy, stop := context.WithTimeout(t.Context(), patience)
	var controller wait.Group
	defer controller.Wait()
	defer stop()
	n := 0
	controller.Start(func() {
		wait.UntilWithContext(busy, func(ctx context.Context) {
			n++
			_ = env.Client.Status().Patch(ctx, s.object(md), mergePatch(fmt.Sprintf(`status: {selector: "n=%d"}`, n))) // The last one is cut short.
		}, time.Second)
	})

	s.edit(md, tier("batch")).warned("no answer came in time")
	assert.Equal(t, []string{"2 InPlace", "1 Initial"}, s.revisions(md))
}
