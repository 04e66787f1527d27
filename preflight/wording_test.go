package preflight_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/preflight"
)

// kyverno is worded as Kyverno's webhook words the denial by a policy, given as pairs of its name and its message.
func kyverno(policies ...string) string {
	words := "\n\nresource AWSMachine/shop/" + workerProbe + " was blocked due to the following policies \n\n"
	for pair := range slices.Chunk(policies, 2) {
		words += pair[0] + ":\n  check: 'validation error: " + pair[1] + "'\n"
	}
	return words
}

func TestWhatAWebhooksWordsProve(t *testing.T) {
	const denied, mayNeedCluster, failed = preflight.ByWebhook, preflight.AboutStandIn, preflight.Failed
	for _, test := range []struct {
		words                      string
		withCluster, withNoCluster preflight.Cause
	}{
		{"[ssh-key] key is not allowed", denied, denied},
		{`[owners] you must provide labels: {"owner"}`, denied, denied},
		{kyverno("ssh-key", "rule check failed at path /spec/sshKeyName/"), denied, denied},
		{"KeyType: Managed requires ManagedKey to be set", denied, denied},
		{`spec.ami.id: Invalid value: "connection refused": is no image`, denied, denied},
		{`spec.sshKeyName: Not found: "ops"`, denied, denied},
		{"spec.nodeDrainTimeout: timeout must be positive", denied, denied},
		{"failed to find the subscription", denied, mayNeedCluster},
		{"no owner cluster", denied, mayNeedCluster},
		{"spec.subnet: the cluster's network does not exist", denied, mayNeedCluster},
		{`AWSCluster.infrastructure.cluster.x-k8s.io "shop" not found`, failed, mayNeedCluster},
		{`failed to get the identity: Get "https://10.96.0.1:443/apis": dial tcp 10.96.0.1:443: connect: connection refused`, failed, failed},
		{"spec.identityRef: Internal error: context deadline exceeded", failed, failed},
		{"etcdserver: leader changed", failed, failed},
		{"unable to list subnets", failed, failed},
		{"error fetching the image: unexpected EOF", failed, failed},
		{"the cache is not started, can not read objects", failed, failed},
	} {
		t.Run(test.words, func(t *testing.T) {
			subject := only(preflight.Infrastructure, md())
			assert.Equal(t, test.withCluster, classify(t, subject, fromWebhook(status(403, test.words)), wholeCluster()...).Cause)
			assert.Equal(t, test.withNoCluster, classify(t, subject, fromWebhook(status(403, test.words))).Cause)
		})
	}
}

func TestAPassingErrorIsWordedWithoutItsPorts(t *testing.T) {
	f := classify(t, only(preflight.Infrastructure, md()),
		fromWebhook(status(403, "read tcp 10.0.0.5:53422->[fd00::1]:443: connection reset")), wholeCluster()...)
	assert.Contains(t, f.Detail, "read tcp 10.0.0.5->[fd00::1]: connection reset")
}

func TestKyvernosPathsBecomeFields(t *testing.T) {
	for path, want := range map[string]string{
		"/spec/sshKeyName/":                        "spec.sshKeyName",
		"/spec/nonRootVolumes/0/size/":             "spec.nonRootVolumes[0].size",
		"/metadata/labels/app.kubernetes.io/name/": "metadata.labels[app.kubernetes.io/name]",
	} {
		f := classify(t, only(preflight.Infrastructure, md()), fromWebhook(status(400, kyverno("house", "rule check failed at path "+path))))
		assert.Equal(t, []string{want}, f.Fields)
	}
}

func TestAPolicyEnginesRulesAreIgnoredOneByOne(t *testing.T) {
	for name, words := range map[string]string{
		"Gatekeeper":                "[controllers-only] who are you?\n[ssh-key] key is not allowed",
		"Kyverno":                   kyverno("controllers-only", "who are you?", "ssh-key", "key is not allowed"),
		"Kyverno's policies in CEL": "Policy controllers-only failed: who are you?; Policy ssh-key failed: key is not allowed",
	} {
		t.Run(name, func(t *testing.T) {
			ignoring := func(names ...string) preflight.Finding {
				checker := preflight.NewChecker(apiServer(answering(fromWebhook(status(403, words)))), preflight.Options{IgnoreDenialsFrom: names})
				return checker.Check(t.Context(), only(preflight.Infrastructure, md()))[0]
			}
			assert.Equal(t, preflight.Denied, ignoring("controllers", "check").Verdict)
			assert.Equal(t, preflight.Ignored, ignoring("controllers-only", "ssh-key").Cause)

			partly := ignoring("controllers-only")
			assert.Equal(t, preflight.Denied, partly.Verdict)
			assert.Contains(t, partly.Detail, "key is not allowed")
			assert.NotContains(t, partly.Detail, "who are you?")
		})
	}
}
