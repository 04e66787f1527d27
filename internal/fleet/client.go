package fleet

import (
	"context"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// ProbeClient is the client for a preflight Checker. It reads templates live, since one may
// be a millisecond old, and takes from the cache only what changes when software is installed.
type ProbeClient struct {
	// Client must only dry-run.
	client.Client
	Cache *Cache
	// CachedPolicies is for a caller that watches admission policies, and judges again when one changes.
	CachedPolicies bool
}

// Get asks the API server for what the cache lacks.
func (c ProbeClient) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	var cached bool
	switch into := into.(type) {
	case *metav1.PartialObjectMetadata:
		cached = into.GroupVersionKind() == capi.CRD
	case *admissionv1.ValidatingAdmissionPolicy:
		cached = c.CachedPolicies
	}
	if cached && c.Cache.Get(ctx, key, into) == nil {
		return nil
	}
	return c.Client.Get(ctx, key, into, options...)
}

// List takes webhook configurations from the cache.
func (c ProbeClient) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	switch into.(type) {
	case *admissionv1.ValidatingWebhookConfigurationList, *admissionv1.MutatingWebhookConfigurationList:
		return c.Cache.List(ctx, into, options...)
	default:
		return c.Client.List(ctx, into, options...)
	}
}
