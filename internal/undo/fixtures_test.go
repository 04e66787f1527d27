package undo

import (
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/timeline"
)

const (
	workers = `{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {name: workers},
  spec: {clusterName: shop, template: {metadata: {labels: {tier: web}},
    spec: {version: v1.34.3, infrastructureRef: {kind: AMachineTemplate, name: a}}}}}`
	controlPlane = `{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {name: cp},
  spec: {machineTemplate: {spec: {infrastructureRef: {kind: AMachineTemplate, name: a}}}, kubeadmConfigSpec: {verbosity: 1}}}`
	cluster = `{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: shop}, spec: {topology: {}}}`
	class   = `{apiVersion: cluster.x-k8s.io/v1beta2, kind: ClusterClass, metadata: {name: standard}, spec: {}}`
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func asJSON(text string) []byte { return must(yaml.YAMLToJSON([]byte(text))) }

// parse merges some patches into a manifest.
func parse(t *testing.T, manifest string, patches ...string) *unstructured.Unstructured {
	t.Helper()
	merged := asJSON(manifest)
	for _, patch := range patches {
		merged = must(jsonpatch.MergePatch(merged, asJSON(patch)))
	}
	object := &unstructured.Unstructured{}
	require.NoError(t, object.UnmarshalJSON(merged))
	return object
}

// recorded is an object as it is stored after a field manager's write.
func recorded(old, object []byte, manager string) []byte {
	result := must(history.Record(history.Write{OldObject: old, Object: object, Manager: manager, Time: time.Now()}))
	if result.Patch == nil {
		return object
	}
	return must(must(jsonpatch.DecodePatch(result.Patch)).Apply(object))
}

// edited is an object whose history has recorded its creation, and then each edit.
func edited(t *testing.T, created *unstructured.Unstructured, edits ...string) *timeline.Object {
	t.Helper()
	stored := recorded(nil, must(created.MarshalJSON()), "")
	for _, edit := range edits {
		stored = recorded(stored, must(jsonpatch.MergePatch(stored, asJSON(edit))), "")
	}
	return timeline.Open(parse(t, string(stored)))
}

func machines(fields string) string { return `spec: {template: {spec: {` + fields + `}}}` }
func tier(name string) string       { return `spec: {template: {metadata: {labels: {tier: ` + name + `}}}}` }
func pools(items string) string {
	return `spec: {topology: {workers: {machineDeployments: [` + items + `]}}}`
}
