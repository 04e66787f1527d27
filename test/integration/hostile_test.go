package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/capiguard/capiguard/history"
)

func TestTheRunningServerAllowsEveryReviewThatMakesNoSense(t *testing.T) {
	s := parallel(t)
	pid := env.Server.PID()
	const update = `{"request":{"uid":"1","kind":{"kind":"MachineDeployment"},"operation":"UPDATE",
		"object":{"kind":"MachineDeployment"},"oldObject":null}}`
	for name, body := range map[string]string{
		"empty":           "",
		"not JSON":        "kind: AdmissionReview",
		"cut short":       update[:len(update)/2],
		"oversized":       strings.Repeat(" ", 7<<20) + "{}",
		"nested":          `{"request":{"object":` + strings.Repeat("[", 1<<20),
		"null oldObject":  update,
		"an unknown kind": strings.NewReplacer("MachineDeployment", "Teapot", "UPDATE", "CREATE").Replace(update),
	} {
		for _, path := range []string{"/history", "/preflight/owners", "/preflight/templates", "/preflight/clusters",
			"/preflight/clusterclasses"} {
			response, err := anonymous().Post("https://"+env.Server.Webhook.Address()+path, "application/json", strings.NewReader(body))
			require.NoError(t, err, "%s at %s", name, path)
			answer := must(io.ReadAll(response.Body))
			response.Body.Close()
			var review admissionv1.AdmissionReview
			require.NoError(t, json.Unmarshal(answer, &review), "%s at %s", name, path)
			assert.Equal(t, http.StatusOK, response.StatusCode, "%s at %s", name, path)
			assert.True(t, review.Response.Allowed, "%s at %s", name, path)
			assert.Len(t, review.Response.Warnings, 1, "%s at %s", name, path)
		}
	}
	assert.Equal(t, pid, env.Server.PID())
	s.create(shop().with(kcp, unbilledKCP).get(kcp)).refused("cost-center")
}

func TestAForgedHistoryCannotMakeUndoWriteOutsideTheTrackedFields(t *testing.T) {
	s := parallel(t)
	s.given(workers())
	honest := s.edit(md, tier("batch")).silent().GetAnnotations()[history.Annotation]
	forged := strings.Replace(honest, `"prior":{"spec":{`,
		`"prior":{"metadata":{"labels":{"forged":"yes"},"finalizers":["example.com/forged"]},"status":{"replicas":9},`+
			`"spec":{"replicas":0,"paused":true,"rollout":{"after":"2020-01-01T00:00:00Z"},`, 1)
	require.NotEqual(t, honest, forged)

	target := alone(t)
	target.given(workers().with(md, tier("batch"), `metadata: {annotations: {capiguard.io/history: `+string(must(json.Marshal(forged)))+`}}`))
	want := patched(target.get(md), tier("web"))
	target.plugin("undo md/shop-workers").exits(0)

	got := target.get(md)
	assert.Equal(t, want.Object["spec"], got.Object["spec"])
	assert.NotContains(t, got.GetLabels(), "forged")
	assert.NotContains(t, got.GetFinalizers(), "example.com/forged")
}
