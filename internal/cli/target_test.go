package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnObjectIsNamedAsKubectlWouldTakeIt(t *testing.T) {
	for line, want := range map[string]string{
		"md/a":                 "MachineDeployment a",
		"md a":                 "MachineDeployment a",
		"MachineDeployment/a":  "MachineDeployment a",
		"machinedeployments/a": "MachineDeployment a",
		"md/a.b":               "MachineDeployment a.b",
		"kcp/a":                "KubeadmControlPlane a",
		"cl a":                 "Cluster a",
		"clusters/a":           "Cluster a",

		"machinedeployment.cluster.x-k8s.io/a":                         "MachineDeployment a",
		"kubeadmcontrolplanes.v1beta2.controlplane.cluster.x-k8s.io/a": "KubeadmControlPlane a",
	} {
		t.Run(line, func(t *testing.T) {
			got, err := parseOnlyTarget(strings.Fields(line), ownersAndClusters)
			require.NoError(t, err)
			assert.Equal(t, want, got.kind.Kind+" "+got.name)
		})
	}
}

func TestWhatDoesNotNameOneObjectIsRefused(t *testing.T) {
	for name, test := range map[string]struct{ line, want string }{
		"nothing":                     {"", "name an object as"},
		"a name with no kind":         {"workers", `cannot use "workers"`},
		"a kind with no name":         {"md", `cannot use "md"`},
		"an empty name":               {"md/", `cannot use "md/"`},
		"a kind that owns no Machine": {"deployment/a", `cannot use "deployment/a"`},
		"another group's Cluster":     {"clusters.postgresql.cnpg.io/a", `cannot use "clusters.postgresql.cnpg.io/a"`},
		"two names":                   {"md a b", `unexpected argument "b"`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parseOnlyTarget(strings.Fields(test.line), ownersAndClusters)
			assert.ErrorContains(t, err, test.want)
		})
	}
}

func TestTheArgumentsAfterAnObjectAreLeftToTheCommand(t *testing.T) {
	for _, line := range []string{"md/a 2 5", "md a 2 5"} {
		got, rest, err := parseTarget(strings.Fields(line), recorded)
		require.NoError(t, err)
		assert.Equal(t, "a", got.name, line)
		assert.Equal(t, []string{"2", "5"}, rest, line)
	}
}
