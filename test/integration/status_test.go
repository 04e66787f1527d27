package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/status"
)

// mayReadClusters lets a user read Cluster API's own kinds in the sandbox, and nothing else.
func (s *sandbox) mayReadClusters(user string) {
	s.given(parse(fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %[1]s},
  rules: [{verbs: [get, list], apiGroups: [cluster.x-k8s.io], resources: ["*"]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %[1]s}, roleRef: {kind: Role, name: %[1]s},
  subjects: [{kind: User, name: %[1]s}]}
`, user)))
	s.grant(user, "get", kcp.kind.Group, "kubeadmcontrolplanes")
}

func TestStatusOfALivingCluster(t *testing.T) {
	long(t)
	s := parallel(t)
	journal := s.journal()
	s.given(living().with(kcp, replicas(1)).with(md, replicas(1)).templatesFirst())

	s.stage("--wait tells each change once, and ends on convergence", func(s *sandbox) {
		story, tree, _ := strings.Cut(s.plugin("status cluster/shop --wait --timeout=4m").exits(0).stdout, "NAME ")
		assertHolds(s.t, story, "kcp/shop-cp Bootstrapping: 0 of 1", "kcp/shop-cp Converged: 1 of 1", "md/shop-workers Converged: 1 of 1")
		assert.Contains(s.t, tree, "└─md/shop-workers")
		last := map[string]string{}
		for line := range strings.Lines(story) {
			_, line, _ = strings.Cut(line, "Z ")
			subject, _, _ := strings.Cut(line, " ")
			assert.NotEqual(s.t, last[subject], line)
			last[subject] = line
		}
		for _, i := range []id{cluster, kcp, md} {
			s.awaitHealth(i, "Current", "Healthy", "")
			status, _ := argoHealth(s.t, s.get(v1beta1(i)))
			assert.Equal(s.t, "Healthy", status, "%s as v1beta1", i.kind.Kind)
		}
	})

	s.stage("each form of output", func(s *sandbox) {
		s.awaitVerdict("True", "Converged", "")
		s.mayReadClusters("viewer")
		out := s.golden("status-converged")
		for _, line := range []string{
			"cluster/shop", "kcp/shop-cp", "md shop-workers", "", "cluster/shop -o json", "md/shop-workers -o yaml", "cluster/shop --wait",
			"cluster/shop --as viewer",
		} {
			out.plugin(strings.TrimSpace("status " + line)).exits(0)
		}
	})

	s.stage("a kind that the caller may not list is not taken to be absent", func(s *sandbox) {
		s.grant("tenant", "get", kcp.kind.Group, "kubeadmcontrolplanes")
		s.grant("tenant", "get", cluster.kind.Group, "clusters")
		for _, resource := range []string{"machinedeployments", "machines"} {
			s.grant("tenant", "list", cluster.kind.Group, resource)
		}
		s.plugin("status cluster/shop --as tenant").exits(2, "machinesets")
		s.grant("tenant", "list", cluster.kind.Group, "machinesets")
		for _, line := range []string{"status cluster/shop", "status cluster/shop --wait"} {
			s.plugin(line+" --as tenant").exits(3, "Unchecked", "could not see whether it has MachinePools: grant tenant list on machinepools")
		}
		s.plugin("status kcp/shop-cp --as tenant").exits(0)
	})

	s.stage("a version skew, which Cluster API leaves on a MachineSet", func(s *sandbox) {
		s.edit(md, `spec: {template: {spec: {version: v1.35.0}}}`).allowed()
		s.plugin("status cluster/shop --wait --timeout=2m").exits(1, "Blocked")
		assert.NotContains(s.t, fmt.Sprint(capi.Conditions(s.get(md))), "skew")
		out := s.golden("status-skew")
		for _, set := range s.list(capi.MachineSet) {
			out.aliases = append(out.aliases, set.GetName(), "SET")
		}
		out.plugin("status cluster/shop").exits(1)
		s.plugin("undo md/shop-workers").exits(0)
		s.plugin("status md/shop-workers --wait --timeout=2m").exits(0)
	})

	s.stage("a pool's new template, on which --wait does not return early", func(s *sandbox) {
		s.given(manifests{copyOf(mdTemplate, "b")})
		s.edit(md, pointMD("b")).allowed()
		s.plugin("status md/shop-workers --wait --timeout=2m").exits(0)
		machines := s.list(capi.Machine, client.MatchingLabels{"pool": "workers"})
		require.Len(s.t, machines, 1)
		clone := s.get(id{awsKind("AWSMachine"), capi.String(&machines[0], "spec", "infrastructureRef", "name")})
		assert.Equal(s.t, "b", clone.GetAnnotations()["cluster.x-k8s.io/cloned-from-name"])
	})

	s.stage("a version change, on which kubectl wait does not return early", func(s *sandbox) {
		old := s.controlPlaneMachines()
		s.edit(kcp, `spec: {version: v1.34.4}`).allowed()
		s.kubectl(nil, "wait", "kcp/shop-cp", "--for=condition="+converged, "--timeout=4m").exits(0)
		require.Len(s.t, s.controlPlaneMachines(), 1)
		assert.NotEqual(s.t, old, s.controlPlaneMachines())
		assert.Contains(s.t, s.audit(journal), "RollingOut: 1 of 1 desired machines ready: 1 machine to replace")
	})

	s.stage("a scale-up whose template is denied", func(s *sandbox) {
		s.policy("awsmachines", "false", "sold out")
		s.await(kcp, admissible, "False", "InfrastructureDenied")
		s.awaitVerdict("True", "Converged", "1 of 1")
		s.awaitHealth(kcp, "Failed", "Degraded", "sold out")

		s.kubectl(nil, "scale", "kcp/shop-cp", "--replicas=2").exits(0)
		assert.Contains(s.t, s.awaitVerdict("False", "Blocked", "1 of 2 desired"), "sold out")
		s.await(kcp, "ScalingUp", "True", "ScalingUp")
		s.assertUpstreamLooksHealthy(1)
		assert.NotContains(s.t, s.condition(kcp, "ScalingUp").Message, "sold out")
		s.plugin("status cluster/shop --wait --timeout=0").exits(1, "Blocked", "sold out")
		// Paused, the wait of the next stage can neither end nor fail.
		s.edit(cluster, pausedCluster).allowed()
	})

	s.stage("--wait outlasts its API server", func(s *sandbox) {
		s.assertWaitOutlastsItsAPIServer(func() {
			s.await(kcp, admissible, "True", "Admitted")
			s.edit(cluster, `spec: {paused: false}`).allowed()
		})
		s.awaitVerdict("True", "Converged", "2 of 2")
		assert.Contains(s.t, s.audit(journal), "Scaling: 1 of 2 desired machines ready: going from 1 to 2 machines")
	})
}

func TestStatusOfABlockedCluster(t *testing.T) {
	s := parallel(t)
	s.givenDespite(shop().with(kcpTemplate, badKey).without(mdTemplate).templatesFirst())
	s.await(kcp, converged, "False", "Blocked")
	s.await(md, admissible, "False", "TemplateNotFound")
	s.mayReadClusters("viewer")

	out := s.golden("status-blocked")
	for _, line := range []string{
		"cluster/shop", "", "kcp/shop-cp --wait --timeout=0", "md/shop-workers --wait -o json", "kcp/shop-cp --as viewer",
	} {
		out.plugin(strings.TrimSpace("status " + line)).exits(1)
	}
}

func TestStatusOfAClusterWithATopology(t *testing.T) {
	s := parallel(t).withoutHouseRules()
	s.kubectl(topology(), "apply").exits(0)
	pool := s.pool()
	s.await(depot, admissible, "True", "Admitted")
	s.plugin("status cluster/depot").exits(1, "├─kcp/depot-", "└─md/"+pool.name, "Bootstrapping")
}

func TestStatusRejectsWhatItCannotUse(t *testing.T) {
	s := parallel(t)
	out := s.golden("status-usage")
	out.plugin("status").exits(0)
	for _, line := range []string{"--wait", "cluster/absent", "cluster/absent --wait", "--as nobody"} {
		out.plugin("status " + line).exits(2)
	}
}

// It runs alone because it probes the owners of every namespace.
func TestStatusListsTheFleetWorstFirst(t *testing.T) {
	paused, starting, blocked, orphan := alone(t), alone(t), alone(t), alone(t)
	paused.given(shop().with(cluster, pausedCluster).templatesFirst())
	starting.given(shop().templatesFirst())
	blocked.givenDespite(shop().with(mdTemplate, badKey).templatesFirst())
	orphan.given(shop().only(kcpTemplate, kcp))
	ours := map[string]string{paused.ns: "paused", starting.ns: "starting", blocked.ns: "blocked", orphan.ns: "orphan"}

	var rows []string
	for line := range strings.Lines(paused.plugin("status -A").exits(1, "NAMESPACE").stdout) {
		if cells := strings.Fields(line); ours[cells[0]] != "" {
			rows = append(rows, ours[cells[0]]+" "+strings.Join(cells[1:5], " "))
		}
	}
	require.Len(t, rows, 4)
	assert.Equal(t, "blocked shop 0/3 0/2 Blocked", rows[0])
	assert.ElementsMatch(t, []string{"starting shop 0/3 0/2 Bootstrapping", "orphan <none> 0/3 <none> Bootstrapping"}, rows[1:3])
	assert.Equal(t, "paused shop 0/3 0/2 Paused", rows[3])

	var fromJSON, fromYAML status.Survey
	require.NoError(t, json.Unmarshal([]byte(paused.plugin("status -o json").exits(1).stdout), &fromJSON))
	require.NoError(t, yaml.UnmarshalStrict([]byte(paused.plugin("status -o yaml").exits(1).stdout), &fromYAML))
	assert.Len(t, fromJSON.Clusters, 1, "without -A it keeps to the namespace")
	assert.Equal(t, fromJSON.Clusters[0].Cause, fromYAML.Clusters[0].Cause)
	assert.Len(t, fromYAML.Clusters[0].Owners, len(fromJSON.Clusters[0].Owners))
}
