package manifests

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// write is one kind of request. Its resource may have a subresource.
type write struct {
	operation       admissionv1.OperationType
	group, resource string
}

var verbsOf = map[admissionv1.OperationType][]string{
	admissionv1.Create: {"create"}, admissionv1.Update: {"update", "patch"}, admissionv1.Delete: {"delete", "deletecollection"},
}

func has[T ~string](patterns []T, value T) bool {
	return slices.Contains(patterns, value) || slices.Contains(patterns, "*")
}

func (w write) allowedBy(rule rbacv1.PolicyRule) bool {
	return has(rule.APIGroups, w.group) && has(rule.Resources, w.resource) &&
		slices.ContainsFunc(verbsOf[w.operation], func(verb string) bool { return has(rule.Verbs, verb) })
}

func (w write) matchedBy(rule admissionv1.NamedRuleWithOperations) bool {
	resource, subresource, _ := strings.Cut(w.resource, "/")
	return has(rule.Operations, w.operation) && has(rule.APIGroups, w.group) && slices.ContainsFunc(rule.Resources, func(pattern string) bool {
		first, second, _ := strings.Cut(pattern, "/")
		return has([]string{first}, resource) && has([]string{second}, subresource)
	})
}

// everyWrite has each group and resource that rules name, and one of each that they do not.
func everyWrite(rules []rbacv1.PolicyRule) (writes []write) {
	groups, resources := sets.New("other.example.com", "apps"), sets.New("others")
	for _, rule := range rules {
		groups.Insert(rule.APIGroups...)
		for _, name := range rule.Resources {
			resource, _, _ := strings.Cut(name, "/")
			resources.Insert(resource)
		}
	}
	for group := range groups {
		for resource := range resources.Delete("*") {
			for operation := range verbsOf {
				writes = append(writes, write{operation, group, resource})
			}
			writes = append(writes, write{admissionv1.Update, group, resource + "/status"}, write{admissionv1.Update, group, resource + "/scale"})
		}
	}
	return writes
}

// deniedRules are those of the policies that keep our accounts to dry runs.
func deniedRules(t *testing.T, install objects) (rules []admissionv1.NamedRuleWithOperations) {
	for key := range install {
		if strings.HasPrefix(key, "ValidatingAdmissionPolicyBinding/capiguard-dry-run-only") {
			binding := typed[admissionv1.ValidatingAdmissionPolicyBinding](t, install, key).Spec
			assert.Equal(t, []admissionv1.ValidationAction{admissionv1.Deny}, binding.ValidationActions)
			match := typed[admissionv1.ValidatingAdmissionPolicy](t, install, "ValidatingAdmissionPolicy/"+binding.PolicyName).Spec.MatchConstraints
			assert.Empty(t, match.ExcludeResourceRules)
			rules = append(rules, match.ResourceRules...)
		}
	}
	return rules
}

// appliedInTurn lets a later object replace an earlier one of the same name.
func appliedInTurn(installs ...objects) objects {
	all := objects{}
	for _, install := range installs {
		maps.Copy(all, install)
	}
	return all
}

func TestThePoliciesMatchJustTheWritesThatOurAccountsMayOnlyDryRun(t *testing.T) {
	const moreGroups = "providerGroups: [metal.example.com, infrastructure.cluster.x-k8s.io]\n"
	ci := kustomized(t, "ci")
	for name, install := range map[string]objects{
		"kustomize, then config/ci":                  appliedInTurn(kustomized(t, "default"), ci),
		"config/ci, then kustomize":                  appliedInTurn(ci, kustomized(t, "default")),
		"config/ci, then the chart":                  appliedInTurn(ci, rendered(t, "")),
		"the chart with more groups, then config/ci": appliedInTurn(rendered(t, moreGroups), ci),
		"config/ci, then the chart with more groups": appliedInTurn(ci, rendered(t, moreGroups+"createDryRunPolicy: false")),
	} {
		t.Run(name, func(t *testing.T) {
			serverRules := slices.Concat(typed[rbacv1.ClusterRole](t, install, "ClusterRole/capiguard").Rules,
				typed[rbacv1.Role](t, install, "Role/capiguard").Rules)
			ciRules := typed[rbacv1.ClusterRole](t, install, "ClusterRole/capiguard-check").Rules
			policyRules := deniedRules(t, install)

			var realWrites []string
			for _, w := range everyWrite(slices.Concat(serverRules, ciRules)) {
				byServer, byCI := slices.ContainsFunc(serverRules, w.allowedBy), slices.ContainsFunc(ciRules, w.allowedBy)
				switch matched := slices.ContainsFunc(policyRules, w.matchedBy); {
				case matched:
					assert.True(t, byServer || byCI, "a policy matches %v, which no account of ours may do", w)
				case byCI:
					assert.Fail(t, fmt.Sprintf("CI may do %v for real", w))
				case byServer && !strings.HasSuffix(w.resource, "/status"):
					realWrites = append(realWrites, fmt.Sprintf("%s %s.%s", w.operation, w.resource, w.group))
				}
			}
			// Everyone writes these, so no policy of ours may match them. Tombstones have a policy of their own.
			assert.ElementsMatch(t, []string{
				"CREATE tombstones.capiguard.io", "DELETE tombstones.capiguard.io",
				"CREATE events.", "UPDATE events.", "CREATE events.events.k8s.io",
				"CREATE leases.coordination.k8s.io", "UPDATE leases.coordination.k8s.io",
				"CREATE tokenreviews.authentication.k8s.io", "CREATE subjectaccessreviews.authorization.k8s.io",
			}, realWrites)
		})
	}
}
