package shipped_test

import (
	"fmt"
	"testing"

	"github.com/google/cel-go/cel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
)

// holds evaluates a match condition on variables that are written in YAML.
func holds(t *testing.T, condition admissionv1.MatchCondition, variables string) bool {
	t.Helper()
	var values map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(variables), &values))
	env, err := cel.NewEnv(cel.OptionalTypes(), cel.Variable("object", cel.DynType), cel.Variable("oldObject", cel.DynType),
		cel.Variable("request", cel.DynType))
	require.NoError(t, err)
	ast, issues := env.Compile(condition.Expression)
	require.NoError(t, issues.Err())
	program, err := env.Program(ast)
	require.NoError(t, err)
	result, _, err := program.Eval(values)
	require.NoError(t, err)
	return result.Value().(bool)
}

func TestANewKindGetsItsRulesFieldsAndRights(t *testing.T) {
	owners := append(kinds.All(), &kinds.Kind{
		GroupVersionKind: schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Herd"},
		Resource:         "herds",
		Lease:            "herder",
		Fields: []kinds.Field{
			{Path: "spec.animal.breed", Traits: kinds.Tracked | kinds.Cloned}, {Path: "spec.animal.name", Traits: kinds.Tracked},
		},
	})
	webhooks := shipped.Webhooks(owners)
	history, preflight := webhooks[0], webhooks[1]
	herds := admissionv1.Rule{APIGroups: []string{"example.com"}, APIVersions: []string{"v1"}, Resources: []string{"herds"}}
	assert.Contains(t, history.Rules, herds)
	assert.Contains(t, preflight.Rules, herds)

	for spec, want := range map[string]bool{`{animal: {breed: b}}`: true, `{}`: true, `{animal: {breed: a, name: b}}`: false} {
		assert.Equal(t, want, holds(t, preflight.Conditions[0], `{oldObject: {spec: {animal: {breed: a}}}, object: {spec: `+spec+`}}`), spec)
	}

	rights := shipped.ClusterRights(owners)
	assert.Contains(t, rights, shipped.Allow([]string{"get", "list", "watch"}, "example.com", "herds"))
	assert.Contains(t, rights, shipped.Allow([]string{"patch"}, "example.com", "herds/status"))
	assert.Contains(t, fmt.Sprint(rights), "herder")
}

func TestOnlyTheServerMayWriteAStatusForReal(t *testing.T) {
	policy := shipped.DryRunPolicy(shipped.Policy, shipped.Account, nil)[0].(*admissionv1.ValidatingAdmissionPolicy)
	server := fmt.Sprintf("userInfo: {username: %q}", shipped.Account)
	for request, isHeld := range map[string]bool{
		server:                           true,
		server + ", subResource: scale":  true,
		server + ", subResource: status": false,
		`userInfo: {username: job, groups: ["capiguard:ci"]}, subResource: status`: true,
		`userInfo: {username: alice, groups: [developers]}`:                        false,
		`userInfo: {}`: false,
	} {
		assert.Equal(t, isHeld, holds(t, policy.Spec.MatchConditions[0], "request: {"+request+"}"), request)
	}
}

func TestAWildcardThatCIMayPatchIsMatchedWithItsSubresources(t *testing.T) {
	rules, err := shipped.DryRunRules(nil, []rbacv1.PolicyRule{shipped.Allow([]string{"get", "patch"}, "example.com", "herds", "*")})
	require.NoError(t, err)
	require.Len(t, rules, 1)
	assert.Equal(t, []admissionv1.OperationType{admissionv1.Update}, rules[0].Operations)
	assert.Equal(t, []string{"*/*"}, rules[0].Resources)
}

func TestCIMayWriteNothingInKubernetesOwnGroups(t *testing.T) {
	for _, group := range []string{"", "apps", "events.k8s.io", "*"} {
		_, err := shipped.DryRunRules(nil, []rbacv1.PolicyRule{shipped.Allow([]string{"create"}, group, "things")})
		assert.ErrorContains(t, err, "which no policy of ours may match", group)
	}
}
