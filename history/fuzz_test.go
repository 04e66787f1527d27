package history_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

// Whoever creates an owner chooses its history annotation.
func FuzzRead(f *testing.F) {
	const head = `{"v":1,"apiVersion":"cluster.x-k8s.io/v1beta2",`
	f.Add(golden(f, "machinedeployment"), false)
	f.Add(golden(f, "kubeadmcontrolplane"), true)
	f.Add(strings.Replace(golden(f, "kubeadmcontrolplane"), `"prior":{"spec":{`, `"prior":{"spec":{"kubeadmConfigSpec":{"files":[]},`, 1),
		true)
	for _, text := range []string{
		"", "null", `{"v":4}`, stored(f, "v2-cluster"), create(f, kcp().password("a")).text(), `{"v":1e999}`, head,
		head + `"current":{"spec":{"template":1e999}},"revisions":[{"revision":1}]}`,
		head + `"current":{},"revisions":[{"revision":1}]}`,
		head + `"current":{"spec":[null]},"revisions":[{"revision":9007199254740991}]}`,
		head + `"current":{"spec":{"replicas":0}},"revisions":[{"revision":2,"prior":{"spec":null,"status":{}}},{"revision":1}]}`,
		head + `"current":{"spec":{"template":1,"template":{}}},` +
			`"revisions":[{"revision":2,"prior":{"spec":{"rollout":{"after":"x"}}}},{"revision":1}]}`,
	} {
		f.Add(text, false)
	}

	f.Fuzz(func(t *testing.T, text string, controlPlane bool) {
		o, tracked := md(), []string{"template", "machineNaming", "deletion", "remediation", "rollout.strategy"}
		if controlPlane {
			o, tracked = kcp(), []string{"machineTemplate", "version", "machineNaming", "remediation", "rollout.strategy", "rollout.before"}
		}
		o = o.annotate(history.Annotation, text)
		// No history may get in the way of a write, or leave one behind that is not JSON.
		stored := create(t, o)
		if stored = update(t, stored, stored.set("spec.machineNaming.template", `"a"`)); stored.text() != o.text() {
			require.True(t, stored.text() == "" || json.Valid([]byte(stored.text())), stored.text())
		}
		h, err := history.Read(o)
		if err != nil {
			require.Nil(t, h)
			return
		}
		for _, entry := range h.Revisions {
			fields, err := h.At(entry.Revision)
			if err != nil {
				require.ErrorIs(t, err, history.ErrUnreadable)
				continue
			}
			require.True(t, json.Valid(fields), "%s", fields)
			rest := owner(fields)
			for _, name := range append(tracked, "kubeadmConfigSpec") {
				rest = rest.set("spec."+name, "null")
			}
			require.JSONEq(t, `{"spec":{"rollout":{}}}`, string(rest))
		}
	})
}
