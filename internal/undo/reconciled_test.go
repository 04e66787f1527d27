package undo

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/timeline"
)

func TestAControllersWritesStayAndPeoplesGoBack(t *testing.T) {
	const infrastructure = `{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: ACluster, spec: {region: north, subnets: [{id: a}]},
	  metadata: {name: shop, managedFields: [{manager: provider, subresource: status}, {manager: kubectl-edit, subresource: status}]}}`
	for name, test := range map[string]struct {
		// edits are pairs of a field manager and a patch. Differs is how the result differs from the original, and stays is why.
		edits          []string
		differs, stays string
	}{
		"a person's edit goes, and the provider's later one stays": {
			edits:   []string{"helm", `spec: {tags: {a: b}}`, "provider", `spec: {vpc: one}`},
			differs: `spec: {vpc: one}`, stays: "spec.vpc stays as it is: the controller provider wrote it",
		},
		"what a person wrote over the provider's goes back to the provider's": {
			edits: []string{"provider", `spec: {vpc: one}`, "helm", `spec: {vpc: two}`}, differs: `spec: {vpc: one}`, stays: "provider wrote it",
		},
		"a list that the provider has filled in since is lost": {
			edits:   []string{"helm", `spec: {subnets: [{id: b}]}`, "provider", `spec: {subnets: [{id: b, made: true}]}`},
			differs: `spec: {subnets: [{id: b, made: true}]}`, stays: "cannot be restored: the controller provider has written to it since",
		},
		"the topology's are left to the Cluster": {
			edits: []string{capi.TopologyManager, `spec: {region: south}`}, differs: `spec: {region: south}`, stays: "capi-topology wrote it",
		},
		"kubectl is no controller, even if it has written the status": {edits: []string{"kubectl-edit", `spec: {region: south}`}},
	} {
		t.Run(name, func(t *testing.T) {
			stored := recorded(nil, must(parse(t, infrastructure).MarshalJSON()), "helm")
			for edit := range slices.Chunk(test.edits, 2) {
				stored = recorded(stored, must(jsonpatch.MergePatch(stored, asJSON(edit[1]))), edit[0])
			}
			p := newPlanner(&timeline.Archive{}, timeline.Open(parse(t, string(stored))), Options{To: 1})

			require.NoError(t, p.choose(t.Context()))
			assert.Equal(t, parse(t, infrastructure, cmp.Or(test.differs, "{}")).Object["spec"], p.Restored.Object["spec"])
			stays := strings.Join(slices.Concat(p.Unrestorable, p.leftOut), "\n")
			assert.Contains(t, stays, test.stays)
			assert.Equal(t, test.stays == "", stays == "")
		})
	}
}
