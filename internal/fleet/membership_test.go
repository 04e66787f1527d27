package fleet_test

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
)

func TestWhoBelongsToWhom(t *testing.T) {
	cluster := func(name, controlPlane string) *clusterv1.Cluster {
		c := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
		c.Spec.ControlPlaneRef = capi.Ref{APIGroup: kinds.KubeadmControlPlane.Group, Kind: kinds.KubeadmControlPlane.Kind, Name: controlPlane}
		return c
	}
	controlPlane := func(metadata string) *unstructured.Unstructured {
		return object(t, kinds.KubeadmControlPlane, `metadata: {namespace: shop, name: cp, `+metadata+`}`)
	}
	adoptedBy := func(name string) *unstructured.Unstructured {
		return controlPlane(fmt.Sprintf(`labels: {cluster.x-k8s.io/cluster-name: %[1]s}, ownerReferences: [{kind: Cluster, name: %[1]s}]`, name))
	}
	pool := object(t, kinds.MachineDeployment, `{metadata: {namespace: shop, name: pool, labels: {cluster.x-k8s.io/cluster-name: b}}, spec: {clusterName: b}}`)

	for _, test := range []struct {
		name     string
		clusters []*clusterv1.Cluster
		owner    *unstructured.Unstructured
		want     string
	}{
		{"a pool names its Cluster", []*clusterv1.Cluster{cluster("a", "cp"), cluster("b", "cp")}, pool, "b"},
		{"a pool's Cluster is missing", []*clusterv1.Cluster{cluster("a", "cp")}, pool, ""},
		{"a new control plane is named by its Cluster", []*clusterv1.Cluster{cluster("a", "other"), cluster("b", "cp")}, controlPlane(""), "b"},
		{"of two that name it, the first has it", []*clusterv1.Cluster{cluster("b", "cp"), cluster("a", "cp")}, controlPlane(""), "a"},
		{"once adopted, it stays with that one", []*clusterv1.Cluster{cluster("a", "cp"), cluster("b", "cp")}, adoptedBy("b"), "b"},
		{"also when that one names another", []*clusterv1.Cluster{cluster("a", "cp"), cluster("b", "other")}, adoptedBy("b"), "b"},
		{"and when that one is gone", []*clusterv1.Cluster{cluster("a", "cp")}, adoptedBy("b"), ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			stored := fake.NewClientBuilder().WithScheme(capi.NewScheme()).WithObjects(test.owner.DeepCopy())
			for _, c := range test.clusters {
				stored.WithObjects(c.DeepCopy())
			}
			live, snapshot := fleet.Live{Reader: stored.Build()}, fleet.NewSnapshot(test.clusters, []*unstructured.Unstructured{test.owner})

			fromLive, err := live.ClusterOf(t.Context(), test.owner)
			require.NoError(t, err)
			for _, found := range []*clusterv1.Cluster{fromLive, snapshot.ClusterOf(test.owner)} {
				assert.Equal(t, test.want, cmp.Or(found, &clusterv1.Cluster{}).Name)
			}
			for _, c := range test.clusters {
				members, err := live.Members(t.Context(), c)
				require.NoError(t, err)
				want := map[bool]int{true: 1}[c.Name == test.want]
				assert.Len(t, members, want, "live members of %s", c.Name)
				assert.Len(t, snapshot.Members(c), want, "members of %s in a snapshot", c.Name)
			}
		})
	}
}
