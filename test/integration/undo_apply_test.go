package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
)

func machineSettings(md *unstructured.Unstructured) any {
	return md.Object["spec"].(map[string]any)["template"]
}

func TestAnApplyAfterAnUndoGivesWhatTheFileSays(t *testing.T) {
	t.Parallel()
	const (
		clientSide, serverSide, custom = "apply", "apply --server-side", "apply --server-side --field-manager=pipeline"
		// Between them these change, add and remove both a label and a keyed item of a list.
		first  = `spec: {template: {metadata: {labels: {old: here}}, spec: {readinessGates: [{conditionType: Old}, {conditionType: Kept}]}}}`
		second = `spec: {template: {metadata: {labels: {` + tierLabel +
			`: batch, old: null, new: here}}, spec: {readinessGates: [{conditionType: Kept}, {conditionType: New}]}}}`
		third = `spec: {template: {metadata: {labels: {` + tierLabel + `: gpu}}}}`
	)
	for name, c := range map[string]struct {
		// An empty change is an edit by hand.
		create, change, later string
		v1beta1, autoscaled   bool
	}{
		"client-side":                          {create: clientSide, change: clientSide, later: clientSide},
		"client-side after an edit":            {create: clientSide, later: clientSide},
		"client-side with a v1beta1 file":      {create: clientSide, change: clientSide, later: clientSide, v1beta1: true},
		"client-side beside an autoscaler":     {create: clientSide, change: clientSide, later: clientSide, autoscaled: true},
		"server-side for the first time":       {create: clientSide, change: clientSide, later: serverSide},
		"client-side again after server-side":  {create: clientSide, change: serverSide, later: clientSide},
		"server-side":                          {create: serverSide, change: serverSide, later: serverSide},
		"server-side under a name of its own":  {create: custom, change: custom, later: custom},
		"server-side after an edit":            {create: custom, later: custom},
		"server-side with a v1beta1 file":      {create: serverSide, change: serverSide, later: serverSide, v1beta1: true},
		"server-side in v1beta1 after an edit": {create: custom, later: custom, v1beta1: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			file := shop().get(md)
			if c.v1beta1 {
				file = oldStyleMD()
			}
			// Without the label that Cluster API adds to the selector, a move to server-side conflicts, undo or not.
			file = patched(file, `spec: {replicas: null, selector: {matchLabels: {cluster.x-k8s.io/cluster-name: shop}}}`)
			apply := func(how string, patch string) {
				s.kubectl(manifests{patched(file, patch)}, strings.Fields(how)...).exits(0)
			}
			scale := func() {
				if c.autoscaled {
					replicas := client.ApplyConfigurationFromUnstructured(patched(s.object(md), `spec: {replicas: 4}`))
					require.NoError(t, env.Client.Apply(t.Context(), replicas, client.FieldOwner("autoscaler"), client.ForceOwnership))
				}
			}
			s.given(workers().without(md))
			apply(c.create, first)
			if c.create == clientSide && c.change == serverSide {
				apply(serverSide, first) // kubectl moves over in two writes, which would be two revisions.
			}
			original := machineSettings(s.get(md))
			if c.change == "" {
				s.edit(md, second, client.FieldOwner("kubectl-edit")).allowed()
			} else {
				apply(c.change, second)
			}
			scale()

			s.plugin("undo md/shop-workers").exits(0)
			scale()
			require.Equal(t, original, machineSettings(s.get(md)))
			require.Equal(t, []string{"3 InPlace", "2 InPlace", "1 Initial"}, s.revisions(md))

			apply(c.later, third)
			want := machineSettings(s.create(copyOf(md, "fresh", third), client.DryRunAll).allowed())
			applied := s.get(md)
			assert.Equal(t, want, machineSettings(applied))
			assert.NotContains(t, applied.GetAnnotations(), history.CauseAnnotation)
			if c.create != clientSide {
				assert.NotContains(t, applied.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
			}
		})
	}
}

func TestAnUndoForAV1beta1ApplierDoesNotRollAControlPlane(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(kcpTemplate))
	s.kubectl(parse(`{apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, metadata: {name: shop-cp},
		spec: {version: v1.34.3, kubeadmConfigSpec: {}, machineTemplate: {infrastructureRef: {
			apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachineTemplate, name: shop-cp}}}}`),
		"apply", "--server-side").exits(0)
	// A write in v1beta1 would sort these.
	s.edit(kcp, `spec: {kubeadmConfigSpec: {clusterConfiguration: {apiServer: {extraArgs: [{name: v, value: "1"}, `+
		`{name: audit-log-maxage, value: "2"}]}}}}`).allowed()
	s.edit(kcp, kcpTier("batch")).allowed()

	s.plugin("undo kcp/shop-cp").exits(0, "No machine will be replaced")
	assert.Empty(t, tierOf(s.get(kcp)))
	assert.Equal(t, []string{"4 InPlace", "3 InPlace", "2 Rollout", "1 Initial"}, s.revisions(kcp))
}
