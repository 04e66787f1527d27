package preflight_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

const (
	account        = "system:serviceaccount:capiguard-system:capiguard"
	infraGroup     = "infrastructure.cluster.x-k8s.io"
	bootstrapGroup = "bootstrap.cluster.x-k8s.io"
	// workerProbe is the name of each clone of md().
	workerProbe = "shop-workers-guard-probe"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// object merges YAML documents, each into those before it.
func object(base string, patches ...string) *unstructured.Unstructured {
	merged := []byte(`{"metadata":{"namespace":"shop"}}`)
	for _, patch := range append([]string{base}, patches...) {
		// The comment keeps flow style from being taken for JSON.
		merged = must(jsonpatch.MergePatch(merged, must(yaml.ToJSON([]byte("#\n"+patch)))))
	}
	o := &unstructured.Unstructured{}
	return must(o, o.UnmarshalJSON(merged))
}

func md(patches ...string) *unstructured.Unstructured {
	return object(`
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: shop-workers}
spec:
  clusterName: shop
  template:
    spec:
      version: v1.34.3
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: join}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachineTemplate, name: large}`, patches...)
}

func kcp(patches ...string) *unstructured.Unstructured {
	return object(`
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: shop-cp}
spec:
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachineTemplate, name: large}`, patches...)
}

func machineTemplate(patches ...string) *unstructured.Unstructured {
	return object(`
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata: {name: large}
spec: {template: {spec: {instanceType: m6i.large}}}`, patches...)
}

func configTemplate() *unstructured.Unstructured {
	return object(`
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: join}
spec: {template: {spec: {format: cloud-config}}}`)
}

func cluster() *clusterv1.Cluster {
	return &clusterv1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "shop"},
		Spec:       clusterv1.ClusterSpec{InfrastructureRef: capi.Ref{APIGroup: infraGroup, Kind: "AWSCluster", Name: "shop"}},
	}
}

func infraCluster() *unstructured.Unstructured {
	return object(`{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSCluster, metadata: {name: shop}}`)
}

func policy(name string, spec admissionv1.ValidatingAdmissionPolicySpec) client.Object {
	return &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
}

func requiring(expression string) admissionv1.ValidatingAdmissionPolicySpec {
	return admissionv1.ValidatingAdmissionPolicySpec{Validations: []admissionv1.Validation{{Expression: expression}}}
}

// apiServer holds the providers' CRDs, two templates and the given objects,
// and has admit answer each probe.
func apiServer(admit func(context.Context, client.Object) error, objects ...client.Object) client.WithWatch {
	for _, name := range []string{
		"awsmachinetemplates." + infraGroup, "awsclusters." + infraGroup, "kubeadmconfigtemplates." + bootstrapGroup,
	} {
		objects = append(objects, &apiextensionsv1.CustomResourceDefinition{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"cluster.x-k8s.io/v1beta2": "v1beta2"}},
		})
	}
	return fake.NewClientBuilder().WithScheme(capi.NewScheme()).WithObjects(append(objects, machineTemplate(), configTemplate())...).
		WithInterceptorFuncs(interceptor.Funcs{
			Create: func(ctx context.Context, _ client.WithWatch, clone client.Object, options ...client.CreateOption) error {
				// Every probe in these tests is held to this.
				asked := new(client.CreateOptions).ApplyOptions(options)
				if strings.Join(asked.DryRun, "") != "All" || asked.FieldValidation != "Strict" {
					return fmt.Errorf("not a strict dry run: %+v", asked)
				}
				return admit(ctx, clone)
			},
		}).Build()
}

// readingPolicies makes every read of a policy end in err. With nil, it finds an empty one.
func readingPolicies(c client.WithWatch, err error) client.Client {
	return interceptor.NewClient(c, interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
			if _, isPolicy := into.(*admissionv1.ValidatingAdmissionPolicy); isPolicy {
				return err
			}
			return c.Get(ctx, key, into)
		},
	})
}

func answering(err error) func(context.Context, client.Object) error {
	return func(context.Context, client.Object) error { return err }
}

func kindOf(o client.Object) string { return o.GetObjectKind().GroupVersionKind().Kind }

// sent returns the probes of a subject by kind, as JSON.
func sent(t *testing.T, subject preflight.Subject) map[string]gjson.Result {
	t.Helper()
	var mu sync.Mutex
	clones := map[string]gjson.Result{}
	result := preflight.NewChecker(apiServer(func(_ context.Context, clone client.Object) error {
		mu.Lock()
		defer mu.Unlock()
		clones[kindOf(clone)] = gjson.ParseBytes(must(clone.(*unstructured.Unstructured).MarshalJSON()))
		return nil
	}), preflight.Options{}).Check(t.Context(), subject)
	require.Equal(t, preflight.Admitted, result.Verdict(), result.String())
	return clones
}

func only(role preflight.Role, owner *unstructured.Unstructured) preflight.Subject {
	return preflight.Subject{Owner: owner, Cluster: cluster(), Roles: []preflight.Role{role}}
}
