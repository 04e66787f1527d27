package check

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/preflight"
)

func TestWhenAnApplierDeletesAnObjectToCreateItAgain(t *testing.T) {
	const argoCD, flux = "argocd.argoproj.io/sync-options: ", "kustomize.toolkit.fluxcd.io/force: enabled"
	const always = argoCD + "'Force=true,Replace=true'"
	denied := func(words string) preflight.Finding {
		return preflight.Finding{Verdict: preflight.Denied, Detail: words}
	}
	for name, test := range map[string]struct {
		annotation, liveLabels, labels string
		update                         preflight.Finding
		want                           bool
	}{
		"Argo CD does for a label":        {always, "", "a: b", admitted, true},
		"not if the object is in sync":    {always, "", "", admitted, false},
		"Replace alone is an update":      {argoCD + "Replace=true", "", "a: b", admitted, false},
		"Force alone tries an update":     {argoCD + "Force=true", "", "a: b", admitted, false},
		"so does Flux":                    {flux, "", "a: b", admitted, false},
		"it does for an immutable field":  {flux, "", "a: b", denied("field is immutable"), true},
		"in a control plane's words too":  {flux, "", "a: b", denied("cannot be modified"), true},
		"not for another refusal":         {flux, "", "a: b", denied("too large"), false},
		"nor without being told to force": {"", "", "a: b", denied("field is immutable"), false},
	} {
		const pool = "{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {annotations: {"
		v := versions{
			before: objectOf(t, pool+test.annotation+"}, labels: {"+test.liveLabels+"}}}"),
			after:  objectOf(t, pool+test.annotation+"}, labels: {"+test.labels+"}}}"),
			answer: test.update,
		}
		assert.Equal(t, test.want, v.whyApplierRecreates() != "", name)
	}
}
