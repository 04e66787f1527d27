package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
)

const metal = "metal.example.com"

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// fakeCluster starts as a sound install, from the files in config. Every ClusterRole in it counts as the server's.
type fakeCluster struct {
	t      *testing.T
	stored client.WithWatch
	mapper *meta.DefaultRESTMapper
	owners []*kinds.Kind

	// silent are the webhooks that are skipped, by name.
	silent []string
	// failure is what every webhook reports.
	failure string
	// refusals stop the canary of a kind, after the mutating webhooks.
	refusals map[string]error
	// hidden are the names of the objects that the caller may not read.
	hidden []string
}

func newFakeCluster(t *testing.T) *fakeCluster {
	f := &fakeCluster{t: t, mapper: meta.NewDefaultRESTMapper(nil), owners: kinds.All(), refusals: map[string]error{}}
	scheme := capi.NewScheme()
	f.stored = fake.NewClientBuilder().WithScheme(scheme).WithRESTMapper(f.mapper).WithObjectTracker(tracker(scheme)).Build()
	for _, file := range []string{
		"webhook/manifests.yaml", "rbac/role.yaml", "dry-run-only/policy.yaml", "protection/manifests.yaml", "tombstones/manifests.yaml",
	} {
		manifest, err := os.ReadFile("../../config/" + file)
		require.NoError(t, err)
		f.apply(strings.ReplaceAll(string(manifest), "  clientConfig:\n", "  clientConfig:\n    caBundle: Y2E=\n"))
	}
	f.apply(`
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: capiguard-system, name: capiguard}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, endpoints: [{conditions: {ready: true}}],
  metadata: {namespace: capiguard-system, name: capiguard, labels: {kubernetes.io/service-name: capiguard}}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: capiguard-system, name: capiguard},
  spec: {holderIdentity: a, leaseDurationSeconds: 15, renewTime: "2030-01-01T12:00:00.000000Z"}}`)
	f.serve(capi.Cluster.Group, "Cluster", "Machine")
	f.serve(kubeadmTemplate.Group, "KubeadmConfig", "KubeadmConfigTemplate", "EKSConfigTemplate")
	f.apply(`{apiVersion: ` + kubeadmTemplate.GroupVersion().String() + `, kind: KubeadmConfigTemplate, metadata: {namespace: shop, name: a}}`)
	return f
}

// tracker keeps no managed fields, which would cost each case the parsing of all of Kubernetes' schemas.
func tracker(scheme *runtime.Scheme) clienttesting.ObjectTracker {
	return clienttesting.NewObjectTracker(scheme, serializer.NewCodecFactory(scheme).UniversalDecoder())
}

func (f *fakeCluster) apply(manifest string) {
	for documents := yaml.NewYAMLToJSONDecoder(bytes.NewBufferString(manifest)); ; {
		object := &unstructured.Unstructured{}
		err := documents.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return
		}
		require.NoError(f.t, err)
		if object.Object != nil {
			require.NoError(f.t, client.IgnoreNotFound(f.stored.Delete(f.t.Context(), object.DeepCopy())))
			require.NoError(f.t, f.stored.Create(f.t.Context(), object))
		}
	}
}

// serve adds CRDs that follow Cluster API's contract.
func (f *fakeCluster) serve(group string, names ...string) {
	for _, name := range names {
		f.mapper.Add(schema.GroupVersionKind{Group: group, Version: "v1beta2", Kind: name}, meta.RESTScopeNamespace)
		f.apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
			metadata: {name: %s.%s, labels: {cluster.x-k8s.io/v1beta2: v1beta2}}}`, capi.Resource(name), group))
	}
}

func (f *fakeCluster) grant(verbs, group, resources string) {
	f.apply(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: by-hand},
		rules: [{verbs: [%s], apiGroups: [%s], resources: [%s]}]}`, verbs, group, resources))
}

// object is one of ours. Those that have a namespace are in capiguard's.
func object(apiVersion, kind, name string) *unstructured.Unstructured {
	o := capi.New(schema.FromAPIVersionAndKind(apiVersion, kind))
	o.SetName(name)
	if !strings.HasPrefix(apiVersion, "admission") && kind != "ClusterRole" && kind != "CustomResourceDefinition" {
		o.SetNamespace(install.Namespace)
	}
	return o
}

