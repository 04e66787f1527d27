package startup

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

// args turns name=value into a list of extra arguments.
func args(settings ...string) string {
	var items []string
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		items = append(items, fmt.Sprintf("{name: %q, value: %q}", name, value))
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func component(name, more string, settings ...string) string {
	return "clusterConfiguration: {" + name + ": {extraArgs: " + args(settings...) + ", " + more + "}}\n"
}

func server(settings ...string) string  { return component("apiServer", "", settings...) }
func manager(settings ...string) string { return component("controllerManager", "", settings...) }
func kubelet(settings ...string) string {
	return "joinConfiguration: {nodeRegistration: {kubeletExtraArgs: " + args(settings...) + "}}\n"
}

// isUp is in the configuration of a cluster that is initialised.
const isUp = "# up\n"

// problemsIn has a line for each problem of a control plane's Machine.
func problemsIn(t *testing.T, version, config string) (lines []string) {
	node := Node{Version: version, IsControlPlane: true, ClusterIsUp: strings.Contains(config, isUp)}
	require.NoError(t, yaml.UnmarshalStrict([]byte(config), &node.Config))
	problems, err := Judge(node)
	require.NoError(t, err)
	for _, p := range problems {
		line := fmt.Sprintf("%s: %s %s. %s", p.Program, p.Setting, p.Fault, p.Cure)
		if p.Doubt != "" {
			line = "in doubt, as " + p.Doubt
		}
		if !p.Deprecated {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestSettingsThatAProgramRefuses(t *testing.T) {
	for _, test := range []struct{ version, config, want string }{
		{"v1.33.4", server("cloud-provider=external"), "kube-apiserver: the flag cloud-provider was removed in v1.33. Remove it"},
		{"v1.31.4", kubelet("container-runtime=remote"), "kubelet: the flag container-runtime does not exist. Remove it"},
		{"v1.34.3", kubelet("max-pod=50"), "the nearest name is max-pods"},
		{"v1.34.3", kubelet("--max-pods=50"), "the nearest name is max-pods"},
		{"v1.34.3", kubelet("node-labels=node-role.kubernetes.io/worker="), "node-role.kubernetes.io/worker in node-labels is one that"},
		{"v1.34.3", kubelet("node-labels=a=b/c"), "the label a in node-labels has a value that is not valid"},
		{"v1.34.3", kubelet("register-with-taints=a=b"), "takes a list such as key=value:NoSchedule"},
		{"v1.34.3", kubelet("eviction-hard=memory.available=1Gi"), "takes a list such as memory.available<100Mi"},
		{"v1.34.3", kubelet("feature-gates=kube:SidecarContainers=true"), "the feature gate kube:SidecarContainers does not exist"},
		{"v1.35.0", kubelet("pod-infra-container-image=pause"), "was removed in v1.35"},
		{"v1.34.3", manager("feature-gates=CSIMigrationAWS=true"), "kube-controller-manager: the feature gate CSIMigrationAWS does not exist"},
		{"v1.34.3", manager("node-monitor-grace-period=40"), "takes a duration, such as 40s. Add a unit"},
		{"v1.34.3", manager("controllers=*,tokencleanr"), "the nearest name is tokencleaner"},
		{"v1.34.3", manager("audit-log-path=-"), "move it to kube-apiserver"},
		{"v1.34.3", server("enable-admission-plugins=NodeRestriction,PodSecurityPolicy"), "the admission plugin PodSecurityPolicy in"},
		{"v1.34.3", server("enable-admission-plugins=NodeRestriction, PodSecurity"), "Remove the space"},
		{"v1.34.3", server("feature-gates=SidecarContainers=false"), "SidecarContainers is locked to true"},
		{"v1.34.3", server("feature-gates=SidecarContainers"), "takes a list of Name=true or Name=false"},
		{"v1.35.0", server("feature-gates=ClusterTrustBundleProjection=true"), "needs ClusterTrustBundle, which is off"},
		{"v1.30.3", server("emulated-version=1.30"), "comes only in v1.31"},
		{"v1.34.3", server("profilling={{ ds.meta_data.a }}"), "the nearest name is profiling"},
		{"v1.34.3", server("oidc-client-id=a", "oidc-groups-claim=a"), "needs the flag oidc-issuer-url"},
		{"v1.34.3", server("authorization-mode=Node,RBAC,Webhook"), "needs the flag authorization-webhook-config-file"},
		{"v1.34.3", server("authentication-config=/etc/kubernetes/pki/a", "oidc-client-id=a"), "may not be set with authentication-config"},
		{
			"v1.34.3", server("authentication-config=/etc/kubernetes/authn.yaml") + "files: [{path: /etc/kubernetes/authn.yaml}]",
			"names /etc/kubernetes/authn.yaml, which no volume mounts",
		},
		{"v1.34.3", component("apiServer", "extraVolumes: [{hostPath: /a, mountPath: /b}]", "audit-policy-file=/a/p"), "no volume mounts"},
		{"v1.34.3", server("audit-policy-file=/etc/kubernetes/pki-old/p"), "no volume mounts"},
		{"v1.34.3", "clusterConfiguration: {featureGates: {EtcdLearnerMode: true}}", "kubeadm: the feature gate EtcdLearnerMode was removed"},
		{"v1.36.0", "clusterConfiguration: {featureGates: {ControlPlaneKubeletLocalMode: true}}", "was removed in v1.36"},
		{"v1.34.3", kubelet("max-pod=5") + `preKubeadmCommands: ["if [ -f /run/kubeadm/kubeadm.yaml ]; then date; fi"]`, "does not exist"},
		{"v1.33.99", server("cloud-provider=external"), "was removed in v1.33"},
	} {
		t.Run(test.want, func(t *testing.T) {
			problems := problemsIn(t, test.version, test.config)
			require.Len(t, problems, 1)
			assert.Contains(t, problems[0], test.want)
		})
	}
}

const patched = "initConfiguration: {patches: {directory: /etc/patches}}\n"

func TestSettingsThatDrawNoWord(t *testing.T) {
	const audit = "audit-policy-file=/etc/audit/policy.yaml"
	for name, config := range map[string]string{
		"values that the node fills in":   kubelet("max-pods={{ ds.meta_data.pods }}", "node-labels=${LABELS}", "address=$${IP}"),
		"a value that sed fills in":       kubelet("max-pods=PODS") + `preKubeadmCommands: ["sed -i s/PODS/9/ /run/kubeadm/kubeadm.yaml"]`,
		"quotes that systemd strips":      kubelet(`register-with-taints=key="":NoSchedule`, `max-pods="50"`),
		"labels that a kubelet may set":   kubelet("node-labels=node.kubernetes.io/pool=a,topology.kubernetes.io/zone=b,example.com/c=,"),
		"a flag of Windows":               kubelet("windows-priorityclass=ABOVE_NORMAL_PRIORITY_CLASS"),
		"underscores in a name":           server("audit_log_maxage=30"),
		"a gate with its component":       server("feature-gates=kube:SidecarContainers=true"),
		"a lock in an emulated version":   server("emulated-version=1.32", "feature-gates=SidecarContainers=false"),
		"a deprecated flag":               server("enable-logs-handler=false"),
		"an audit webhook with no policy": server("audit-webhook-config-file=/etc/audit/webhook.yaml"),
		"a log that is not there yet":     server("audit-log-path=/var/log/audit.log"),
		"a file among the certificates":   server("encryption-provider-config=/etc/kubernetes/pki/encryption.yaml"),
		"a file in a mounted folder":      component("apiServer", "extraVolumes: [{hostPath: /x, mountPath: /etc/audit/}]", audit),
		"a file that is mounted itself":   component("apiServer", "extraVolumes: [{hostPath: /x, mountPath: /etc/audit/policy.yaml}]", audit),
		"a file that a patch may mount":   server(audit) + patched,
		"a program's own kubeconfig":      component("scheduler", "", "authentication-kubeconfig=/etc/kubernetes/scheduler.conf"),
		"an external cloud provider":      manager("cloud-provider=external", "cloud-config=/etc/kubernetes/azure.json"),
		"a whole set of OIDC flags":       server("oidc-issuer-url=${ISSUER}", "oidc-client-id=a", "oidc-ca-file=/etc/ssl/certs/ca.pem"),
	} {
		t.Run(name, func(t *testing.T) { assert.Empty(t, problemsIn(t, "v1.34.3", config)) })
	}
	assert.Empty(t, problemsIn(t, "v1.32.3", server("cloud-provider=external")))
}

func TestWhereANodeMayNotRunWhatWeSeeThereIsDoubt(t *testing.T) {
	bad := server("cloud-provider=external")
	for _, test := range []struct{ version, config, want string }{
		{"v1.34.3+vmware.1", bad, "this build may differ"},
		{"v1.34.3-eks-1-34-9", bad, "this build may differ"},
		{"v1.34.3", bad + patched, "a patch of kubeadm's"},
		{"v1.34.3", bad + patched + "files: [{path: /etc/patches/kube-apiserver0+json.yaml}]", "a patch of kubeadm's"},
		{"v1.34.3", bad + `preKubeadmCommands: ["sed -i /cloud-provider/d $CONFIG"]`, "a command names it"},
		{"v1.34.3", bad + `files: [{path: /fix, content: "#!/bin/sh\nyq -i . /run/kubeadm/kubeadm.yaml"}]`, "a command edits"},
		{"v1.34.3", bad + "files: [{path: /a.sh, contentFrom: {secret: {name: a}}}]\npreKubeadmCommands: [/a.sh]", "cannot read"},
		{"v1.34.3", isUp + strings.Replace(kubelet("max-pod=5"), "join", "init", 1), "only a cluster's first Machine"},
		{"v1.34.3", isUp + "clusterConfiguration: {featureGates: {EtcdLearnerMode: true}}", "only a cluster's first Machine"},
		{"v1.34.3", kubelet("node-labels=kubernetes.io/role=a") + "bootCommands: [envsubst </etc/kubeadm.yml, ls /etc/kubernetes]", "edits"},
		{"v1.34.99", server("feature-gates=AddedInAPatch=true"), "a later patch release may have added it"},
	} {
		t.Run(test.want, func(t *testing.T) {
			problems := problemsIn(t, test.version, test.config)
			require.Len(t, problems, 1)
			assert.Regexp(t, "^in doubt, as .*"+test.want, problems[0])
		})
	}
	assert.NotContains(t, problemsIn(t, "v1.34.3", bad+patched+"files: [{path: /etc/patches/etcd.yaml}]")[0], "in doubt")
}

func TestAWorkerReadsOnlyItsJoinConfiguration(t *testing.T) {
	node := Node{Version: "v1.34.3"}
	require.NoError(t, yaml.Unmarshal([]byte(server("nonsense=1")+strings.Replace(kubelet("max-pod=5"), "join", "init", 1)), &node.Config))
	problems, err := Judge(node)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestAVersionWithNoTableIsNotJudged(t *testing.T) {
	for _, version := range []string{"v1.29.0", "v1.99.0", "v2.34.0", "", "${VERSION}"} {
		node := Node{Version: version}
		require.NoError(t, yaml.Unmarshal([]byte(kubelet("max-pod=5")), &node.Config))
		_, err := Judge(node)
		assert.ErrorIs(t, err, ErrNoTable, version)
	}
}

func TestNoProblemQuotesAValue(t *testing.T) {
	const secret = "hunter2-hunter2"
	for program, flags := range tables()[0].Flags {
		for name := range flags {
			setting := name + "=" + secret
			config := map[Program]string{
				APIServer: server(setting), ControllerManager: manager(setting), Scheduler: component("scheduler", "", setting),
				Kubelet: kubelet(setting),
			}[program]
			if sortOfChoice[name] == "" { // Those take names.
				assert.NotContains(t, fmt.Sprint(problemsIn(t, tables()[0].Version, config)), secret, name)
			}
		}
	}
}

func TestThereIsATableForEachMinorVersionAndTheyAreSmall(t *testing.T) {
	heap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	before := heap()
	all := readTables()
	size := heap() - before
	t.Logf("%d tables take %d KiB", len(all), size>>10)
	assert.Less(t, size, uint64(3<<20))
	for i, table := range all {
		assert.EqualValues(t, 30+i, table.release.Minor())
		for _, sort := range sortOfChoice {
			assert.NotEmpty(t, table.Names[sort], "%s in %s", sort, table.Version)
		}
	}
}
