package fleet_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/rules"
)

func TestWhoBelongsToWhom(t *testing.T) {
	cluster := func(name, controlPlane string) *clusterv1.Cluster {
		c := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
		c.Spec.ControlPlaneRef = capi.Ref{APIGroup: kinds.KubeadmControlPlane.Group, Kind: kinds.KubeadmControlPlane.Kind, Name: controlPlane}
		return c
	}
	madeIn := func(year int, c *clusterv1.Cluster) *clusterv1.Cluster {
		c.CreationTimestamp = metav1.Date(year, time.January, 1, 0, 0, 0, 0, time.UTC)
		return c
	}
	controlPlane := func(metadata string) *unstructured.Unstructured {
		return object(t, kinds.KubeadmControlPlane, `{spec: {replicas: 1}, metadata: {namespace: shop, name: cp, `+metadata+`}}`)
	}
	// With this quota, the consistency rules have a finding on every owner, which says whose they take it to be.
	quota := object(t, &kinds.Kind{GroupVersionKind: capi.Quota},
		`{metadata: {namespace: shop, name: full}, spec: {hard: {count/machines.cluster.x-k8s.io: 0}}, status: {used: `+
			`{count/machines.cluster.x-k8s.io: 0}}}`)
	adoptedBy := func(name string) *unstructured.Unstructured {
		return controlPlane(fmt.Sprintf(`labels: {cluster.x-k8s.io/cluster-name: %[1]s}, ownerReferences: [{kind: Cluster, name: %[1]s}]`, name))
	}
	pool := object(t, kinds.MachineDeployment,
		`{metadata: {namespace: shop, name: pool, labels: {cluster.x-k8s.io/cluster-name: b}}, spec: {clusterName: b, replicas: 1}}`)

	for _, test := range []struct {
		name     string
		clusters []*clusterv1.Cluster
		owner    *unstructured.Unstructured
		want     string
	}{
		{"a pool names its Cluster", []*clusterv1.Cluster{cluster("a", "cp"), cluster("b", "cp")}, pool, "b"},
		{"a pool's Cluster is missing", []*clusterv1.Cluster{cluster("a", "cp")}, pool, ""},
		{"a new control plane is named by its Cluster", []*clusterv1.Cluster{cluster("a", "other"), cluster("b", "cp")}, controlPlane(""), "b"},
		{"of two that name it, the older has it", []*clusterv1.Cluster{madeIn(2026, cluster("a", "cp")), madeIn(2025, cluster("b", "cp"))},
			controlPlane(""), "b"},
		{"one that is not created yet comes last", []*clusterv1.Cluster{cluster("a", "cp"), madeIn(2025, cluster("b", "cp"))}, controlPlane(""),
			"b"},
		{
			"a topology's names its Cluster before that names it", []*clusterv1.Cluster{cluster("a", "other"), cluster("b", "")},
			controlPlane(`labels: {cluster.x-k8s.io/cluster-name: b, topology.cluster.x-k8s.io/owned: ""}`), "b",
		},
		{"of two as old, the first by name has it", []*clusterv1.Cluster{cluster("b", "cp"), cluster("a", "cp")}, controlPlane(""), "a"},
		{"once adopted, it stays with that one", []*clusterv1.Cluster{cluster("a", "cp"), cluster("b", "cp")}, adoptedBy("b"), "b"},
		{"also when that one names another", []*clusterv1.Cluster{cluster("a", "cp"), cluster("b", "other")}, adoptedBy("b"), "b"},
		{"and when that one is gone", []*clusterv1.Cluster{cluster("a", "cp")}, adoptedBy("b"), ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			stored := fake.NewClientBuilder().WithScheme(capi.NewScheme()).WithObjects(test.owner.DeepCopy())
			for _, c := range test.clusters {
				stored.WithObjects(c.DeepCopy())
			}
			live := fleet.Live{Reader: stored.Build()}

			fromLive, err := live.ClusterOf(t.Context(), test.owner)
			require.NoError(t, err)
			assert.Equal(t, test.want, cmp.Or(fromLive, &clusterv1.Cluster{}).Name)
			objects := []*unstructured.Unstructured{test.owner, quota}
			for _, c := range test.clusters {
				untyped, err := capi.Untyped(capi.Cluster, c)
				require.NoError(t, err)
				objects = append(objects, untyped)
			}
			isOnOwner := func(f finding.Finding) bool { return f.Reason == rules.OverQuota }
			findings := rules.Review(t.Context(), rules.Change{Live: graph.NewSet(objects...), Applied: objects[:1]}).Findings
			require.True(t, slices.ContainsFunc(findings, isOnOwner))
			assert.Equal(t, cmp.Or(test.want, capi.ClusterName(test.owner)), findings[slices.IndexFunc(findings, isOnOwner)].Cluster,
				"by the consistency rules")

			for _, c := range test.clusters {
				if c.Name != test.want {
					assert.False(t, slices.ContainsFunc(rules.Cluster(t.Context(), graph.NewSet(objects...), "shop", c.Name).Findings, isOnOwner),
						"%s is blamed", c.Name)
				}
				members, err := live.Members(t.Context(), c)
				require.NoError(t, err)
				want := map[bool]int{true: 1}[c.Name == test.want]
				assert.Len(t, members, want, "live members of %s", c.Name)
			}
		})
	}
}