func (f *fakeCluster) remove(o client.Object) {
	require.NoError(f.t, f.stored.Delete(f.t.Context(), o))
}

func (f *fakeCluster) patch(o client.Object, operation string) {
	patch, err := yaml.ToJSON([]byte("- " + operation))
	require.NoError(f.t, err)
	require.NoError(f.t, f.stored.Patch(f.t.Context(), o, client.RawPatch(types.JSONPatchType, patch)))
}

func (f *fakeCluster) examine() *Report {
	c := interceptor.NewClient(f.stored, interceptor.Funcs{Get: f.get, Create: f.create, Delete: f.delete})
	report, err := doctor{client: c, namespace: "shop", owners: f.owners, now: func() time.Time { return noon }}.examine(f.t.Context())
	require.NoError(f.t, err)
	return report
}

func (f *fakeCluster) get(ctx context.Context, c client.WithWatch, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if slices.Contains(f.hidden, key.Name) {
		return apierrors.NewForbidden(schema.GroupResource{}, key.Name, errors.New(`User "me" cannot get resource "things" in API group "a"`))
	}
	return c.Get(ctx, key, into)
}

// create stores nothing: it answers an access review, or a canary as our webhooks would.
func (f *fakeCluster) create(ctx context.Context, _ client.WithWatch, o client.Object, options ...client.CreateOption) error {
	if review, ok := o.(*authorizationv1.SubjectAccessReview); ok {
		return f.review(ctx, review)
	}
	asked := new(client.CreateOptions).ApplyOptions(options)
	if !slices.Equal(asked.DryRun, []string{metav1.DryRunAll}) || asked.FieldManager != ping.Manager {
		f.t.Errorf("not a canary's dry run: %+v", asked)
	}
	return f.admit(ctx, o, false)
}

func (f *fakeCluster) delete(ctx context.Context, _ client.WithWatch, o client.Object, options ...client.DeleteOption) error {
	if asked := new(client.DeleteOptions).ApplyOptions(options); !slices.Equal(asked.DryRun, []string{metav1.DryRunAll}) {
		f.t.Errorf("not a dry run: %+v", asked)
	}
	return f.admit(ctx, o, true)
}

func (f *fakeCluster) admit(ctx context.Context, o client.Object, isDeletion bool) error {
	kind := o.GetObjectKind().GroupVersionKind().GroupKind()
	refusal := f.refusals[kind.Kind]
	for _, w := range shipped.Webhooks(f.owners) {
		called := slices.ContainsFunc(w.Rules, func(rule admissionv1.Rule) bool {
			return has(rule.APIGroups, kind.Group) && has(rule.Resources, capi.Resource(kind.Kind))
		})
		isForOthers := w.Name == shipped.ProviderHistoryWebhook || w.Name == "others.preflight.capiguard.io"
		if isForOthers && strings.HasPrefix(kind.Kind, "Kubeadm") {
			continue // Its match condition leaves them out.
		}
		if called && w.OnDelete == isDeletion && !slices.Contains(f.silent, w.Name) && (refusal == nil || w.Mutating) {
			reply := ping.Reply{Path: w.Path, Server: defaultServer, Failure: f.failure}
			ping.Collector{}.HandleWarningHeaderWithContext(ctx, 299, "", "capiguard: "+reply.Warning())
		}
	}
	return refusal
}

func (f *fakeCluster) review(ctx context.Context, review *authorizationv1.SubjectAccessReview) error {
	asked := review.Spec.ResourceAttributes
	resource := strings.TrimSuffix(asked.Resource+"/"+asked.Subresource, "/")
	var roles rbacv1.ClusterRoleList
	err := f.stored.List(ctx, &roles)
	for _, role := range roles.Items {
		for _, rule := range role.Rules {
			allows := has(rule.Verbs, asked.Verb) && has(rule.APIGroups, asked.Group) && has(rule.Resources, resource)
			review.Status.Allowed = review.Status.Allowed || allows
		}
	}
	return err
}

func has(patterns []string, value string) bool {
	return slices.Contains(patterns, value) || slices.Contains(patterns, "*")
}
