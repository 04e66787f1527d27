package doctor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install/shipped"
)

// write is an operation on a resource. The resource "*" stands for all of the group's.
type write struct {
	operation admissionv1.OperationType
	schema.GroupResource
}

// These are the two operations, and their verbs, that our accounts are ever told to get.
var (
	operations = []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}
	verbOf     = map[admissionv1.OperationType]string{admissionv1.Create: "create", admissionv1.Update: "patch"}
)

// writesToAskAbout has a wildcard for each group of custom resources, and each
// resource of Cluster API and its providers. A cluster can have thousands of others.
func writesToAskAbout(customResources []schema.GroupResource, templates []schema.GroupKind) (writes []write) {
	resources := sets.New[schema.GroupResource]()
	for _, r := range customResources {
		resources.Insert(schema.GroupResource{Group: r.Group, Resource: "*"})
		hasTemplates := slices.ContainsFunc(templates, func(kind schema.GroupKind) bool { return kind.Group == r.Group })
		if hasTemplates || strings.HasSuffix(r.Group, capi.Cluster.Group) {
			resources.Insert(r)
		}
	}
	for resource := range resources {
		for _, operation := range operations {
			writes = append(writes, write{operation, resource})
		}
	}
	return writes
}

// checkPolicy only reads and asks: to see a policy refuse would take a real write.
func (d doctor) checkPolicy(ctx context.Context, writes []write) Check {
	const name = "policy " + shipped.Policy
	held, fault, err := d.heldBy(ctx, shipped.Policy)
	if err != nil {
		return unchecked(name, err)
	} else if fault != "" {
		return failed(name, fault+", so the server's account could create machines for real")
	}
	granted, err := d.granted(ctx, notMatched(held, writes))
	if err != nil {
		return unchecked(name, err)
	}

	var unread error
	var gaps []string
	var cure []runtime.Object
	for _, group := range slices.Sorted(maps.Keys(granted)) {
		held, err := d.heldInGroup(ctx, group)
		switch open := notMatched(held, granted[group]); {
		case len(open) == 0:
		case err != nil:
			unread = cmp.Or(unread, err)
		default:
			gaps = append(gaps, describe(open)+" in "+group)
			cure = append(cure, d.groupPolicy(group, granted[group])...)
		}
	}
	if gaps == nil && unread != nil {
		return unchecked(name, unread)
	} else if gaps == nil {
		return passed(name, boundToDeny)
	}
	return withManifest(failed(name, "no policy keeps these rights of the server or of CI to dry runs: "+strings.Join(gaps, "; ")), cure)
}

type policyRules = []admissionv1.NamedRuleWithOperations

const boundToDeny = "it is there, and bound to deny"

// boundPolicy is a policy and the binding of the same name.
type boundPolicy struct {
	policy  admissionv1.ValidatingAdmissionPolicy
	binding admissionv1.ValidatingAdmissionPolicyBinding
}

// readPolicy returns a fault if the policy or its binding is missing, or if the binding does not deny.
func (d doctor) readPolicy(ctx context.Context, name string) (b boundPolicy, fault string, err error) {
	kind, key := "ValidatingAdmissionPolicy", client.ObjectKey{Name: name}
	if err = d.client.Get(ctx, key, &b.policy); err == nil {
		kind, err = kind+"Binding", d.client.Get(ctx, key, &b.binding)
	}
	switch {
	case apierrors.IsNotFound(err):
		return b, "there is no such " + kind, nil
	case err == nil && (b.binding.Spec.PolicyName != name || !slices.Contains(b.binding.Spec.ValidationActions, admissionv1.Deny)):
		return b, "its binding does not deny", nil
	default:
		return b, "", err
	}
}

// heldBy returns the rules of a policy that keeps our accounts to dry runs, or else why it is not in force.
func (d doctor) heldBy(ctx context.Context, name string) (_ policyRules, fault string, _ error) {
	b, fault, err := d.readPolicy(ctx, name)
	switch spec := b.policy.Spec; {
	case fault != "" || err != nil:
		return nil, fault, err
	case !decidesAsShipped(spec, d.server.Account) && !decidesAsShipped(spec, shipped.Account):
		return nil, "its validation or its match condition is not the shipped one", nil
	case exemptions(spec.MatchConstraints)+exemptions(b.binding.Spec.MatchResources) > 0:
		return nil, "it or its binding has a selector or an exclusion", nil
	default:
		return spec.MatchConstraints.ResourceRules, "", nil // The API server requires constraints.
	}
}

