package controllers

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
)

func TestCovers(t *testing.T) {
	const core, infra = "cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"
	on := func(operation admissionv1.OperationType, group string, resources ...string) admissionMatch {
		return admissionMatch{rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{operation},
			Rule:       admissionv1.Rule{APIGroups: []string{group}, Resources: resources},
		}}}
	}
	machines := on("CREATE", core, "machines")
	within := func(selectors ...*metav1.LabelSelector) admissionMatch {
		return admissionMatch{rules: machines.rules, namespaces: selectors}
	}
	houseRules := func(value string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{"house-rules": value}}
	}
	pool := &fleet.Owner{Templates: []capi.Ref{{APIGroup: infra, Kind: "AWSMachineTemplate", Name: "large"}}}

	pool.SetGroupVersionKind(kinds.MachineDeployment.GroupVersionKind)
	for _, test := range []struct {
		name           string
		admissionMatch admissionMatch
		want           bool
	}{
		{"a rule on Machines does", machines, true},
		{"a rule on the provider's machines does", on("CREATE", infra, "awsclusters", "awsmachines"), true},
		{"wildcards do", on("*", "*", "*"), true},
		{"a rule on every subresource of Machines does", on("CREATE", core, "machines/*"), true},
		{"a rule on every resource and subresource does", on("CREATE", core, "*/*"), true},
		{"one rule of several is enough", admissionMatch{rules: append(on("CREATE", "", "pods").rules, machines.rules...)}, true},
		{"no rules do not", admissionMatch{}, false},
		{"a rule on updates does not", on("UPDATE", core, "machines"), false},
		{"a rule on a subresource does not", on("*", core, "machines/status", "*/scale"), false},
		{"a rule on templates does not", on("CREATE", infra, "awsmachinetemplates"), false},
		{"a rule on another provider does not", on("CREATE", infra, "azuremachines"), false},
		{"one clone's group with another's resource does not", on("CREATE", infra, "machines"), false},

		{"a selector that matches the namespace does", within(houseRules("on")), true},
		{"an absent or empty selector does", within(nil, &metav1.LabelSelector{}), true},
		{"a selector that cannot be read is assumed to", within(houseRules("not a label")), true},
		{"a selector for other namespaces does not", within(houseRules("off")), false},
		{"a binding narrows its policy", within(houseRules("on"), houseRules("off")), false},
	} {
		t.Run(test.name, func(t *testing.T) {
			covered := func(clone schema.GroupResource) bool {
				return test.admissionMatch.covers(clone, labels.Set{"house-rules": "on"})
			}
			assert.Equal(t, test.want, slices.ContainsFunc(clonesOf(pool), covered))
		})
	}
}
