// Package install finds the parts of capiguard that are in a cluster.
package install

import (
	"context"
	"path"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
)

const (
	// Name is that of the webhook configurations, the Deployment, the account and the Lease.
	Name = "capiguard"
	// Namespace is where the server runs.
	Namespace = "capiguard-system"
)

// The kinds of our two webhook configurations.
var (
	Mutating   = admissionv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration")
	Validating = admissionv1.SchemeGroupVersion.WithKind("ValidatingWebhookConfiguration")
)

// ConditionManager is the field manager of one type of condition, so that applying one never removes another.
func ConditionManager(conditionType string) string {
	return "capiguard-" + strings.ToLower(conditionType)
}

// HasLeader reports whether a replica holds our Lease. Now is the API server's clock.
func HasLeader(ctx context.Context, c client.Reader, namespace string, now func() time.Time) (bool, error) {
	var lease coordinationv1.Lease
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: Name}, &lease); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "") != "" && !convergence.HasExpired(lease, now()), nil
}

// Writers names the parts that are still there and that write to Cluster API's objects.
func Writers(ctx context.Context, c client.Reader, now func() time.Time) ([]string, error) {
	var found []string
	for _, kind := range []schema.GroupVersionKind{Mutating, Validating, appsv1.SchemeGroupVersion.WithKind("Deployment")} {
		key := client.ObjectKey{Name: Name}
		if kind.Group == appsv1.GroupName {
			key.Namespace = Namespace
		}
		if err := c.Get(ctx, key, capi.Metadata(kind)); client.IgnoreNotFound(err) != nil {
			return nil, err
		} else if err == nil {
			found = append(found, "the "+kind.Kind+" "+path.Join(key.Namespace, Name))
		}
	}
	// A pod outlives its Deployment by some seconds, and a local run has none.
	leading, err := HasLeader(ctx, c, Namespace, now)
	if leading {
		found = append(found, "a server that holds the Lease "+Namespace+"/"+Name)
	}
	return found, err
}
