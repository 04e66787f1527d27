package undo

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhoAppliesAnObjectServerSide(t *testing.T) {
	entry := func(manager, operation, field string) string {
		return `{manager: ` + manager + `, operation: ` + operation + `, fieldsV1: {"f:spec": {"f:` + field + `": {}}}},`
	}
	flux := entry("flux", "Apply", "clusterName")
	for _, test := range []struct{ name, entries, want string }{
		{"whoever applies a defining field does", flux, "flux"},
		{"of two, the later one does", flux + entry("helm", "Apply", "clusterName"), "helm"},
		{"a tool that applies the replicas does not", flux + entry("autoscaler", "Apply", "replicas"), "flux"},
		{"an update is no apply", entry("kubectl-create", "Update", "clusterName"), ""},
		{"the topology controller does not", entry("capi-topology", "Apply", "clusterName"), ""},
	} {
		applier := applierOf(parse(t, workers, `metadata: {managedFields: [`+test.entries+`]}`))
		assert.Equal(t, test.want, cmp.Or(applier, &metav1.ManagedFieldsEntry{}).Manager, test.name)
	}
}
