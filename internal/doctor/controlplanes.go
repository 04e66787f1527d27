package doctor

import (
	"context"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
)

// checkControlPlanes lists the kinds of control plane that are installed, and what each gets if the server may read it.
func (d doctor) checkControlPlanes(ctx context.Context, customResources []schema.GroupResource) (checks []Check) {
	for _, resource := range customResources {
		if resource.Group != kinds.ControlPlaneGroup || strings.HasSuffix(resource.Resource, "templates") {
			continue
		}
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := d.client.Get(ctx, client.ObjectKey{Name: resource.String()}, crd); apierrors.IsNotFound(err) {
			continue // It was uninstalled after the list.
		} else if err != nil {
			checks = append(checks, unchecked("control plane "+resource.Resource, err))
			continue
		}
		name := "control plane " + crd.Spec.Names.Kind
		kind := kinds.Preferred(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind})
		if kind == nil || kind.FollowsContract() {
			kind = capi.ControlPlaneIn(crd)
		}
		if kind == nil {
			checks = append(checks, untried(name,
				"it has no machines, or does not follow the contract: nothing is probed or recorded, and status goes by its Cluster"))
			continue
		}
		reads := []rbacv1.PolicyRule{shipped.Allow(shipped.Read, resource.Group, resource.Resource)}
		checks = append(checks, d.checkRights(ctx, name, resource.String(), whatItGets(kind), reads))
	}
	return checks
}

func whatItGets(kind *kinds.Kind) string {
	gets := "preflight of its infrastructure machine and its Machine, and a history of the contract's fields"
	if !kind.BootstrapConfig.Empty() {
		gets = "preflight and history, of its " + kind.BootstrapConfig.Kind + " too"
		if kind.FollowsContract() && !kind.Clones.Compared {
			gets += " (whose denial only warns)"
		}
	}
	if kind.AtomicConditions {
		return gets + "; its conditions are on the Cluster, since its own list of them is atomic"
	}
	return gets + "; both conditions"
}
