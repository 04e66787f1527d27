package integration

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/test/lab"
)

// stop ends a part of the lab until restart is called, or the test ends.
func (s *sandbox) stop(name string) (restart func()) {
	process := env.Process(name)
	if name == lab.Capiguard {
		s.stopServer()
	} else {
		process.Stop()
	}
	restart = func() { require.NoError(s.t, process.Start(context.Background())) }
	s.t.Cleanup(restart)
	return restart
}

// awaitLeader waits until our server knows that it leads. It works in a test's cleanup too.
func (s *sandbox) awaitLeader() {
	s.eventually("our server leads", func(c *assert.CollectT) {
		leads, err := env.Metric(context.Background(), env.Server, "leader_election_master_status")
		require.NoError(c, err)
		assert.Positive(c, leads)
	})
}

// stopServer leaves the Lease free. A server that is stopped while it asks for the Lease may get it, and never hands it back.
func (s *sandbox) stopServer() {
	if env.Server.Running() {
		s.awaitLeader()
	}
	env.Server.Stop()
}

// restartServerWith runs our server with more flags until the test ends.
func (s *sandbox) restartServerWith(flags ...string) {
	usual := env.Server.Args
	restart := s.stop(lab.Capiguard)
	env.Server.Args = slices.Concat(usual, flags)
	if len(flags) > 0 {
		s.t.Cleanup(func() {
			s.stopServer()
			env.Server.Args = usual
		})
	}
	restart()
}

func fetch(c *http.Client, url string) (status int, body string, err error) {
	response, err := c.Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, string(content), err
}

func metricsURL() string { return env.Server.MetricsURL() }

// metric adds up the series whose line holds all of parts.
func (s *sandbox) metric(parts ...string) float64 {
	sum, err := env.Metric(s.t.Context(), env.Server, parts...)
	assert.NoError(s.t, err)
	return sum
}

func anonymous() *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(env.CA)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
}

func TestWithOurServerStoppedEveryWriteSucceedsAndTheNextRecordsWhatItMissed(t *testing.T) {
	s := alone(t)
	s.given(shop().only(mdTemplate, configTemplate, md))
	s.given(manifests{copyOf(md, "mangled")})
	s.edit(md.named("mangled"), tier("a")).silent()

	restart := s.stop(lab.Capiguard)
	s.edit(md, unbilledMD).silent()
	s.edit(md, `spec: {template: {spec: {version: v1.34.4}}}`).silent()
	s.edit(md.named("mangled"), `metadata: {annotations: {capiguard.io/history: "{"}}`).silent()
	s.create(shop().get(kcp)).silent()
	s.create(shop().with(kcpTemplate, badKey).get(kcpTemplate)).silent()
	assert.NotContains(t, s.get(kcp).GetAnnotations(), history.Annotation)
	restart()

	s.edit(md, tier("batch")).allowed()
	assert.Equal(t, []string{"3 InPlace", "2 Rollout unobserved", "1 Initial"}, s.revisions(md))
	assert.Empty(t, s.history(md).Revisions[1].User)

	s.edit(kcp, `spec: {version: v1.34.4}`).allowed()
	assert.Equal(t, []string{"2 Rollout", "1 Initial"}, s.revisions(kcp), "it is adopted")

	s.edit(md.named("mangled"), tier("b")).warned("starts afresh")
	assert.Equal(t, []string{"3 InPlace", "2 Initial"}, s.revisions(md.named("mangled")))

	s.await(md, admissible, "False", "MachineDenied")
	s.await(kcp, admissible, "False", "InfrastructureDenied")
}

