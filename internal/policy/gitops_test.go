package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/policy"
)

func TestWhatAnObjectTellsItsGitOpsTool(t *testing.T) {
	const flux, argoCD = "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/sync-options"
	type set = map[string]string
	for _, test := range []struct {
		name                     string
		labels, annotations      set
		reverted, kept, replaced bool
	}{
		{name: "it says nothing", reverted: true},
		{name: "an annotation suspends Flux", annotations: set{flux + "reconcile": "disabled"}, kept: true},
		{name: "so does a label, in any case", labels: set{flux + "reconcile": "Disabled"}, kept: true},
		{name: "Flux may not prune it", labels: set{flux + "prune": "disabled"}, reverted: true, kept: true},
		{name: "Flux may replace it", annotations: set{flux + "force": "enabled"}, reverted: true, replaced: true},
		{name: "Argo CD takes a list", annotations: set{argoCD: "Force=true, Prune=false"}, reverted: true, kept: true, replaced: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			object := &metav1.ObjectMeta{
				Labels: test.labels, Annotations: test.annotations, ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kustomize-controller"}},
			}
			assert.Equal(t, test.reverted, policy.GitOpsTools[0].Reverts(object), "reverted")
			assert.Equal(t, test.kept, policy.KeptFromPruning(object), "kept")
			assert.Equal(t, test.replaced, policy.ForcesReplacement(object), "replaced")
		})
	}
}
