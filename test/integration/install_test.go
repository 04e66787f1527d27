package integration

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/tombstone"
	"github.com/capiguard/capiguard/test/lab"
)

func shippedIn(dirs ...string) (all manifests) {
	for _, dir := range dirs {
		all = append(all, parse(string(must(lab.Kustomize(filepath.Join(env.Root, "config", dir)))))...)
	}
	return all
}

// present names those of objects that exist.
func (s installer) present(objects manifests) (names []string) {
	for _, object := range objects {
		err := env.Client.Get(s.t.Context(), client.ObjectKeyFromObject(object), object.DeepCopy())
		if !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
			require.NoError(s.t, err)
			names = append(names, object.GetKind()+"/"+object.GetName())
		}
	}
	return names
}

func TestMakeDeployInstallsUpgradesAndUndeployRemoves(t *testing.T) {
	long(t)
	s := withoutCapiguard(t)
	everything := shippedIn("default", "monitoring")

	s.make("deploy").exits(2, "this cluster lacks cert-manager")
	s.make("deploy", "IMG=two words").exits(2, "'two words' is not the name of an image")
	assert.Empty(t, s.present(everything), "a refused install leaves nothing")

	s.startCertManager()
	require.NoError(t, env.InstallMonitoringCRDs(t.Context()))
	assert.Empty(t, s.make("deploy", "IMG=localhost:5000/guard:v1").exits(0).stderr, "the API server has no warning")
	s.shell("kubectl apply -k config/monitoring").exits(0)
	assert.Len(t, s.present(everything), len(everything))
	assert.Equal(t, "localhost:5000/guard:v1", s.podSpec().Containers[0].Image)
	s.assertPodIsRestricted()

	pod := s.startPod()
	for _, probe := range []*corev1.Probe{pod.Container.StartupProbe, pod.Container.LivenessProbe, pod.Container.ReadinessProbe} {
		require.NoError(t, pod.Probe(t.Context(), probe))
	}
	s.awaitWebhooks()
	s.edit(canaryWorkers, unbilledMD).refused("cost-center must not be none")
	s.await(canaryWorkers, admissible, "True", "Admitted")
	s.kubectl(nil, "capiguard", "doctor").exits(0, "checks passed")
	s.assertServiceMonitorWorks(pod)

	byDigest := "guard@sha256:" + strings.Repeat("ab", 32)
	trusted := must(injectedCAs(t.Context()))
	s.make("deploy", "IMG="+byDigest).exits(0)
	assert.Equal(t, byDigest, s.podSpec().Containers[0].Image)
	assert.Equal(t, trusted, must(injectedCAs(t.Context())), "an upgrade keeps the injected CA")
	s.tryFault().refused()

	s.awaitRecordedDeletion()
	s.shell("kubectl apply -k config/ci").exits(0)
	s.make("undeploy").exits(0, "keeping the policy")
	left := s.present(everything)
	s.kubectl(nil, "delete", "clusterrolebinding", "capiguard-check").exits(0)
	assert.ElementsMatch(t, []string{
		"ValidatingAdmissionPolicy/capiguard-dry-run-only", "ValidatingAdmissionPolicyBinding/capiguard-dry-run-only",
		"CustomResourceDefinition/" + tombstoneCRD,
	}, left)
	s.make("undeploy").exits(0)
	s.assertOnlyTombstonesAreLeftOf(everything)
	s.eventually("writes are no longer judged", func(c *assert.CollectT) { assert.NoError(c, s.tryFault().err) })
}

func (s installer) assertOnlyTombstonesAreLeftOf(everything manifests) {
	s.t.Helper()
	assert.Equal(s.t, []string{"CustomResourceDefinition/" + tombstoneCRD}, s.present(everything))
	assert.NotEmpty(s.t, s.list(tombstone.Kind))
}

func (s installer) assertPodIsRestricted() {
	create := func(spec corev1.PodSpec) error {
		return env.Client.Create(s.t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: installNamespace, Name: "a"}, Spec: spec},
			client.DryRunAll)
	}
	spec := s.podSpec()
	s.eventually("the pod is admitted", func(c *assert.CollectT) { assert.NoError(c, create(spec)) })
	spec.SecurityContext.SeccompProfile = nil
	assert.ErrorContains(s.t, create(spec), `violates PodSecurity "restricted`)
}

