package plan

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/collections"
)

func controlPlane(t *testing.T, fields string) *unstructured.Unstructured {
	kcp := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal(
		[]byte(`{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {name: a}, `+fields+`}`), kcp))
	return kcp
}

func TestTheFirstMachineStaysWhileEitherConfigurationMatchesIt(t *testing.T) {
	named := func(initial, join string) *unstructured.Unstructured {
		return controlPlane(t, fmt.Sprintf(
			`spec: {kubeadmConfigSpec: {initConfiguration: {nodeRegistration: {name: %s}}, joinConfiguration: {nodeRegistration: {name: %s}}}}`,
			initial, join))
	}
	for name, test := range map[string]struct {
		live, next *unstructured.Unstructured
		want       kubeadmRollout
	}{
		"both change":                     {named("a", "a"), named("b", "b"), kubeadmRollout{joined: true, first: true, firstByInit: true}},
		"join alone changes":              {named("a", "a"), named("a", "b"), kubeadmRollout{joined: true}},
		"init changes, and was like join": {named("a", "a"), named("b", "a"), kubeadmRollout{firstByInit: true}},
		"init changes, and was unlike it": {named("a", "c"), named("b", "c"), kubeadmRollout{first: true, firstByInit: true}},
		"what both share changes": {controlPlane(t, `spec: {}`), controlPlane(t, `spec: {kubeadmConfigSpec: {verbosity: 1}}`),
			kubeadmRollout{joined: true, first: true, firstByInit: true}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := compareKubeadm(test.live, test.next)
			require.NoError(t, err)
			assert.Equal(t, test.want, got)
		})
	}
}

func TestTheFirstMachineIsTheOnlyOneFromBeforeTheControlPlaneWasUp(t *testing.T) {
	kcp := controlPlane(t, `status: {conditions: [{type: Initialized, status: "True", lastTransitionTime: "2026-01-10T00:00:00Z"}]}`)
	first := func(days ...int) string {
		machines := collections.New()
		for _, day := range days {
			machines.Insert(&clusterv1.Machine{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(day), CreationTimestamp: metav1.Date(2026, 1, day, 0, 0, 0, 0, time.UTC)},
			})
		}
		return firstMachine(kcp, machines)
	}
	assert.Equal(t, "9", first(11, 9, 12))
	assert.Empty(t, first(11, 12), "it has been replaced")
	assert.Empty(t, first(8, 9), "they were moved here together")
	assert.Empty(t, first())
}
