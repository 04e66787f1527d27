package controllers

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// firstList bounds the wait for a new kind's objects. While its conversion webhook is down, they never come.
const firstList = 20 * time.Second

// discovery makes each provider's control plane a known kind while its CRD is there. It runs on every replica.
type discovery struct {
	loop
	track func(context.Context, *kinds.Kind) error
}

func (d *discovery) setup(mgr ctrl.Manager) error {
	if err := d.start(mgr, "control-plane-kinds", d, controllerOptions{NeedLeaderElection: new(false)}); err != nil {
		return err
	}
	return d.on(trigger{object: capi.Metadata(capi.CRD), matters: anyChange, affected: ifOfControlPlanes, pace: atOnce, atStart: true})
}

func ifOfControlPlanes(_ context.Context, crd client.Object) ([]graph.Key, error) {
	resource := schema.ParseGroupResource(crd.GetName())
	if resource.Group != kinds.ControlPlaneGroup || strings.HasSuffix(resource.Resource, "templates") ||
		slices.ContainsFunc(kinds.Builtin(), func(kind *kinds.Kind) bool { return kind.Resource == resource.Resource }) {
		return nil, nil
	}
	return []graph.Key{{GroupKind: capi.CRD.GroupKind(), Name: crd.GetName()}}, nil
}

func (d *discovery) Reconcile(ctx context.Context, key graph.Key) (ctrl.Result, error) {
	var found, known *kinds.Kind
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := d.Live.Get(ctx, objectKey(key), crd); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	} else if err == nil && apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
		found = capi.ControlPlaneIn(crd)
	}
	for _, kind := range kinds.All() {
		if kind.Resource+"."+kind.Group == key.Name {
			known = kind
		}
	}

	if known != nil && found != nil && known.Version == found.Version {
		kinds.Add(*found)
		return ctrl.Result{}, nil
	} else if known != nil {
		kinds.Remove(known.GroupKind())
		if err := d.Cache.Untrack(ctx, known); err != nil {
			return ctrl.Result{}, err
		}
	}
	if found == nil {
		return ctrl.Result{}, nil
	}
	// Admission waits for the objects of every kind that is tracked, so those of this one must be there first.
	listing, cancel := context.WithTimeout(ctx, firstList)
	defer cancel()
	if _, err := d.Cache.GetInformer(listing, capi.New(found.GroupVersionKind)); err != nil {
		return ctrl.Result{}, err
	}
	ctrl.LoggerFrom(ctx).Info("Found a kind of control plane", "found", found.String(), "takesConditions", !found.AtomicConditions)
	return ctrl.Result{}, d.track(ctx, kinds.Add(*found))
}