func TestAnErrorInAHandlerAllowsTheWriteWithAWarning(t *testing.T) {
	s := parallel(t)
	// Send our handlers a kind that they were not made for.
	var ours admissionv1.ValidatingWebhookConfiguration
	require.NoError(t, env.Client.Get(t.Context(), client.ObjectKey{Name: "capiguard"}, &ours))
	s.clusterWide(parse(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
		metadata: {name: %[1]s}, webhooks: [{
		name: misdirected.example.com, clientConfig: %[2]s, failurePolicy: Fail, sideEffects: None, admissionReviewVersions: [v1],
		namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
		rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]}]}`,
		s.ns, must(json.Marshal(ours.Webhooks[0].ClientConfig)))))

	s.eventually("the write draws a warning", func(c *assert.CollectT) {
		written := s.create(parse(`{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a}}`)[0])
		assert.Contains(c, fmt.Sprint(written.warnings), "capiguard: allowed without a check")
		assert.NoError(t, written.err)
	})
}

func TestEveryWebhookFailsOpenAndLeavesSubresourcesAlone(t *testing.T) {
	s := parallel(t)
	var configurations struct {
		Items []struct{ Webhooks []admissionv1.MutatingWebhook }
	}
	require.NoError(t, json.Unmarshal([]byte(s.kubectl(nil, "get", "mutatingwebhookconfiguration/capiguard",
		"validatingwebhookconfiguration/capiguard", "-o=json").exits(0).stdout), &configurations))
	require.Len(t, configurations.Items, 2)
	for _, configuration := range configurations.Items {
		require.NotEmpty(t, configuration.Webhooks)
		for _, webhook := range configuration.Webhooks {
			assert.Equal(t, admissionv1.Ignore, *webhook.FailurePolicy, webhook.Name)
			assert.LessOrEqual(t, *webhook.TimeoutSeconds, int32(5*stretch), webhook.Name)
			for _, rule := range webhook.Rules {
				if webhook.Name == "deletions.consistency.capiguard.io" {
					assert.Equal(t, []admissionv1.OperationType{admissionv1.Delete}, rule.Operations)
					assert.EqualValues(t, 1*stretch, *webhook.TimeoutSeconds)
				} else {
					assert.ElementsMatch(t, []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}, rule.Operations, webhook.Name)
				}
				assert.NotContains(t, fmt.Sprint(rule.Resources), "/", webhook.Name)
			}
		}
	}
}

func TestOurAccountCanOnlyDryRun(t *testing.T) {
	s := parallel(t)
	machine := parse(`{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachine, metadata: {name: a}, spec: ` +
		`{instanceType: m6i.large, sshKeyName: ops}}`)
	s.kubectl(machine, "create", "--as", ourAccount, "--dry-run=server").exits(0)
	s.kubectl(machine, "create", "--as", ourAccount).exits(1, "this account may only dry-run")
	s.kubectl(nil, "get", "secrets", "--as", ourAccount).exits(1, "Forbidden")
}

func TestMetricsAreOnlyForThoseWhomRBACAllows(t *testing.T) {
	s := parallel(t)
	status, _, err := fetch(anonymous(), metricsURL())
	require.NoError(t, err)
	assert.Equal(t, http.StatusUnauthorized, status)
	assert.Positive(t, s.metric("capiguard_certificate_expiry_timestamp_seconds"))
}

func TestAReplicaThatIsToldToStopGoesUnreadyAndKeepsAnswering(t *testing.T) {
	s := parallel(t)
	follower := must(env.NewReplica(lab.Capiguard+"-follower", "--shutdown-delay=1h"))
	require.NoError(t, follower.Start(t.Context()), "a replica is ready without being the leader")
	t.Cleanup(follower.Kill)

	follower.Signal(syscall.SIGTERM)
	s.eventually("it is unready", func(c *assert.CollectT) { assert.Error(c, follower.Ready(t.Context())) })
	response, err := anonymous().Post("https://"+follower.Webhook.Address()+"/history", "application/json", strings.NewReader("{}"))
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Contains(t, string(must(io.ReadAll(response.Body))), `"allowed":true`)

	s.eventually("it runs the one controller that writes nothing", func(c *assert.CollectT) {
		var controllers []string
		for line := range bytes.Lines(must(os.ReadFile(follower.Log))) {
			var entry struct{ Controller string }
			require.NoError(c, json.Unmarshal(line, &entry), "the log is structured: %s", line)
			if entry.Controller != "" {
				controllers = append(controllers, entry.Controller)
			}
		}
		assert.Equal(c, []string{"control-plane-kinds"}, slices.Compact(controllers))
	})
}

func TestABurstOfAppliesWaitsOnNoRateLimitOfOurs(t *testing.T) {
	s := alone(t)
	s.given(shop().with(mdTemplate, badKey).only(mdTemplate, configTemplate))
	s.given(manifests{copyOf(mdTemplate, "sound")})
	outcomes := make([]*outcome, 200)
	var group sync.WaitGroup
	for i := range outcomes {
		group.Go(func() {
			outcomes[i] = s.create(copyOf(md, md.name, pointMD([]string{"sound", mdTemplate.name}[i%2])), client.DryRunAll)
		})
	}
	group.Wait()

	// How many get a verdict in time is for the benchmark to say. None may get a wrong one, or lose it in silence.
	for i, o := range outcomes {
		switch {
		case i%2 == 0:
			require.NoError(t, o.err)
		case o.err != nil:
			require.ErrorContains(t, o.err, "sshKeyName")
		default:
			assert.Regexp(t, "not checked|without a check", strings.Join(o.warnings, "\n"))
		}
	}
	assert.True(t, slices.ContainsFunc(outcomes, func(o *outcome) bool { return o.err != nil }), "those that came first are refused")
	s.create(shop().get(md)).refused("sshKeyName")
	assert.NotContains(t, string(must(os.ReadFile(env.Server.Log))), "client-side throttling")
}
