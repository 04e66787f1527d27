package doctor

import (
	"context"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/ping"
)

func (d doctor) checkLeader(ctx context.Context, server ping.Server, now func() time.Time) Check {
	const name = "leader"
	if server.LeaseNamespace == "" {
		return passed(name, "the server holds no election, and writes conditions itself")
	}
	lease := "the Lease " + server.LeaseNamespace + "/" + install.Name
	switch leading, err := install.HasLeader(ctx, d.client, server.LeaseNamespace, now); {
	case err != nil:
		return unchecked(name, err)
	case !leading:
		return failed(name, "no replica holds "+lease+", so our conditions are frozen")
	default:
		return passed(name, "a replica holds "+lease)
	}
}

// checkPolicy only reads: to see the policy refuse would take a real write.
func (d doctor) checkPolicy(ctx context.Context) Check {
	const policy = "capiguard-dry-run-only"
	const name, harm = "policy " + policy, ", so the server's account could create machines for real"
	var binding admissionv1.ValidatingAdmissionPolicyBinding
	kind, key := "ValidatingAdmissionPolicy", client.ObjectKey{Name: policy}
	err := d.client.Get(ctx, key, &admissionv1.ValidatingAdmissionPolicy{})
	if err == nil {
		kind, err = kind+"Binding", d.client.Get(ctx, key, &binding)
	}
	switch {
	case apierrors.IsNotFound(err):
		return failed(name, "there is no such "+kind+harm)
	case err != nil:
		return unchecked(name, err)
	case binding.Spec.PolicyName != policy || !slices.Contains(binding.Spec.ValidationActions, admissionv1.Deny):
		return failed(name, "its binding does not deny"+harm)
	default:
		return passed(name, "it is there, and bound to deny")
	}
}
