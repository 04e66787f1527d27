package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab"
	"github.com/capiguard/capiguard/test/lab/proc"
)

const installNamespace = "capiguard-system"

var (
	// installed names most of the install's objects.
	installed             = client.ObjectKey{Namespace: installNamespace, Name: "capiguard"}
	webhookConfigurations = []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}
	// canaryWorkers has a sound template, and is written to see whether the webhooks are called.
	canaryWorkers = md.named("canary")
)

// installer is a sandbox in a lab that lacks capiguard until the test installs it.
type installer struct{ *sandbox }

// lasting has a context that still works during a test's cleanup.
type lasting struct{ testing.TB }

func (lasting) Context() context.Context { return context.Background() }

// withoutCapiguard takes the lab's own install away until the test ends.
func withoutCapiguard(t *testing.T) installer {
	s := installer{alone(lasting{t})}
	s.given(append(shop().only(mdTemplate, configTemplate), copyOf(md, canaryWorkers.name)))

	ctx, cancel := context.WithCancel(context.Background())
	var controller sync.WaitGroup
	controller.Go(func() { wait.UntilWithContext(ctx, finalizeInstallNamespace, tick) })
	t.Cleanup(func() {
		defer controller.Wait()
		defer cancel()
		s.make("undeploy").exits(0)
		s.removeCRDs("cert-manager.io", "monitoring.coreos.com")
		require.NoError(t, env.StartCapiguard(context.Background()))
		s.awaitWebhooks()
	})
	s.stopServer()
	s.make("undeploy").exits(0)
	require.NoError(t, env.RemoveCRD(t.Context(), tombstoneCRD))
	return s
}

// finalizeInstallNamespace does the job of the namespace controller, which the lab lacks.
func finalizeInstallNamespace(ctx context.Context) {
	var namespace corev1.Namespace
	if env.Client.Get(ctx, client.ObjectKey{Name: installNamespace}, &namespace) != nil || namespace.DeletionTimestamp == nil {
		return
	}
	for groupVersion, kinds := range map[string][]string{
		"v1": {"ServiceAccount", "Secret", "Service", "ConfigMap"}, "apps/v1": {"Deployment"}, "policy/v1": {"PodDisruptionBudget"},
		"networking.k8s.io/v1": {"NetworkPolicy"}, "rbac.authorization.k8s.io/v1": {"Role", "RoleBinding"}, "coordination.k8s.io/v1": {"Lease"},
		"cert-manager.io/v1": {"Certificate", "CertificateRequest", "Issuer"}, "monitoring.coreos.com/v1": {"ServiceMonitor", "PrometheusRule"},
	} {
		for _, kind := range kinds {
			// Some of these kinds may not be installed.
			_ = env.Client.DeleteAllOf(ctx, capi.New(schema.FromAPIVersionAndKind(groupVersion, kind)), client.InNamespace(installNamespace))
		}
	}
	namespace.Spec.Finalizers = nil
	_ = env.Client.SubResource("finalize").Update(ctx, &namespace) // The next round tries again.
}

func (s installer) removeCRDs(groups ...string) {
	var crds apiextensionsv1.CustomResourceDefinitionList
	require.NoError(s.t, env.Client.List(s.t.Context(), &crds))
	args := []string{"delete"}
	for _, crd := range crds.Items {
		if slices.Contains(groups, crd.Spec.Group) {
			args = append(args, "crd/"+crd.Name)
		}
	}
	if len(args) > 1 {
		s.kubectl(nil, args...).exits(0)
	}
}

func (s installer) startCertManager() {
	process, err := env.StartCertManager(s.t.Context())
	require.NoError(s.t, err)
	s.t.Cleanup(process.Kill)
}

// shell runs a script with helm on the PATH, in this checkout or in the one that the variable CHECKOUT names.
func (s installer) shell(script string, variables ...string) run {
	s.t.Helper()
	helm, err := lab.Helm(s.t.Context(), os.Stderr)
	require.NoError(s.t, err)
	cmd := s.command("bash", "-euc", `PATH=$0:$PATH; cd "${CHECKOUT:-.}"; `+script, filepath.Dir(helm))
	cmd.Dir, cmd.Env = env.Root, append(cmd.Env, variables...)
	return s.run(cmd)
}

func (s installer) make(args ...string) run {
	s.t.Helper()
	return s.run(s.command("make", append([]string{"--no-print-directory", "-C", env.Root}, args...)...))
}

// helm acts on the release, and gives it values.
func (s installer) helm(verb, values string) run {
	s.t.Helper()
	return s.shell(`helm `+verb+` capiguard charts/capiguard --namespace default --values - <<<"$VALUES"`, "VALUES="+values)
}

func (s installer) installChart(values string) {
	s.t.Helper()
	s.t.Cleanup(func() { s.shell("helm uninstall capiguard --namespace default --ignore-not-found").exits(0) })
	s.helm("install", values).exits(0)
}

func (s installer) podSpec() corev1.PodSpec {
	var deployment appsv1.Deployment
	require.NoError(s.t, env.Client.Get(s.t.Context(), installed, &deployment))
	return deployment.Spec.Template.Spec
}

