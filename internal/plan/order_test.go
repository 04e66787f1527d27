package plan

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/report"
)

func decoded(t *testing.T, format string, args ...any) *unstructured.Unstructured {
	text, err := yaml.YAMLToJSON(fmt.Appendf(nil, format, args...))
	require.NoError(t, err)
	object := &unstructured.Unstructured{}
	require.NoError(t, object.UnmarshalJSON(text))
	return object
}

func TestTheRangeOfARolloutFollowsItsStrategy(t *testing.T) {
	for name, test := range map[string]struct {
		spec            string
		have, outOfDate int
		want            *report.Range
	}{
		"by default one Machine is added": {"replicas: 3", 3, 3, &report.Range{Lowest: 3, Highest: 4}},
		"a surge rounds up, and what is unavailable down": {
			`replicas: 10, rollout: {strategy: {rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}}}`, 10, 10,
			&report.Range{Lowest: 8, Highest: 13},
		},
		"with neither, one Machine goes first": {
			`replicas: 3, rollout: {strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 5%}}}`, 3, 3, &report.Range{Lowest: 2, Highest: 3},
		},
		"Machines that are up to date stay, and need no successor": {
			`replicas: 5, rollout: {strategy: {rollingUpdate: {maxSurge: 9, maxUnavailable: 9}}}`, 5, 2, &report.Range{Lowest: 3, Highest: 7},
		},
		"a pool that grows starts from what it has":   {"replicas: 4", 2, 2, &report.Range{Lowest: 2, Highest: 5}},
		"a pool that shrinks starts from what it has": {"replicas: 1", 4, 4, &report.Range{Lowest: 1, Highest: 4}},
		"under OnDelete the user decides":             {"replicas: 3, rollout: {strategy: {type: OnDelete}}", 3, 3, nil},
	} {
		pool := decoded(t, `{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, spec: {%s}}`, test.spec)
		assert.Equal(t, test.want, rangeOf(pool, test.have, test.outOfDate), name)
	}
}

func TestOnlyAnUpgradeOrdersTheRolloutsOfACluster(t *testing.T) {
	const same, next = "v1.34.3", "v1.35.0"
	rolling := func(name, format, version string) Rolling {
		return Rolling{report.Pool{Name: name}, decoded(t, format, same), decoded(t, format, version)}
	}
	controlPlane := func(version string) Rolling {
		return rolling("cp", `{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, spec: {version: %s}}`, version)
	}
	pool := func(name, version, annotations string) Rolling {
		return rolling(name, `{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, spec: {template: {spec: {version: %s}}},
			metadata: {annotations: {`+annotations+`}, labels: {topology.cluster.x-k8s.io/deployment-name: `+name+`}}}`, version)
	}
	topology := func(concurrency string) *clusterv1.Cluster {
		cluster := &clusterv1.Cluster{}
		cluster.Annotations = map[string]string{clusterv1.ClusterTopologyUpgradeConcurrencyAnnotation: concurrency}
		cluster.Spec.Topology.Workers.MachineDeployments = []clusterv1.MachineDeploymentTopology{{Name: "c"}, {Name: "b"}, {Name: "a"}}
		return cluster
	}
	all := func(version string) []Rolling {
		return []Rolling{pool("a", version, ""), pool("b", version, ""), pool("c", version, ""), controlPlane(version)}
	}
	eager := pool("a", next, clusterv1.MachineSetSkipPreflightChecksAnnotation+": All")

	for want, steps := range map[string][][]report.Pool{
		"/: cp, a, b and c at once":           Steps(nil, all(same)),
		"/: cp, then a, b and c at once":      Steps(nil, all(next)),
		"/: cp and a at once":                 Steps(nil, []Rolling{eager, controlPlane(next)}),
		"/: cp, then new":                     Steps(topology(""), []Rolling{{Pool: report.Pool{Name: "new"}}, controlPlane(next)}),
		"/: cp, c, b and a at once":           Steps(topology(""), all(same)),
		"/: cp, then c, then b, then a":       Steps(topology(""), all(next)),
		"/: cp, then c and b at once, then a": Steps(topology("2"), all(next)),
	} {
		assert.Equal(t, want, report.ClusterRollout{Steps: steps}.String())
	}
}
