package history_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

const (
	kubeadm       = "spec.kubeadmConfigSpec"
	apiServerArgs = kubeadm + ".clusterConfiguration.apiServer.extraArgs"
	sortedArgs    = `[{"name":"audit-log-path","value":"-"},{"name":"profiling","value":"false"}]`
	unsortedArgs  = `[{"name":"profiling","value":"false"},{"name":"audit-log-path","value":"-"}]`
)

func TestAKubeadmChangeRollsOnlyWhatClusterAPICompares(t *testing.T) {
	const none history.Effect = ""
	for _, test := range []struct {
		name, path, from, to string
		want                 history.Effect
	}{
		{"a file rolls", "files", `null`, `[{"path":"/etc/motd","content":"hello"}]`, history.Rollout},
		{"the order of commands rolls", "preKubeadmCommands", `["a","b"]`, `["b","a"]`, history.Rollout},
		{"a field that our types lack rolls", "future", `null`, `true`, history.Rollout},
		{"another format rolls", "format", `null`, `"ignition"`, history.Rollout},
		{"no taints in place of kubeadm's own rolls", "joinConfiguration.nodeRegistration.taints", `null`, `[]`, history.Rollout},
		{"the order of the API server's arguments rolls", "clusterConfiguration.apiServer.extraArgs", sortedArgs, unsortedArgs, history.Rollout},
		{"the order of a joining kubelet's arguments rolls", "joinConfiguration.nodeRegistration.kubeletExtraArgs", sortedArgs, unsortedArgs,
			history.Rollout},

		{"initConfiguration alone does not roll", "initConfiguration.nodeRegistration.name", `null`, `"first"`, history.InPlace},
		{"the order of the first kubelet's arguments does not roll", "initConfiguration.nodeRegistration.kubeletExtraArgs", sortedArgs,
			unsortedArgs, history.InPlace},
		{"DNS does not roll", "clusterConfiguration.dns.imageTag", `null`, `"v1.12.0"`, history.InPlace},
		{"the endpoint does not roll", "clusterConfiguration.controlPlaneEndpoint", `null`, `"shop.example:6443"`, history.InPlace},
		{"discovery does not roll", "joinConfiguration.discovery.file.kubeConfigPath", `null`, `"/etc/join"`, history.InPlace},
		{"the health check timeout does not roll", "joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds", `null`, `300`,
			history.InPlace},
		{"spelling out the default format does not roll", "format", `null`, `"cloud-config"`, history.InPlace},
		{"spelling out the default pull policy does not roll", "joinConfiguration.nodeRegistration.imagePullPolicy", `null`, `"IfNotPresent"`,
			history.InPlace},
		{"spelling out the implied feature gate does not roll", "clusterConfiguration.featureGates.ControlPlaneKubeletLocalMode", `null`,
			`true`, history.InPlace},

		{"an empty list is no change", "files", `null`, `[]`, none},
		{"empty objects are no change", "clusterConfiguration", `null`, `{"apiServer":{},"etcd":{}}`, none},
	} {
		t.Run(test.name, func(t *testing.T) {
			first := create(t, kcp().set(kubeadm+"."+test.path, test.from))
			_, result := admit(t, first, first.set(kubeadm+"."+test.path, test.to))
			if test.want == none {
				assert.Zero(t, result)
				return
			}
			assert.Equal(t, []history.Entry{{
				Revision: 2, Time: morning, User: "ana", Manager: "kubectl-edit", Effect: test.want, AlsoChanged: []string{kubeadm},
			}}, withoutPriors(result.Added...))
		})
	}
}

func TestNoBootstrapContentReachesTheAnnotation(t *testing.T) {
	secrets := func(word string) string {
		return `{"files":[{"path":"/etc/key","content":"` + word + `"}],"users":[{"name":"ops","passwd":"` + word +
			`"}],"preKubeadmCommands":["login ` + word + `"]}`
	}
	o := create(t, kcp().set(kubeadm, secrets("hunter2-first")))
	o = update(t, o, o.set(kubeadm, secrets("hunter2-second")))
	missed := o.set(kubeadm, secrets("hunter2-third"))
	o = update(t, missed, missed.set("spec.version", `"v1.35.0"`))

	assert.Equal(t, "4", o.counter())
	assert.NotContains(t, o.text(), "hunter2")
}

func TestAWriteThroughV1beta1(t *testing.T) {
	stored := create(t, kcp().set(apiServerArgs, unsortedArgs))
	shown := stored.set(apiServerArgs, sortedArgs)

	t.Run("is itself the rollout when it sorts the arguments", func(t *testing.T) {
		second, result := admit(t, shown, shown, converted, by("ben"))
		assert.Equal(t, []history.Entry{{
			Revision: 2, Time: morning, User: "ben", Manager: "kubectl-edit", Effect: history.Rollout, AlsoChanged: []string{kubeadm},
		}}, withoutPriors(result.Added...))

		_, again := admit(t, second, second, converted)
		assert.Zero(t, again)
	})
	t.Run("does not hide another change that got past us", func(t *testing.T) {
		missed := shown.set(kubeadm+".preKubeadmCommands", `["true"]`)
		_, result := admit(t, missed, missed, converted)
		require.Len(t, result.Added, 1)
		assert.True(t, result.Added[0].Unobserved)
	})
	t.Run("is the only excuse for an old object in another order", func(t *testing.T) {
		_, result := admit(t, shown, shown)
		require.Len(t, result.Added, 1)
		assert.True(t, result.Added[0].Unobserved)
		assert.Equal(t, history.Rollout, result.Added[0].Effect)
	})
}