// startPod runs the installed Deployment's pod once cert-manager has issued its Secret.
func (s installer) startPod() *lab.Pod {
	s.t.Helper()
	s.awaitIssued(installed.Name, 1)
	pod, err := env.NewPod(s.t.Context(), unique(lab.Capiguard+"-pod"), s.podSpec())
	require.NoError(s.t, err)
	s.t.Cleanup(pod.Kill)
	require.NoError(s.t, pod.Start(s.t.Context()))
	s.route(pod)
	return pod
}

func certificateNamed(name string) *unstructured.Unstructured {
	return parse(fmt.Sprintf(`{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {namespace: %s, name: %s}}`,
		installNamespace, name))[0]
}

func (s installer) awaitIssued(name string, revision int) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("cert-manager has issued revision %d of %s", revision, name), func(c *assert.CollectT) {
		certificate := certificateNamed(name)
		require.NoError(c, env.Client.Get(s.t.Context(), client.ObjectKeyFromObject(certificate), certificate))
		got, _, _ := unstructured.NestedInt64(certificate.Object, "status", "revision")
		assert.EqualValues(c, revision, got, "%v", certificate.Object["status"])
	})
}

// servicePort says where a port of our Service leads.
func (s installer) servicePort(pod *lab.Pod, port intstr.IntOrString) proc.Port {
	var service corev1.Service
	require.NoError(s.t, env.Client.Get(s.t.Context(), installed, &service))
	for _, declared := range service.Spec.Ports {
		if port == intstr.FromString(declared.Name) || port == intstr.FromInt32(declared.Port) {
			return must(pod.Port(declared.TargetPort))
		}
	}
	require.FailNow(s.t, "the Service lacks the port "+port.String())
	return 0
}

// installedWebhooks reads those of one configuration.
func installedWebhooks(ctx context.Context, kind string) ([]admissionv1.MutatingWebhook, error) {
	configuration := capi.New(admissionv1.SchemeGroupVersion.WithKind(kind))
	if err := env.Client.Get(ctx, client.ObjectKey{Name: installed.Name}, configuration); err != nil {
		return nil, err
	}
	var webhooks []admissionv1.MutatingWebhook
	return webhooks, json.Unmarshal(must(json.Marshal(configuration.Object["webhooks"])), &webhooks)
}

// route stands in for the cluster's network. The Service becomes a name for
// loopback, and each webhook gets the port that the Service would have led to.
// The API server still checks the shipped certificate against the Service's
// name, with the CA that cert-manager injected.
func (s installer) route(pod *lab.Pod) {
	s.t.Helper()
	s.resolveServiceToLoopback()
	for _, kind := range webhookConfigurations {
		var ports []map[string]any
		for _, webhook := range must(installedWebhooks(s.t.Context(), kind)) {
			// This is the shipped port, as long as no test routes a configuration twice.
			port := s.servicePort(pod, intstr.FromInt32(*webhook.ClientConfig.Service.Port))
			ports = append(ports, map[string]any{"name": webhook.Name, "clientConfig": map[string]any{"service": map[string]any{"port": port}}})
		}
		s.kubectl(nil, "patch", kind, installed.Name, "--patch", string(must(json.Marshal(map[string]any{"webhooks": ports})))).exits(0)
	}
}

func (s installer) resolveServiceToLoopback() {
	service := &corev1.Service{}
	service.Namespace, service.Name = installed.Namespace, installed.Name
	require.NoError(s.t, env.Client.Patch(s.t.Context(), service, mergePatch(`spec: {type: ExternalName, externalName: "`+proc.Loopback+`"}`)))
}

// tryFault dry-runs a change whose Machine would be denied.
func (s installer) tryFault() *outcome { return s.edit(canaryWorkers, unbilledMD, client.DryRunAll) }

// recorded makes a sound change, and says whether it became a revision.
func (s installer) recorded() bool {
	revision := func(object *unstructured.Unstructured) int {
		number, _ := strconv.Atoi(object.GetAnnotations()[history.RevisionAnnotation])
		return number
	}
	before := revision(s.get(canaryWorkers))
	written := s.edit(canaryWorkers, tier(unique("tier")))
	return written.err == nil && revision(written.object) > before
}

// awaitWebhooks waits until the API server calls both configurations, and holds our account to dry runs.
func (s installer) awaitWebhooks() {
	s.t.Helper()
	config := rest.CopyConfig(env.Config)
	config.Impersonate.UserName = ourAccount
	account := must(client.New(config, client.Options{Mapper: env.Client.RESTMapper()}))
	s.eventually("the install is at work", func(c *assert.CollectT) {
		require.ErrorContains(c, s.tryFault().err, "preflight.capiguard.io")
		require.True(c, s.recorded())
		config := parse(`{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig,
			metadata: {namespace: default, generateName: real-}, spec: {format: cloud-config}}`)[0]
		assert.ErrorContains(c, account.Create(s.t.Context(), config), "may only dry-run")
	})
}
