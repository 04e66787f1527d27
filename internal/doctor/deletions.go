package doctor

import (
	"context"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/tombstone"
)

// checkDeletions reads what protects a Cluster from a deletion, and what keeps a deleted object.
func (d doctor) checkDeletions(ctx context.Context) []Check {
	protection, policy := d.checkShippedPolicy(ctx, shipped.Protection(), "the label "+rules.ProtectLabel+" may protect nothing")
	if protection.Result == OK {
		protection = d.checkProtectedParts(ctx, protection, policy.Spec.MatchConstraints.ResourceRules)
	}
	guard, _ := d.checkShippedPolicy(ctx, shipped.TombstoneGuard(), "others than the server could write a tombstone")
	return []Check{protection, guard, d.checkTombstoneCRD(ctx)}
}

// checkShippedPolicy takes a policy and its binding, and what follows if the installed ones differ from those.
// It also returns the installed policy.
func (d doctor) checkShippedPolicy(
	ctx context.Context, objects []runtime.Object, consequence string,
) (Check, admissionv1.ValidatingAdmissionPolicy) {
	want := boundPolicy{*objects[0].(*admissionv1.ValidatingAdmissionPolicy), *objects[1].(*admissionv1.ValidatingAdmissionPolicyBinding)}
	name := "policy " + want.policy.Name
	switch got, fault, err := d.readPolicy(ctx, want.policy.Name); {
	case err != nil:
		return unchecked(name, err), got.policy
	case fault != "":
		return failed(name, fault+", so "+consequence), got.policy
	case !got.refusesAllThat(want):
		return failed(name, "it or its binding is not the shipped one, so "+consequence), got.policy
	default:
		return passed(name, boundToDeny), got.policy
	}
}

// checkProtectedParts fails a check that has passed if the policy's rules leave out a protected Cluster's control plane or infrastructure.
func (d doctor) checkProtectedParts(ctx context.Context, check Check, matched policyRules) Check {
	clusters := capi.NewList(capi.Cluster)
	if err := d.client.List(ctx, clusters, client.MatchingLabels{rules.ProtectLabel: "true"}); err != nil {
		return unchecked(check.Name, err)
	}
	groups := sets.New[string]()
	for _, cluster := range clusters.Items {
		for _, path := range []kinds.Path{graph.ControlPlaneRef, graph.InfrastructureRef} {
			part := graph.ReferenceAt(&cluster, path).Target
			deletion := write{admissionv1.Delete, schema.GroupResource{Group: part.Group, Resource: capi.Resource(part.Kind)}}
			if part.Name != "" && len(notMatched(matched, []write{deletion})) > 0 {
				groups.Insert(text.Line(part.Group))
			}
		}
	}
	if len(groups) == 0 {
		return check
	}
	return failed(check.Name, "it does not match the API group "+strings.Join(sets.List(groups), ", ")+
		", so the label "+rules.ProtectLabel+" does not protect a Cluster's parts there")
}

// refusesAllThat allows for the API server's defaults, and for more rules, API groups and validations.
func (got boundPolicy) refusesAllThat(want boundPolicy) bool {
	// DeepDerivative takes any field that only got has, and any list that is longer there. These would narrow the policy.
	narrowing := func(b boundPolicy) int {
		size := len(b.policy.Spec.MatchConditions) + b.binding.Spec.ParamRef.Size() + exemptions(b.policy.Spec.MatchConstraints)
		for _, rule := range ptr.Deref(b.policy.Spec.MatchConstraints, admissionv1.MatchResources{}).ResourceRules {
			if size += len(rule.ResourceNames); ptr.Deref(rule.Scope, admissionv1.AllScopes) != admissionv1.AllScopes {
				size++
			}
		}
		if match := b.binding.Spec.MatchResources; match != nil {
			size += exemptions(match) + len(match.ResourceRules)
		}
		return size
	}
	return equality.Semantic.DeepDerivative(want.policy.Spec, got.policy.Spec) &&
		equality.Semantic.DeepDerivative(want.binding.Spec, got.binding.Spec) && narrowing(got) == narrowing(want)
}

func (d doctor) checkTombstoneCRD(ctx context.Context) Check {
	const name = "tombstones"
	crd := shipped.TombstoneCRD().Name
	switch err := d.client.Get(ctx, client.ObjectKey{Name: crd}, capi.Metadata(capi.CRD)); {
	case apierrors.IsNotFound(err):
		return failed(name, "there is no CRD "+crd+", so no deletion is recorded")
	case err != nil:
		return unchecked(name, err)
	}
	switch allowed, err := d.may(ctx, "create", schema.GroupResource{Group: tombstone.Kind.Group, Resource: tombstone.Resource}); {
	case err != nil:
		return unchecked(name, err)
	case !allowed:
		return failed(name, "the server lacks create on "+crd+", so no deletion is recorded")
	default:
		return passed(name, "the CRD "+crd+" is there")
	}
}
