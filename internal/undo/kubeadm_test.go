package undo

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	kcpadmission "sigs.k8s.io/cluster-api/controlplane/kubeadm/webhooks/admission"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestASectionIsKeptExactlyWhereClusterAPIForbidsItsRemoval(t *testing.T) {
	const args = `{extraArgs: [{name: v, value: "2"}]}`
	for _, test := range []struct {
		name, now, then string
		kept            int
	}{
		{"a first joinConfiguration", `{verbosity: 1, joinConfiguration: {skipPhases: [a]}}`, `{verbosity: 1}`, 1},
		{"a first initConfiguration", `{verbosity: 1, initConfiguration: {patches: {directory: /a}}}`, `{verbosity: 1}`, 1},
		{"a first clusterConfiguration", `{verbosity: 1, clusterConfiguration: {apiServer: ` + args + `}}`, `{verbosity: 1}`, 1},
		{"a first kubeadmConfigSpec", `{verbosity: 1}`, `null`, 1},
		{"a first kubeadmConfigSpec that keeps a section", `{joinConfiguration: {skipPhases: [a]}}`, `null`, 1},
		{"two sections at once", `{initConfiguration: {skipPhases: [a]}, joinConfiguration: {skipPhases: [a]}}`, `null`, 2},
		{"a part of a section", `{joinConfiguration: {skipPhases: [a], patches: {directory: /a}}}`, `{joinConfiguration: {skipPhases: [a]}}`, 0},
		{
			"the parts of a clusterConfiguration",
			`{clusterConfiguration: {imageRepository: a, apiServer: ` + args + `, scheduler: ` + args + `, controllerManager: ` + args +
				`, etcd: {local: ` + args + `}, dns: {imageRepository: a}, featureGates: {A: true}}}`,
			`{clusterConfiguration: {imageRepository: a}}`, 0,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			with := func(config string) *unstructured.Unstructured {
				object := &unstructured.Unstructured{}
				require.NoError(t, yaml.Unmarshal([]byte(`{kind: KubeadmControlPlane, spec: {version: v1.34.3, replicas: 1,
					machineTemplate: {spec: {infrastructureRef: {apiGroup: a, kind: B, name: c}}}, kubeadmConfigSpec: `+config+`}}`), object))
				if config == "null" {
					unstructured.RemoveNestedField(object.Object, "spec", "kubeadmConfigSpec")
				}
				return object
			}
			now, then := with(test.now), with(test.then)
			validate := func() error {
				before, err := capi.Typed[controlplanev1.KubeadmControlPlane](now)
				require.NoError(t, err)
				after, err := capi.Typed[controlplanev1.KubeadmControlPlane](then)
				require.NoError(t, err)
				_, err = (&kcpadmission.KubeadmControlPlane{}).ValidateUpdate(t.Context(), before, after)
				return err
			}
			assert.Equal(t, test.kept > 0, validate() != nil)
			assert.Len(t, keepPermanentSections(now.Object, then.Object), test.kept)
			assert.NoError(t, validate())
		})
	}
}
