package doctor

import (
	"context"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/tombstone"
)

// checkDeletions reads what protects a Cluster from a deletion, and what keeps a deleted object.
func (d doctor) checkDeletions(ctx context.Context) []Check {
	return []Check{
		d.checkShippedPolicy(ctx, shipped.Protection(), "the label "+rules.ProtectLabel+" may protect nothing"),
		d.checkShippedPolicy(ctx, shipped.TombstoneGuard(), "others than the server could write a tombstone"),
		d.checkTombstoneCRD(ctx),
	}
}

// checkShippedPolicy takes a policy and its binding, and what follows if the installed ones differ from those.
func (d doctor) checkShippedPolicy(ctx context.Context, objects []runtime.Object, consequence string) Check {
	want := boundPolicy{*objects[0].(*admissionv1.ValidatingAdmissionPolicy), *objects[1].(*admissionv1.ValidatingAdmissionPolicyBinding)}
	name := "policy " + want.policy.Name
	switch got, fault, err := d.readPolicy(ctx, want.policy.Name); {
	case err != nil:
		return unchecked(name, err)
	case fault != "":
		return failed(name, fault+", so "+consequence)
	case !got.refusesAllThat(want):
		return failed(name, "it or its binding is not the shipped one, so "+consequence)
	default:
		return passed(name, boundToDeny)
	}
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
