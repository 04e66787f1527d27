package fleet

import (
	"context"
	"encoding/json"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// ProbeClient is the client for a preflight Checker. It reads templates live, since one may
// be a millisecond old, and takes from the cache only what changes when software is installed.
type ProbeClient struct {
	// Client must only dry-run.
	client.Client
	// Raw reaches the same API server, speaks JSON and has no base path.
	Raw   rest.Interface
	Cache *Cache
	// CachedPolicies is for a caller that watches admission policies, and judges again when one changes.
	CachedPolicies bool
}

// Create dry-runs a clone, and leaves it as it is. Nobody reads what the API server
// would have stored, and decoding it would be a third of our work on a probe.
func (c ProbeClient) Create(ctx context.Context, clone client.Object, options ...client.CreateOption) error {
	body, err := json.Marshal(clone)
	if err != nil {
		return err
	}
	kind := clone.GetObjectKind().GroupVersionKind()
	dryRun := (&client.CreateOptions{}).ApplyOptions(append(options, client.DryRunAll)).AsCreateOptions()
	return c.Raw.Post().AbsPath("apis", kind.Group, kind.Version).Namespace(clone.GetNamespace()).Resource(capi.Resource(kind.Kind)).
		SpecificallyVersionedParams(dryRun, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error()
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