// decidesAsShipped reports whether a policy has the shipped validation, and no match condition but the shipped one.
func decidesAsShipped(policy admissionv1.ValidatingAdmissionPolicySpec, account string) bool {
	want := shipped.DryRunSpec(account, nil)
	same := func(a, b string) bool { return slices.Equal(strings.Fields(a), strings.Fields(b)) }
	isShipped := func(v admissionv1.Validation) bool { return same(v.Expression, want.Validations[0].Expression) }
	isForeign := func(c admissionv1.MatchCondition) bool {
		return !same(c.Expression, want.MatchConditions[0].Expression)
	}
	return slices.ContainsFunc(policy.Validations, isShipped) && !slices.ContainsFunc(policy.MatchConditions, isForeign)
}

// exemptions is the size of the selectors and exclusions, which leave out writes whatever the rules match. Match may be nil.
func exemptions(match *admissionv1.MatchResources) int {
	if match == nil {
		return 0
	}
	return len(match.ExcludeResourceRules) + match.NamespaceSelector.Size() + match.ObjectSelector.Size()
}

// heldInGroup returns the rules of each policy that can be for a group: the shipped
// one, the chart's, and the one that doctor prints. With an error it returns those that it could read.
func (d doctor) heldInGroup(ctx context.Context, group string) (all policyRules, problem error) {
	for _, name := range []string{shipped.Policy, shipped.ProvidersPolicy, groupPolicyName(group)} {
		rules, _, err := d.heldBy(ctx, name)
		all, problem = append(all, rules...), cmp.Or(problem, err)
	}
	return all, problem
}

func groupPolicyName(group string) string { return shipped.Policy + "-" + group }

func (d doctor) groupPolicy(group string, writes []write) []runtime.Object {
	var rules policyRules
	for _, operation := range operations {
		if resources := resourcesOf(writes, operation); len(resources) > 0 {
			rules = append(rules, shipped.DryRunRule(operation, group, resources...))
		}
	}
	return shipped.DryRunPolicy(groupPolicyName(group), d.server.Account, rules)
}

func describe(writes []write) string {
	var clauses []string
	for _, operation := range operations {
		if resources := resourcesOf(writes, operation); len(resources) > 0 {
			clauses = append(clauses, verbOf[operation]+" on "+strings.Join(resources, ", "))
		}
	}
	return strings.Join(clauses, " and ")
}

// resourcesOf are those of the writes with one operation, sorted. A wildcard stands alone.
func resourcesOf(writes []write, operation admissionv1.OperationType) []string {
	resources := sets.New[string]()
	for _, w := range writes {
		if w.operation == operation {
			resources.Insert(w.Resource)
		}
	}
	if resources.Has("*") {
		return []string{"*"}
	}
	return sets.List(resources)
}

func notMatched(rules policyRules, writes []write) []write {
	return slices.DeleteFunc(slices.Clone(writes), func(w write) bool {
		return slices.ContainsFunc(rules, func(rule admissionv1.NamedRuleWithOperations) bool {
			return len(rule.ResourceNames) == 0 && capi.MatchOperation(rule.RuleWithOperations, w.operation, w.GroupResource)
		})
	})
}

// granted returns, by API group, the writes that the server or CI may make. One review asks for both, since rights add up.
func (d doctor) granted(ctx context.Context, writes []write) (map[string][]write, error) {
	allowed := make([]bool, len(writes))
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(8)
	for i, w := range writes {
		reviews.Go(func() (err error) {
			allowed[i], err = d.may(ctx, verbOf[w.operation], w.GroupResource, shipped.CIGroups...)
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return nil, err
	}
	byGroup := map[string][]write{}
	for i, w := range writes {
		if allowed[i] {
			byGroup[w.Group] = append(byGroup[w.Group], w)
		}
	}
	return byGroup, nil
}
