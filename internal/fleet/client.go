package fleet

import (
	"context"
	"encoding/json"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// ProbeClient is the client for a preflight Checker. It can only dry-run. It
// reads templates live, since one may be a millisecond old, and takes from the
// cache only what changes when software is installed. Raw reaches the same API
// server as live, speaks JSON and has no base path.
func ProbeClient(live client.Client, raw rest.Interface, cache *Cache) client.Client {
	return probeClient{Client: client.NewDryRunClient(live), raw: raw, cache: cache}
}

type probeClient struct {
	client.Client
	raw   rest.Interface
	cache *Cache
}

// Create leaves the clone as it is. Nobody reads what the API server would have
// stored, and decoding it would be a third of our work on a probe.
func (c probeClient) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	clone, ok := object.(*unstructured.Unstructured)
	if !ok {
		return fmt.Errorf("a %T is no clone", object)
	}
	kind := clone.GroupVersionKind()
	mapping, err := c.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return err
	}
	body, err := json.Marshal(clone.Object)
	if err != nil {
		return err
	}
	dryRun := (&client.CreateOptions{}).ApplyOptions(append(options, client.DryRunAll)).AsCreateOptions()
	return c.raw.Post().AbsPath("apis", kind.Group, kind.Version).
		NamespaceIfScoped(clone.GetNamespace(), mapping.Scope.Name() == meta.RESTScopeNameNamespace).Resource(mapping.Resource.Resource).
		SpecificallyVersionedParams(dryRun, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error()
}

func (c probeClient) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	if metadata, ok := into.(*metav1.PartialObjectMetadata); ok && metadata.GroupVersionKind() == capi.CRD {
		if c.cache.Get(ctx, key, into) == nil {
			return nil
		}
	}
	return c.Client.Get(ctx, key, into, options...)
}

func (c probeClient) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	switch into.(type) {
	case *admissionv1.ValidatingWebhookConfigurationList, *admissionv1.MutatingWebhookConfigurationList:
		return c.cache.List(ctx, into, options...)
	default:
		return c.Client.List(ctx, into, options...)
	}
}
