package integration

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/kinds"
)

const toyCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: toycontrolplanes.controlplane.cluster.x-k8s.io, labels: {cluster.x-k8s.io/v1beta2: v1}}
spec:
  group: controlplane.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: ToyControlPlane, plural: toycontrolplanes}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items: {type: object, required: [type], properties: {type: {type: string}}, x-kubernetes-preserve-unknown-fields: true}
`

// toyPoolCRD is that of a kind of workers.
var toyPoolCRD = strings.NewReplacer("controlplane.cluster.x-k8s.io", "toys.example.com", "ControlPlane",
	"Pool", "controlplanes", "pools").Replace(toyCRD)

// installWithKinds builds capiguard with more files in internal/kinds, and puts that server and
// its generated configuration in place of the usual until the test ends. It returns the plugin.
func (s *sandbox) installWithKinds(files ...string) (plugin string) {
	dir := s.t.TempDir()
	overlay := map[string]map[string]string{"Replace": {}}
	for _, file := range files {
		overlay["Replace"][filepath.Join(env.Root, "internal", "kinds", filepath.Base(file))] = must(filepath.Abs(file))
	}
	require.NoError(s.t, os.WriteFile(filepath.Join(dir, "overlay.json"), must(json.Marshal(overlay)), 0o600))
	build := s.command("go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-ldflags=-s -w", "-o",
		dir, "./cmd/...", "./hack/generate")
	build.Dir = env.Root
	s.run(build).exits(0)

	for _, folder := range []string{"config", "charts"} {
		require.NoError(s.t, os.CopyFS(filepath.Join(dir, folder), os.DirFS(filepath.Join(env.Root, folder))))
	}
	generate := s.command(filepath.Join(dir, "generate"))
	generate.Dir = dir
	s.run(generate).exits(0)

	install := func(root, server string) {
		s.stopServer()
		config := must(filepath.Rel(filepath.Join(env.Root, "config"), filepath.Join(root, "config")))
		for _, part := range []string{"rbac", "webhook"} {
			require.NoError(s.t, env.InstallConfig(context.Background(), filepath.Join(config, part), env.Server.Webhook))
		}
		env.Server.Path = server
		require.NoError(s.t, env.Server.Start(context.Background()))
	}
	usual := env.Server.Path
	s.t.Cleanup(func() { install(env.Root, usual) })
	install(dir, filepath.Join(dir, "webhook"))
	return filepath.Join(dir, "kubectl-capiguard")
}

func TestAKindThatIsAddedInOneFileGetsEverything(t *testing.T) {
	long(t)
	s := alone(t)
	for _, crd := range []manifests{parse(toyCRD), parse(toyPoolCRD)} {
		s.clusterWide(crd)
		s.kubectl(nil, "wait", "--for=condition=Established", "crd/"+crd[0].GetName()).exits(0)
	}
	program := s.installWithKinds("testdata/toycontrolplane.go", "testdata/toypool.go")
	plugin := func(input manifests, line string) run {
		cmd := s.command(program, append(strings.Fields(line), "--namespace", s.ns)...)
		cmd.Stdin = strings.NewReader(input.String())
		return s.run(cmd)
	}

	object := parse(`{apiVersion: controlplane.cluster.x-k8s.io/v1, kind: ToyControlPlane,
		metadata: {name: shop-cp}, spec: {size: 3, release: v1.34.3,
		hosts: {hardware: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachineTemplate, name: shop-cp}}}}`)[0]
	toy := id{object.GroupVersionKind(), object.GetName()}
	const forbidden, relabelled = `spec: {hosts: {hardware: {name: forbidden}}}`, `spec: {hosts: {metadata: {labels: {tier: web}}}}`
	s.given(append(shop().with(cluster, `spec: {controlPlaneRef: {kind: ToyControlPlane}}`).only(cluster, kcpTemplate),
		copyOf(kcpTemplate, "forbidden", badKey)))

	// Preflight, once the API server has loaded the new rules.
	s.eventually("a faulty one is refused", func(c *assert.CollectT) {
		assert.ErrorContains(c, s.create(patched(object, forbidden), client.DryRunAll).err, "ToyControlPlane shop-cp could not create machines")
	})
	s.create(object).silent()
	s.edit(toy, forbidden).refused("sshKeyName must be one of")
	s.edit(toy, `spec: {hosts: {metadata: {labels: {cost-center: none}}}}`).refused("its Machine is denied")
	s.await(toy, admissible, "True", "Admitted")

	// History.
	s.edit(toy, relabelled).silent()
	s.edit(toy, `spec: {release: v1.34.4}`).silent()
	assert.Equal(t, []string{"3 Rollout", "2 InPlace", "1 Initial"}, s.revisions(toy))
	plugin(nil, "history cluster/shop -o wide").exits(0, "toy/shop-cp", "v1.34.3 -> v1.34.4")
	plugin(nil, "undo toy/shop-cp --partial --to-revision=1").exits(0, "restored only in part")
	assert.Nil(t, kinds.Path("spec.hosts.metadata").In(s.get(toy).Object))

	// Check.
	plugin(manifests{patched(object, forbidden)}, "check -f -").exits(1, "Denied     ToyControlPlane", "sshKeyName must be one of")
	plugin(manifests{patched(object, `spec: {release: v1.34.5}`)}, "check -f -").exits(0, "Admitted   ToyControlPlane", "rolls out")
	plugin(nil, "check toy/shop-cp").exits(0, "Admitted   ToyControlPlane")

	// A kind of workers gets the same, and the consistency rules find the version of each.
	poolObject := patched(object,
		`{apiVersion: toys.example.com/v1, kind: ToyPool, metadata: {name: toys, labels: {cluster.x-k8s.io/cluster-name: shop}},
			spec: {cluster: shop}}`)
	pool := id{poolObject.GroupVersionKind(), poolObject.GetName()}
	s.create(patched(poolObject, forbidden)).refused("ToyPool toys could not create machines")
	asWorkers := s.policy("machines",
		`!('cluster.x-k8s.io/control-plane' in object.metadata.labels) || !('toys.example.com/pool' in object.metadata.labels)`,
		"a worker is labelled as a control plane")
	s.create(poolObject).silent()
	s.await(pool, admissible, "True", "Admitted")
	asWorkers.lift()
	s.edit(pool, `spec: {release: v1.35.0}`).warned("VersionSkew: ToyPool toys is at v1.35.0 and the control plane at v1.34.4")
	plugin(nil, "undo toypool/toys").exits(0, "rolled back")
	assert.Equal(t, []string{"3 Rollout", "2 Rollout", "1 Initial"}, s.revisions(pool))
	plugin(manifests{patched(poolObject, forbidden)}, "check -f -").exits(1, "Denied     ToyPool")

	// Status.
	plugin(nil, "status toy/shop-cp").exits(1, "Bootstrapping")
	s.policy("awsmachines", "false", "no machines today")
	plugin(nil, "status cluster/shop").exits(1, "toy/shop-cp", "toypool/toys", "Blocked", "no machines today")
	assert.Contains(t, s.await(toy, convergence.ConditionType, "False", "Blocked").Message, "0 of 3 desired machines ready")
	s.await(cluster, admissible, "False", "InfrastructureDenied")
}
