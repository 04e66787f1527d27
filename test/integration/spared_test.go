package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/test/lab"
)

func TestMatchConditionsSpareJustTheCallsThatCouldDoNothing(t *testing.T) {
	s := alone(t)
	s.given(shop().only(mdTemplate, configTemplate, md, kcpTemplate, kcp))
	calls := func(write func() *outcome) string {
		count := func(path string) float64 { return s.metric("capiguard_admission_answers_total{", path) }
		// A controller may write in between, which only ever adds a call.
		history, owners := count("/history"), count("/preflight/owners")
		write().allowed()
		return fmt.Sprintf("history %t, preflight %t", count("/history") > history, count("/preflight/owners") > owners)
	}
	const neither, history, both = "history false, preflight false", "history true, preflight false", "history true, preflight true"
	s.await(md, admissible, "True", "Admitted")
	s.await(kcp, admissible, "True", "Admitted")

	for _, step := range []struct {
		name, want string
		owner      id
		patch      string
		options    []client.PatchOption
	}{
		{"a label on the owner", neither, md, `metadata: {labels: {a: b}}`, nil},
		{"an annotation on the owner", neither, kcp, `metadata: {annotations: {a: b}}`, nil},
		{"a tracked field that is not cloned", history, md, `spec: {deletion: {order: Oldest}}`, nil},
		{"an annotation after that revision", neither, md, `metadata: {annotations: {a: b}}`, nil},
		{"the removal of that field", history, md, `spec: {deletion: null}`, nil},
		{"scaling, which the consistency rules judge", "history false, preflight true", md, `spec: {replicas: 5}`, nil},
		{"a dry run after scaling", neither, md, `metadata: {labels: {a: c}}`, []client.PatchOption{client.DryRunAll}},
		{"a write after scaling, whose generation could also be that of a missed change", history, md, `metadata: {labels: {a: c}}`, nil},
		{"the loss of our annotation", history, kcp, `metadata: {annotations: {capiguard.io/history: null}}`, nil},
		{"a forged counter", history, kcp, `metadata: {annotations: {capiguard.io/revision: "9"}}`, nil},
		{"a write through v1beta1", history, v1beta1(kcp), `metadata: {labels: {a: b}}`, nil},
		{"a large annotation", history, md, `metadata: {annotations: {a: ` + strings.Repeat("é", 7000) + `}}`, nil},
		{"a pool's template", both, md, tier("batch"), nil},
		{"the names of machines", both, md, `spec: {machineNaming: {template: "a-{{ .random }}"}}`, nil},
		{"a control plane's template", both, kcp, `spec: {machineTemplate: {metadata: {labels: {a: b}}}}`, nil},
		{"a control plane's version", both, kcp, `spec: {version: v1.34.4}`, nil},
		{"a control plane's kubeadm config", both, kcp, `spec: {kubeadmConfigSpec: {preKubeadmCommands: [a]}}`, nil},
	} {
		assert.Equal(t, step.want, calls(func() *outcome { return s.edit(step.owner, step.patch, step.options...) }), step.name)
	}
	// An expression that fails would skip the webhook in silence.
	assert.Zero(t, must(env.APIServerMetric(t.Context(), "apiserver_admission_match_condition_evaluation_errors_total{", "capiguard.io")))
}

func TestAWriteThatChangesNothingTrackedStillRecordsAMissedChange(t *testing.T) {
	s := alone(t)
	s.given(workers())
	restart := s.stop(lab.Capiguard)
	s.edit(md, tier("missed")).silent()
	restart()

	stored := s.edit(md, `metadata: {annotations: {note: a}}`).silent()
	assert.Equal(t, "2", stored.GetAnnotations()["capiguard.io/revision"])
	assert.Equal(t, []string{"2 InPlace unobserved", "1 Initial"}, s.revisions(md))
}
