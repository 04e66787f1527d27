package integration

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// A test's policy or webhook also refuses a ConfigMap of its own name, its
// canary, which shows when the API server has loaded it.

func awaitCanary(ctx context.Context, namespace, name string, refused bool) error {
	return wait.PollUntilContextTimeout(ctx, tick, patience, true, func(ctx context.Context) (bool, error) {
		err := env.Client.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}, client.DryRunAll)
		return refused == (err != nil && strings.Contains(err.Error(), "canary")), nil
	})
}

func policyObjects(name, namespace, resources, expression, message string) manifests {
	return parse(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}}
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: [%[3]s]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], resourceNames: [%[1]s]}
  validations:
    - {expression: "request.kind.kind != 'ConfigMap'", message: canary}
    - {expression: %[4]q, messageExpression: %[5]q}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, name, namespace, resources, expression, "'"+message+"'"))
}

// rule is a policy or a webhook that is in force in a sandbox.
type rule struct {
	name string
	// lift removes it, and waits until it no longer holds.
	lift func()
}

// clusterWide creates objects that have no namespace, until the test ends or remove is called.
func (s *sandbox) clusterWide(objects manifests) (remove func()) {
	s.t.Helper()
	remove = sync.OnceFunc(func() {
		for _, object := range objects {
			require.NoError(s.t, client.IgnoreNotFound(env.Client.Delete(context.Background(), object)))
		}
	})
	s.t.Cleanup(remove)
	for _, object := range objects {
		require.NoError(s.t, env.Client.Create(s.t.Context(), object.DeepCopy()))
	}
	return remove
}

func (s *sandbox) enact(name string, objects manifests) rule {
	s.t.Helper()
	remove := s.clusterWide(objects)
	require.NoError(s.t, awaitCanary(s.t.Context(), s.ns, name, true))
	return rule{name: name, lift: func() {
		remove()
		require.NoError(s.t, awaitCanary(s.t.Context(), s.ns, name, false))
	}}
}

// policy denies the creation of resources unless expression holds.
func (s *sandbox) policy(resources, expression, message string) rule {
	s.t.Helper()
	name := unique("policy")
	return s.enact(name, policyObjects(name, s.ns, resources, expression, message))
}

// hook describes a webhook that a test serves.
type hook struct {
	resources string
	// versions are those that it takes, if not all.
	versions string
	// operations are those that it takes, if not only CREATE.
	operations string
	mutating   bool
	// first has it called before every other mutating webhook. Otherwise it comes last.
	first bool
	// more is further fields of the webhook, in YAML.
	more   string
	handle func(context.Context, admission.Request) admission.Response
}

func (s *sandbox) webhook(h hook) rule {
	s.t.Helper()
	name, kind := unique("zz"), "Validating"
	if h.first {
		name = unique("aa")
	}
	if h.mutating {
		kind = "Mutating"
	}
	name += ".example.com"
	server := httptest.NewUnstartedServer(
		&admission.Webhook{Handler: admission.HandlerFunc(func(ctx context.Context, r admission.Request) admission.Response {
			switch {
			case r.Kind.Kind != "ConfigMap":
				return h.handle(ctx, r)
			case r.Name == name:
				return admission.Denied("canary")
			default:
				return admission.Allowed("")
			}
		})})
	server.TLS = &tls.Config{Certificates: []tls.Certificate{
		must(tls.LoadX509KeyPair(filepath.Join(env.CertDir(), "tls.crt"), filepath.Join(env.CertDir(), "tls.key"))),
	}}
	server.StartTLS()
	s.t.Cleanup(server.Close)

	return s.enact(name, s.webhookObjects(kind, name, server.URL, h))
}

func (s *sandbox) webhookObjects(kind, name, url string, h hook) manifests {
	return parse(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: %[1]sWebhookConfiguration
metadata: {name: %[2]s}
webhooks:
  - name: %[2]s
    clientConfig: {url: %[3]q, caBundle: %[4]s}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[5]s}}
    rules: [{apiGroups: ["*"], apiVersions: [%[8]s], operations: [%[9]s], resources: [configmaps, %[6]s]}]
    sideEffects: None
    admissionReviewVersions: [v1]
    %[7]s
`, kind, name, url, base64.StdEncoding.EncodeToString(env.CA), s.ns, h.resources, h.more, cmp.Or(h.versions, `"*"`),
		cmp.Or(h.operations, "CREATE")))
}

func always(response admission.Response) func(context.Context, admission.Request) admission.Response {
	return func(context.Context, admission.Request) admission.Response { return response }
}

// mutate is a handler that applies a merge patch.
func mutate(patch string) func(context.Context, admission.Request) admission.Response {
	return func(_ context.Context, r admission.Request) admission.Response {
		return admission.PatchResponseFromRaw(r.Object.Raw, must(patched(objectIn(r), patch).MarshalJSON()))
	}
}

func objectIn(r admission.Request) *unstructured.Unstructured { return parse(string(r.Object.Raw))[0] }
