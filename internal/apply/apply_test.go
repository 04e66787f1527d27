package apply

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/capiguard/capiguard/preflight"
)

func pool(t *testing.T, metadata, spec string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	text := `{apiVersion: example.com/v1, kind: Pool, metadata: {name: a, namespace: b, ` + metadata + `}, spec: {` + spec + `}}`
	require.NoError(t, yaml.Unmarshal([]byte(text), object))
	return object
}

// holding is an entry of managedFields that has some fields of the spec.
func holding(manager, operation, fields string) string {
	return `{manager: ` + manager + `, operation: ` + operation + `, apiVersion: example.com/v1, fieldsV1: {"f:spec": {` + fields + `}}},`
}

func TestWhatEachApplierSends(t *testing.T) {
	const (
		size, zone, both = `"f:size": {},`, `"f:zone": {},`, `"f:size": {}, "f:zone": {}`
		lastApplied      = `annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"kind": "Pool", "spec": {"size": 1, "zone": "a"}}'}`
		helmMarks        = `labels: {app.kubernetes.io/managed-by: Helm}, annotations: {meta.helm.sh/release-name: shop}`
		fluxMarks        = `labels: {kustomize.toolkit.fluxcd.io/name: fleet}`
		nothing, patch   = "nothing", "a patch"
	)
	flux := holding("kustomize-controller", "Apply", size)
	tellFlux := func(setting string) string { return `annotations: {kustomize.toolkit.fluxcd.io/` + setting + `}` }
	// The live object has size 1 and zone a. Each file lacks the zone.
	for name, test := range map[string]struct {
		managers, liveMetadata, metadata, size, base string
		// sends is the field manager of a server-side apply, or else one of two constants.
		sends, spec string
	}{
		"kubectl drops what it applied last": {
			managers: holding("kubectl-client-side-apply", "Update", both), liveMetadata: lastApplied, size: "1", sends: patch, spec: "size: 1",
		},
		"what was only created stays": {managers: holding("kubectl-create", "Update", both), size: "1", sends: nothing},
		"a server-side apply drops its own field": {
			managers: holding("pipeline", "Apply", both), size: "1", sends: "pipeline", spec: "size: 1",
		},
		"a second applier's field stays": {
			managers: holding("pipeline", "Apply", size) + holding("placer", "Apply", zone), size: "1", sends: nothing,
		},
		"so does a field that both hold": {
			managers: holding("pipeline", "Apply", both) + holding("placer", "Apply", zone), size: "2", sends: "pipeline", spec: "size: 2, zone: a",
		},
		"a second applier is not taken for the first": {
			managers: holding("kubectl-create", "Update", size) + holding("placer", "Apply", zone), size: "1", sends: nothing,
		},
		"helm-controller drops its field": {
			managers: holding("helm-controller", "Update", both), liveMetadata: helmMarks, size: "1", sends: patch, spec: "size: 1",
		},
		"Helm keeps its marks":            {managers: holding("helm", "Apply", size), liveMetadata: helmMarks, size: "1", sends: nothing},
		"Helm's patch leaves drift alone": {managers: holding("helm", "Update", size), size: "7", base: "size: 7", sends: nothing},
		"Helm drops what the base had": {
			managers: holding("helm", "Update", size), size: "1", base: "size: 1, zone: a", sends: patch, spec: "size: 1",
		},
		"Flux keeps its marks":             {managers: flux, liveMetadata: fluxMarks, size: "1", sends: nothing},
		"Flux takes over what kubectl set": {managers: flux + holding("kubectl-edit", "Update", zone), size: "1", sends: patch, spec: "size: 1"},
		"unless it is told to merge": {
			managers: flux + holding("kubectl-edit", "Update", zone), liveMetadata: tellFlux("ssa: Merge"), size: "1", sends: nothing,
		},
		"Flux may only create":          {managers: flux, metadata: tellFlux("ssa: IfNotPresent"), size: "2", sends: nothing},
		"Flux may ignore a file":        {managers: flux, metadata: tellFlux("ssa: Ignore"), size: "2", sends: nothing},
		"Flux may ignore a live object": {managers: flux, liveMetadata: tellFlux("reconcile: disabled"), size: "2", sends: nothing},
		"no other applier obeys those": {
			managers: holding("pipeline", "Apply", size), metadata: tellFlux("ssa: Ignore"), size: "2", sends: "pipeline", spec: "size: 2, zone: a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			live := pool(t, `managedFields: [`+test.managers+`], `+test.liveMetadata, `size: 1, zone: a`)
			var base *unstructured.Unstructured
			if test.base != "" {
				base = pool(t, "", test.base)
			}
			sent := nothing
			outcome := AsBefore(pool(t, test.metadata, "size: "+test.size), live, base).Try(
				func(write preflight.Write) (preflight.Finding, *unstructured.Unstructured) {
					if sent = write.Manager; sent == "" {
						sent = patch
					}
					return preflight.Finding{Verdict: preflight.Unchecked, Cause: preflight.NoRights}, nil
				})
			assert.Equal(t, test.sends, sent)
			assert.Equal(t, test.sends != nothing, outcome.IsEstimate)
			assert.Equal(t, live.GetLabels(), outcome.To.GetLabels())
			if test.sends != nothing {
				assert.Equal(t, pool(t, "", test.spec).Object["spec"], outcome.To.Object["spec"])
			}
		})
	}
}

func TestTheEstimateOfAServerSideApply(t *testing.T) {
	const keyed = `"f:args": {'k:{"name":"v"}': {".": {}, "f:name": {}, "f:value": {}}}`
	for name, test := range map[string]struct{ held, live, file, want string }{
		"an emptied map goes":          {`"f:spot": {"f:price": {}}`, `spot: {price: 1}, defaulted: {}`, ``, `defaulted: {}`},
		"a false value is a value":     {`"f:a": {}`, `a: 1`, `a: 1, ntp: {enabled: false}`, `a: 1, ntp: {enabled: false}`},
		"an atomic list is replaced":   {`"f:files": {}`, `files: [{path: a, mode: 1}]`, `files: [{path: a}]`, `files: [{path: a}]`},
		"an item loses the held field": {keyed, `args: [{name: v, value: 1, kind: x}]`, `args: [{name: v}]`, `args: [{name: v, kind: x}]`},
		"another's item stays":         {keyed, `args: [{name: v, value: 1}, {name: w}]`, ``, `args: [{name: w}]`},
		"a set loses the held value":   {`"f:ids": {'v:"a"': {}}`, `ids: [a, b]`, `ids: [c]`, `ids: [c, b]`},
	} {
		t.Run(name, func(t *testing.T) {
			live := pool(t, `managedFields: [`+holding("kustomize-controller", "Apply", test.held)+`]`, test.live)
			assert.Equal(t, pool(t, "", test.want).Object["spec"], AsBefore(pool(t, "", test.file), live, nil).Estimate.Object["spec"])
		})
	}
}

func TestAnItemThatAnotherManagerSharesLosesWhatTheApplierHeldAlone(t *testing.T) {
	applier := holding("kustomize-controller", "Apply", `"f:args": {'k:{"name":"v"}': {".": {}, "f:name": {}, "f:value": {}}}`)
	other := holding("operator", "Update", `"f:args": {'k:{"name":"v"}': {".": {}, "f:name": {}}}`)
	live := pool(t, `managedFields: [`+applier+other+`]`, `args: [{name: v, value: 1}]`)
	assert.Equal(t, pool(t, "", `args: [{name: v}]`).Object["spec"], AsBefore(pool(t, "", ``), live, nil).Estimate.Object["spec"])
}
