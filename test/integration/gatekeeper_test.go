package integration

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGatekeepersDenialRefusesANewCluster(t *testing.T) {
	long(t)
	s := alone(t)
	process, url, err := env.StartGatekeeper(t.Context(), filepath.Join(env.Root, "test", "integration", "testdata", "gatekeeper"))
	require.NoError(t, err)
	t.Cleanup(process.Kill)
	s.enact("validation.gatekeeper.sh", s.webhookObjects("Validating", "validation.gatekeeper.sh", url, hook{resources: "awsmachines"}))

	const words = "[no-large-gpus] the instance type p5.48xlarge needs approval"
	file := shop().with(mdTemplate, `spec: {template: {spec: {instanceType: p5.48xlarge}}}`)
	s.check(file).exits(1, words, atLineOf(file, "instanceType: p5.48xlarge"))
	s.kubectl(file, "apply").exits(1, "MachineDeployment shop-workers could not create machines", words)

	s.check(file, "--ignore-denials-from=another-constraint").exits(1, words)
	s.check(file, "--ignore-denials-from=no-large-gpus").exits(3, "refusals are ignored")
}
