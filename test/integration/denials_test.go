package integration

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/test/lab"
)

// everyOtherTime denies the first probe of each pair. Two probes of one clone never come at once.
func everyOtherTime(words string) func(context.Context, admission.Request) admission.Response {
	var calls sync.Map
	return func(_ context.Context, r admission.Request) admission.Response {
		if _, denied := calls.LoadAndDelete(r.UserInfo.Username + r.Name); denied {
			return admission.Allowed("")
		}
		calls.Store(r.UserInfo.Username+r.Name, true)
		return admission.Denied(words)
	}
}

func TestADenialThatPassesRefusesNothing(t *testing.T) {
	t.Parallel()
	for _, words := range []string{"failed to get the identity: connection refused", "not just now"} {
		t.Run(words, func(t *testing.T) {
			s := parallel(t)
			s.given(shop().without(md, kcp))
			s.webhook(hook{resources: "awsmachines", handle: everyOtherTime(words)})
			s.create(shop().get(md), client.DryRunAll).silent()
			s.kubectl(shop().only(md), "capiguard", "check").exits(0, "Admitted")
		})
	}
}

func TestADenialThatNamesNoFieldCountsBeforeTheClusterIsStored(t *testing.T) {
	t.Parallel()
	for words, line := range map[string]string{
		"[ssh-key] key is not allowed": "| apiVersion: infrastructure",
		"\n\nresource AWSMachine/a/b was blocked due to the following policies \n\nssh-key:\n  check: 'rule check failed at path " +
			"/spec/sshKeyName/'\n": "| sshKeyName: ops",
	} {
		t.Run(line, func(t *testing.T) {
			s := parallel(t)
			s.webhook(hook{resources: "awsmachines", handle: always(admission.Denied(words))})
			s.kubectl(shop(), "capiguard", "check").exits(1, "is denied", line)
			s.kubectl(shop(), "capiguard", "check", "--ignore-denials-from=ssh-key").exits(3, "ssh-key's refusals are ignored")
			s.create(shop().get(mdTemplate)).warned("is denied", "nothing refers to the template yet")
			s.create(shop().get(md)).refused("is denied")
		})
	}
}

func TestThePluginIgnoresWhomTheServerIgnores(t *testing.T) {
	s := alone(t)
	// Like many a policy engine's rule, it refuses only what Cluster API would not send.
	denier := s.webhook(hook{resources: "awsmachines", handle: func(_ context.Context, r admission.Request) admission.Response {
		return admission.ValidationResponse(!*r.DryRun, "[no-dry-runs] spec.ami is not for you")
	}})
	s.restartServerWith("--ignore-denials-from=" + denier.name)
	// status probes only for a pool that lacks Machines. This one waits for its control plane.
	file := shop().with(kcp, `metadata: {annotations: {cluster.x-k8s.io/paused: ""}}`)
	s.kubectl(file, "capiguard", "check").exits(3, "refusals are ignored")
	s.given(file)
	s.await(md, admissible, "Unknown", "Unchecked")

	agrees := func() {
		s.plugin("check md/shop-workers").exits(3, "refusals are ignored")
		assert.NotContains(t, s.plugin("status md/shop-workers").exits(1, "refusals are ignored").stdout, "Blocked")
	}
	agrees()
	s.edit(md, tier("batch")).allowed()
	s.plugin("undo md/shop-workers").exits(0, "rolled back")
	s.await(md, admissible, "Unknown", "Unchecked")
	s.stop(lab.Capiguard)
	agrees()
}