// assertServiceMonitorWorks scrapes as the installed ServiceMonitor tells Prometheus to.
func (s installer) assertServiceMonitorWorks(pod *lab.Pod) {
	monitor := gjson.Get(s.shell("kubectl -n capiguard-system get servicemonitor capiguard -o json").exits(0).stdout, "spec")
	var selector map[string]string
	var services corev1.ServiceList
	require.NoError(s.t, json.Unmarshal([]byte(monitor.Get("selector.matchLabels").Raw), &selector))
	require.NoError(s.t, env.Client.List(s.t.Context(), &services, client.InNamespace(installNamespace), client.MatchingLabels(selector)))
	require.Len(s.t, services.Items, 1)

	field := func(path string) string { return monitor.Get("endpoints.0." + path).Str }
	roots := x509.NewCertPool()
	require.True(s.t, roots.AppendCertsFromPEM(s.secret(field("tlsConfig.ca.secret.name")).Data[field("tlsConfig.ca.secret.key")]))
	origin := field("scheme") + "://" + s.servicePort(pod, intstr.FromString(field("port"))).Address()
	status := func(account, path string) int {
		// The lab has no controller to put a token in the Secret.
		config := must(clientcmd.BuildConfigFromFlags("", must(env.AccountKubeconfig(s.t.Context(), installNamespace, account))))
		verifying := &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: field("tlsConfig.serverName")}, DisableKeepAlives: true,
		}
		code, _, err := fetch(&http.Client{Transport: transport.NewBearerAuthRoundTripper(config.BearerToken, verifying)}, origin+path)
		require.NoError(s.t, err)
		return code
	}
	assert.Equal(s.t, corev1.ServiceAccountTokenKey, field("authorization.credentials.key"))
	scraper := s.secret(field("authorization.credentials.name")).Annotations[corev1.ServiceAccountNameKey]
	assert.Equal(s.t, http.StatusOK, status(scraper, field("path")))
	assert.Equal(s.t, http.StatusForbidden, status(scraper, "/debug/pprof/"))
	assert.Equal(s.t, http.StatusForbidden, status(installed.Name, field("path")))
}

func (s installer) secret(name string) *corev1.Secret {
	var secret corev1.Secret
	require.NoError(s.t, env.Client.Get(s.t.Context(), client.ObjectKey{Namespace: installNamespace, Name: name}, &secret))
	return &secret
}

func TestHelmInstallsUpgradesAndUninstalls(t *testing.T) {
	long(t)
	s := withoutCapiguard(t)
	s.startCertManager()
	require.NoError(t, env.InstallMonitoringCRDs(t.Context()))
	everything := shippedIn("default", "monitoring")
	provider, excluded := s.metal(), installer{alone(t)}
	provider.install(`{cluster.x-k8s.io/v1beta2: v1}`, "v1")
	excluded.given(append(shop().only(mdTemplate, configTemplate), copyOf(md, canaryWorkers.name)))

	const values = `{mode: warn, monitoring: {serviceMonitor: true, alerts: true, dashboard: true}, %s}`
	s.installChart(fmt.Sprintf(values, ""))
	assert.Len(t, s.present(everything), len(everything))
	s.assertPodIsRestricted()
	s.startPod()
	for _, namespace := range []installer{s, excluded} {
		s.eventually("a fault draws a warning, and a change is recorded", func(c *assert.CollectT) {
			assert.NotEmpty(c, namespace.tryFault().warnings)
			assert.True(c, namespace.recorded())
		})
		namespace.tryFault().warned("cost-center must not be none", "the server")
	}
	s.create(provider.template("Machine", "v1", "unseen", "{disks: 9}"), client.DryRunAll).silent()

	trusted := must(injectedCAs(t.Context()))
	s.helm("upgrade", fmt.Sprintf(values, fmt.Sprintf("providerGroups: [%s], excludeNamespaces: [%s]", provider.group, excluded.ns))).exits(0)
	assert.Equal(t, trusted, must(injectedCAs(t.Context())), "an upgrade keeps the injected CA")
	provider.awaitAdoption("v1")
	s.eventually("the excluded namespace is left alone", func(c *assert.CollectT) {
		assert.Empty(c, excluded.tryFault().warnings)
		assert.False(c, excluded.recorded())
	})
	excluded.tryFault().silent()
	s.tryFault().warned("cost-center must not be none")
	excluded.await(canaryWorkers, admissible, "True", "Admitted")

	s.awaitRecordedDeletion()
	s.shell("helm uninstall capiguard --namespace default").exits(0)
	s.shell("kubectl wait --for=delete namespace/capiguard-system --timeout=" + patience.String()).exits(0)
	s.assertOnlyTombstonesAreLeftOf(everything)

	s.helm("install --dry-run=server", "{}").exits(0)
	s.shell("kubectl annotate crd " + tombstoneCRD + " meta.helm.sh/release-name-").exits(0) // As make undeploy leaves it.
	s.helm("install", "{}").exits(1, "cannot be imported")
	s.helm("install --take-ownership", "{}").exits(0)
	assert.NotEmpty(t, s.list(tombstone.Kind), "a new release takes the tombstones over")
}
