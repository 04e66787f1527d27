package check

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func TestAnApplyRemovesOnlyWhatAnEarlierOneSet(t *testing.T) {
	pool := func(metadata, spec string) *unstructured.Unstructured {
		object := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(`{apiVersion: example.com/v1, kind: Pool, metadata: {name: a, `+metadata+`}, spec: `+spec+`}`), object))
		return object
	}
	held := func(manager, operation string) string {
		return `managedFields: [{manager: ` + manager + `, operation: ` + operation + `, apiVersion: example.com/v1, fieldsV1: {"f:spec": {"f:disk": {"f:size": {}, "f:type": {}}}}}],`
	}
	const lastApplied = `kubectl.kubernetes.io/last-applied-configuration: '{"apiVersion": "example.com/v1", "kind": "Pool", "spec": {"disk": {"size": 1, "type": "gp3"}}}'`
	for name, test := range map[string]struct {
		managed, annotation string
		keepsType           bool
	}{
		"a server-side apply removes its field":          {managed: held("kustomize-controller", "Apply")},
		"a client-side apply does, whatever its manager": {managed: held("argocd-controller", "Update"), annotation: lastApplied},
		"Helm does": {managed: held("helm", "Update")},
		"a field of an object that was only created stays": {managed: held("kubectl-create", "Update"), keepsType: true},
		"a field of the topology controller's stays":       {managed: held("capi-topology", "Apply"), keepsType: true},
	} {
		t.Run(name, func(t *testing.T) {
			live := pool(test.managed+`annotations: {note: kept, `+test.annotation+`}`, `{replicas: 3, disk: {size: 1, type: gp3, iops: 9}}`)
			disk := map[string]any{"size": int64(2), "iops": int64(9)}
			if test.keepsType {
				disk["type"] = "gp3"
			}
			got := applied(t.Context(), pool("", `{disk: {size: 2}}`), live)
			assert.Equal(t, map[string]any{"replicas": int64(3), "disk": disk}, got.Object["spec"])
			assert.Equal(t, "kept", got.GetAnnotations()["note"])
		})
	}
}

func TestAServerSideApplyLeavesNoMapThatItHasEmptied(t *testing.T) {
	var live, file unstructured.Unstructured
	require.NoError(t, yaml.Unmarshal([]byte(`{apiVersion: example.com/v1, kind: Pool, metadata: {name: a, managedFields: [{
		manager: kustomize-controller, operation: Apply, apiVersion: example.com/v1,
		fieldsV1: {"f:spec": {"f:config": {"f:server": {"f:args": {'k:{"name":"v"}': {".": {}, "f:name": {}}}}}, "f:spot": {"f:price": {}}}}}]},
		spec: {config: {server: {args: [{name: v}]}}, spot: {price: 1}, defaulted: {}}}`), &live))
	require.NoError(t, yaml.Unmarshal([]byte(`{apiVersion: example.com/v1, kind: Pool, metadata: {name: a}, spec: {spot: {}}}`), &file))
	assert.Equal(t, map[string]any{"spot": map[string]any{}, "defaulted": map[string]any{}}, applied(t.Context(), &file, &live).Object["spec"])
}
