package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/policy"
)

func pool(fields string) *unstructured.Unstructured {
	return named("apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment", "workers", fields)
}

func template(fields string) *unstructured.Unstructured {
	return named("apiVersion: example.com/v1, kind: ToyMachineTemplate", "large", fields)
}

func named(kind, name, fields string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+kind+", "+fields+"}"), object); err != nil {
		panic(err)
	}
	object.SetNamespace("shop")
	object.SetName(name)
	return object
}

func mode(value string) string {
	return `metadata: {annotations: {capiguard.io/preflight: "` + value + `"}}`
}

func TestExcuse(t *testing.T) {
	const (
		restored = `metadata: {labels: {velero.io/restore-name: friday}}`
		forced   = `metadata: {annotations: {kubernetes.io/change-cause: "undo md/workers from revision 3 to 2 (forced)"}}`
	)
	paused := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "shop"}, Spec: clusterv1.ClusterSpec{Paused: new(true)}}
	lenient := map[string]string{policy.ModeKey: "warn"}

	for _, test := range []struct {
		name  string
		write policy.Write
		want  string
	}{
		{"an everyday write has none", policy.Write{Object: pool("")}, ""},
		{"a restore must finish", policy.Write{Object: pool(restored)}, "this is a restore"},
		{"a later edit is no restore", policy.Write{Object: pool(restored), Old: pool(restored)}, ""},
		{"an undo is forced", policy.Write{Object: pool(forced), Old: pool("")}, "this undo is forced"},
		{"its cause does not excuse the next write", policy.Write{Object: pool(forced), Old: pool(forced)}, ""},
		{"the owner is paused by its spec", policy.Write{Object: pool(`spec: {paused: true}`)}, "MachineDeployment workers is paused"},
		{"or by the annotation", policy.Write{Object: pool(`metadata: {annotations: {cluster.x-k8s.io/paused: ""}}`)},
			"MachineDeployment workers is paused"},
		{"a template's owner is paused", policy.Write{Object: template(""), Owner: pool(`spec: {paused: true}`)},
			"MachineDeployment workers is paused"},
		{"the Cluster is paused", policy.Write{Object: pool(""), Cluster: paused}, "Cluster shop is paused"},
		{"a control plane needs its template", policy.Write{Object: template(""), RunningControlPlane: "cp"},
			"cp has Machines, and is not reconciled while the template is missing"},
		{"it has that during an edit", policy.Write{Object: template(""), Old: template(""), RunningControlPlane: "cp"}, ""},
		{"the server only warns", policy.Write{Object: pool(""), ServerMode: policy.Warn}, "capiguard.io/preflight is warn on the server"},
		{"the namespace outranks the server", policy.Write{Object: pool(""), NamespaceLabels: lenient},
			"capiguard.io/preflight is warn on the namespace shop"},
		{"an owner outranks the namespace", policy.Write{Object: template(""), Owner: pool(mode("enforce")), NamespaceLabels: lenient}, ""},
		{"a template outranks its owner", policy.Write{Object: template(mode("off")), Owner: pool(mode("enforce"))},
			"capiguard.io/preflight is off on ToyMachineTemplate large"},
		{"a misspelt mode is passed over", policy.Write{Object: pool(mode("Warn"))}, ""},
	} {
		t.Run(test.name, func(t *testing.T) { assert.Equal(t, test.want, test.write.Excuse()) })
	}
}

func TestAMisspeltModeIsReported(t *testing.T) {
	assert.Equal(t, policy.Setting{
		Mode: policy.Enforce, Source: "the server",
		Mistakes: []string{`capiguard.io/preflight on MachineDeployment workers is ignored: "Warn" is not enforce, warn or off`},
	}, policy.Write{Object: pool(mode("Warn"))}.Setting())
}

func TestWhoseWritesAreNotJudged(t *testing.T) {
	for manager, want := range map[string][2]bool{ // A real write, then a dry run.
		"kubectl": {false, false}, "capi-topology": {true, true}, "fleet": {false, true},
		"kustomize-controller": {false, true}, "argocd-controller": {false, true},
	} {
		assert.Equal(t, want, [2]bool{policy.Exempt(manager, false, []string{"fleet"}), policy.Exempt(manager, true, []string{"fleet"})}, manager)
	}
}

func TestWhichToolRevertsAChange(t *testing.T) {
	for fields, want := range map[string][]string{
		``: nil,
		`metadata: {labels: {kustomize.toolkit.fluxcd.io/name: fleet}}`:                                                           {"Flux"},
		`metadata: {managedFields: [{manager: argocd-controller}]}`:                                                               {"Argo CD"},
		`metadata: {managedFields: [{manager: helm-controller}], annotations: {kustomize.toolkit.fluxcd.io/reconcile: Disabled}}`: nil,
	} {
		var names []string
		for _, tool := range policy.GitOpsTools {
			if tool.Reverts(pool(fields)) {
				names = append(names, tool.Name)
			}
		}
		assert.Equal(t, want, names, fields)
	}
}
