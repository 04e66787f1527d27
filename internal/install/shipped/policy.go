package shipped

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/tombstone"
)

// The names of the policies that keep our accounts to dry runs, and of their bindings.
const (
	// Policy is the same in config/default, config/ci and the chart, so that each may be applied over another.
	Policy = "capiguard-dry-run-only"
	// ProvidersPolicy is the chart's, for its providerGroups.
	ProvidersPolicy = Policy + "-providers"
)

// operationOf gives the admission operations that an RBAC verb allows. A patch that creates an object needs the verb create too.
var operationOf = map[string]admissionv1.OperationType{
	"create": admissionv1.Create, "update": admissionv1.Update, "patch": admissionv1.Update,
	"delete": admissionv1.Delete, "deletecollection": admissionv1.Delete, "*": admissionv1.OperationAll,
}

// isKubernetes reports whether an API group is one of Kubernetes' own. Those of its subprojects end in x-k8s.io.
func isKubernetes(group string) bool {
	return !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
}

// DryRunRules match the writes that the server's and CI's rights allow, and that
// they may only dry-run. They must match no more: in many releases of Kubernetes
// a write that a policy's rules match fails while its namespace is not yet in the
// API server's cache, whoever sent it (kubernetes/kubernetes#135359). So the
// server's real writes, to Events, Leases, tombstones and status, are left to RBAC alone.
func DryRunRules(server, ci []rbacv1.PolicyRule) ([]admissionv1.NamedRuleWithOperations, error) {
	type target struct {
		group     string
		operation admissionv1.OperationType
	}
	var order []target
	resources := map[target]sets.Set[string]{}
	for i, rule := range slices.Concat(server, ci) {
		isServer := i < len(server)
		for _, group := range rule.APIGroups {
			for _, verb := range rule.Verbs {
				operation, writes := operationOf[verb]
				switch {
				case !writes, isServer && (isKubernetes(group) || group == tombstone.Kind.Group):
					continue
				case isKubernetes(group):
					return nil, fmt.Errorf("CI may %s %s in the API group %q, which no policy of ours may match", verb, rule.Resources, group)
				}
				for _, resource := range rule.Resources {
					if isServer && strings.HasSuffix(resource, "/status") {
						continue
					}
					key := target{group, operation}
					if resources[key] == nil {
						order, resources[key] = append(order, key), sets.New[string]()
					}
					resources[key].Insert(resource)
				}
			}
		}
	}

	var rules []admissionv1.NamedRuleWithOperations
	for _, key := range order {
		rules = append(rules, DryRunRule(key.operation, key.group, sets.List(resources[key])...))
	}
	return rules, nil
}

// DryRunRule matches an operation on resources, which are written as in RBAC.
func DryRunRule(operation admissionv1.OperationType, group string, resources ...string) admissionv1.NamedRuleWithOperations {
	// In RBAC a wildcard takes in subresources too. Those of a custom resource can only be updated.
	switch wildcard := slices.Contains(resources, "*"); {
	case wildcard && operation == admissionv1.Create:
		resources = []string{"*"}
	case wildcard:
		resources = []string{"*/*"}
	}
	return admissionv1.NamedRuleWithOperations{RuleWithOperations: admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{operation},
		Rule:       admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: resources},
	}}
}

// DryRunPolicy returns a policy and its binding. They refuse the real writes that
// rules match, if those come from CI, or from the server and are not to a status.
func DryRunPolicy(name, server string, rules []admissionv1.NamedRuleWithOperations) []runtime.Object {
	return bound(name, DryRunSpec(server, rules))
}

// bound returns a policy, and a binding of the same name that has it deny.
func bound(name string, spec admissionv1.ValidatingAdmissionPolicySpec) []runtime.Object {
	typeMeta := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: kind}
	}
	return []runtime.Object{
		&admissionv1.ValidatingAdmissionPolicy{
			TypeMeta: typeMeta("ValidatingAdmissionPolicy"), ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec,
		},
		&admissionv1.ValidatingAdmissionPolicyBinding{
			TypeMeta: typeMeta("ValidatingAdmissionPolicyBinding"), ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
				PolicyName: name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
			},
		},
	}
}

// DryRunSpec is the spec of the policy that DryRunPolicy returns.
func DryRunSpec(server string, rules []admissionv1.NamedRuleWithOperations) admissionv1.ValidatingAdmissionPolicySpec {
	return admissionv1.ValidatingAdmissionPolicySpec{
		FailurePolicy:    new(admissionv1.Fail),
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: rules},
		MatchConditions: []admissionv1.MatchCondition{anyOf("is-our-account-or-one-for-ci",
			fmt.Sprintf("request.userInfo.?username.orValue('') == %q && request.?subResource.orValue('') != 'status'", server),
			"request.userInfo.?groups.orValue([]).exists(group, group in "+celList(CIGroups...)+")",
		)},
		Validations: []admissionv1.Validation{
			{Expression: "request.?dryRun.orValue(false)", Message: "this account may only dry-run", Reason: new(metav1.StatusReasonForbidden)},
		},
	}
}
