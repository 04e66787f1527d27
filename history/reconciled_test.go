package history_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/history"
)

// objectOf takes what comes before cluster.x-k8s.io in the API group.
func objectOf(group, kind, spec string) owner {
	return canonical(fmt.Appendf(nil, `{"apiVersion": "%scluster.x-k8s.io/v1beta2", "kind": %q, "metadata": {"name": "shop"}, "spec": %s}`,
		group, kind, spec))
}

func managedControlPlane() owner {
	return objectOf("controlplane.", "AWSManagedControlPlane", `{"version": "v1.33", "region": "eu-west-1"}`)
}

func TestTheRestOfAClusterHasAHistory(t *testing.T) {
	machinePool := md().set("kind", `"MachinePool"`)
	providersPool := objectOf("infrastructure.", "AWSMachinePool", `{"maxSize": 3}`)
	for _, test := range []struct {
		name        string
		object      owner
		path, value string
		// effect is empty where the change is no revision.
		effect history.Effect
	}{
		{"a health check changes in place", objectOf("", "MachineHealthCheck", `{"clusterName": "shop"}`),
			"spec.checks.nodeStartupTimeoutSeconds", "30", history.InPlace},
		{"a cluster's infrastructure changes in place", objectOf("infrastructure.", "AWSCluster", `{"region": "eu-west-1"}`),
			"spec.bastion.enabled", "true", history.InPlace},
		{"a managed control plane has its whole spec tracked", managedControlPlane(), "spec.logging.audit", "true", history.InPlace},
		{"a MachinePool's version rolls it", machinePool, mdVersion, `"v1.35.0"`, history.Rollout},
		{"a MachinePool's labels change in place", machinePool, tierLabel, `"batch"`, history.InPlace},
		{"scaling a MachinePool is no revision", machinePool, "spec.replicas", "9", ""},
		{"a MachinePool's new instance is no revision", machinePool, "spec.providerIDList", `["aws:///i-1"]`, ""},
		{"a provider's pool rolls for a new type of instance", providersPool, "spec.awsLaunchTemplate.instanceType", `"m7i"`, history.Rollout},
		{"a provider's pool changes its bounds in place", providersPool, "spec.maxSize", "9", history.InPlace},
		{"a new instance in a provider's pool is no revision", providersPool, "spec.providerIDList", `["aws:///i-1"]`, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			first := create(t, test.object)
			second := update(t, first, first.set(test.path, test.value))
			if test.effect == "" {
				assert.Equal(t, first.text(), second.text())
				assert.Len(t, read(t, second).Revisions, 1)
				return
			}
			assert.Equal(t, test.effect, read(t, second).Revisions[0].Effect)
			assert.Equal(t, test.object.get(test.path), at(t, second, 1).get(test.path))
			assert.Equal(t, test.value, at(t, second, 2).json(test.path))
		})
	}
}

func TestAControlPlaneThatGainsAMachineTemplateStartsAfresh(t *testing.T) {
	first := create(t, managedControlPlane())
	second, result := admit(t, first, first.set("spec.infrastructureTemplate.name", `"machines"`))
	assert.Contains(t, strings.Join(result.Warnings, ""), "has gained or lost its machine template")
	assert.False(t, read(t, second).Managed)
}
