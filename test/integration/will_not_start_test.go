package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/rules"
)

func extraArg(program, name, value string) string {
	return fmt.Sprintf(`spec: {kubeadmConfigSpec: {clusterConfiguration: {%s: {extraArgs: [{name: %s, value: %q}]}}}}`, program, name, value)
}

func kubeletArg(name, value string) string {
	const form = `spec: {template: {spec: {joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: %s, value: %q}]}}}}}`
	return fmt.Sprintf(form, name, value)
}

func shopAt(version string) manifests {
	return shop().with(kcp, `spec: {version: `+version+`}`).with(md, `spec: {template: {spec: {version: `+version+`}}}`)
}

func TestASettingThatStopsANodeIsRefusedAtTheApplyAndFailsCheck(t *testing.T) {
	long(t)
	const authn = "/etc/kubernetes/authn.yaml"
	kubeadmGate := func(name string) string {
		return `spec: {kubeadmConfigSpec: {clusterConfiguration: {featureGates: {` + name + `: true}}}}`
	}
	type change struct {
		object                  id
		patch, program, setting string
	}
	for version, changes := range map[string][]change{
		"v1.31.4": {{configTemplate, kubeletArg("container-runtime", "remote"), "kubelet", "container-runtime"}},
		"v1.33.4": {{kcp, extraArg("apiServer", "cloud-provider", "external"), "kube-apiserver", "cloud-provider"}},
		"v1.34.3": {
			{configTemplate, kubeletArg("max-pod", "50"), "kubelet", "max-pod"},
			{configTemplate, kubeletArg("node-labels", "node-role.kubernetes.io/worker="), "kubelet", "node-role.kubernetes.io/worker"},
			{kcp, extraArg("controllerManager", "feature-gates", "CSIMigrationAWS=true"), "kube-controller-manager", "CSIMigrationAWS"},
			{kcp, extraArg("controllerManager", "node-monitor-grace-period", "40"), "kube-controller-manager", "node-monitor-grace-period"},
			{kcp, extraArg("apiServer", "enable-admission-plugins", "NodeRestriction,PodSecurityPolicy"), "kube-apiserver", "PodSecurityPolicy"},
			{kcp, kubeadmGate("EtcdLearnerMode"), "kubeadm", "EtcdLearnerMode"},
			{kcp, extraArg("apiServer", "authentication-config", authn), "kube-apiserver", authn},
		},
		"v1.36.0": {{kcp, kubeadmGate("ControlPlaneKubeletLocalMode"), "kubeadm", "ControlPlaneKubeletLocalMode"}},
	} {
		t.Run(version, func(t *testing.T) {
			s := parallel(t)
			s.given(shopAt(version))
			s.await(cluster, rules.ConditionType, metav1.ConditionTrue, rules.ReasonConsistent)
			for _, c := range changes {
				says := c.program + " " + version + " will not start"
				s.edit(c.object, c.patch).refused("WillNotStart: ", says, c.setting)
				file := shopAt(version).with(c.object, c.patch)
				out := s.check(file, "-o", "json").exits(1, says, c.setting).report()
				for _, object := range out.Objects {
					for _, f := range object.Findings {
						assert.InDelta(t, lineOf(file, c.setting), f.Location.Line, 1, "the name and the value have a line each")
					}
				}
			}
		})
	}
}

func TestAClusterThatHasABadSettingShowsItAndCanBeScaledLabelledAndMended(t *testing.T) {
	s := parallel(t)
	s.given(shop())
	s.await(md, admissible, metav1.ConditionTrue, "Admitted") // The server finds a template's owners in its cache.
	s.edit(md, mode("warn")).silent()
	s.edit(configTemplate, kubeletArg("max-pod", "50")).warned("WillNotStart: ", "Allowed because")
	s.edit(md, mode("enforce")).silent()
	assertHolds(t, s.await(cluster, rules.ConditionType, metav1.ConditionFalse, "WillNotStart").Message, "the nearest name is max-pods")
	s.plugin("status cluster/shop").exits(1, "Blocked", "WillNotStart")
	s.check(nil, "cluster/shop").exits(1, "kubelet v1.34.3 will not start")
	s.check(nil, "cluster/shop", "--ignore", "WillNotStart").exits(0)
	s.edit(md, `spec: {replicas: 3}`).silent()
	s.edit(md, tier("batch")).silent()
	s.edit(configTemplate, kubeletArg("max-pods", "50")).allowed()
	s.await(cluster, rules.ConditionType, metav1.ConditionTrue, rules.ReasonConsistent)
	s.plugin("undo kubeadmconfigtemplate/shop-workers").exits(1, "will not start")

	s.edit(kcp, mode("warn")).silent()
	s.edit(kcp, extraArg("apiServer", "cloud-provider", "external")).warned("WillNotStart: ")
	s.edit(kcp, mode("enforce")).silent()
	s.await(cluster, rules.ConditionType, metav1.ConditionFalse, "WillNotStart")
	s.edit(kcp, `spec: {replicas: 5}`).silent()
	s.edit(kcp, `spec: {version: v1.34.4}`).warned("it had this fault before")
	s.edit(kcp, extraArg("apiServer", "profiling", "false")).allowed()
	s.plugin("undo kcp/shop-cp").exits(1, "will not start", "--force")
	s.plugin("undo kcp/shop-cp --force").exits(0)
}

func TestATopologyIsJudgedAtTheVersionThatItsNodesWillRun(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	worker := configTemplate.named("standard-worker")
	file := topology().with(worker, kubeletArg("pod-infra-container-image", "pause"))
	s.given(file)
	s.await(depot, "TopologyReconciled", metav1.ConditionTrue, "ReconcileSucceeded")
	// Cluster API refuses an upgrade of a control plane that is not up yet, unless told not to.
	const upgrade = `{metadata: {annotations: {unsafe.topology.cluster.x-k8s.io/disable-update-version-check: "true"}},
		spec: {topology: {version: v1.35.0}}}`
	const says = "kubelet v1.35.0 will not start"
	s.pool()
	s.edit(depot, upgrade).refused("the pool pool-a of Cluster depot", says, "KubeadmConfigTemplate standard-worker")
	s.check(file.with(depot, upgrade)).exits(1, says)
	s.check(nil, "--target-version", "v1.36").exits(1, "kubelet v1.35 will not start")
	s.check(nil, "--target-version", "v1.34").exits(0, "pod-infra-container-image is deprecated")

	const deferred = `{class: general, name: pool-a, replicas: 1, metadata: {annotations: {topology.cluster.x-k8s.io/defer-upgrade: ""}}}`
	s.edit(depot, pools(deferred)).allowed()
	s.check(file.with(depot, pools(deferred), upgrade), "--ignore", "VersionSkew").exits(0)
	s.edit(depot, upgrade, client.DryRunAll).allowed()
}

func TestATemplateInV1Beta1IsRefusedAfterItsOwner(t *testing.T) {
	s := parallel(t)
	s.given(shop().without(configTemplate))
	s.eventually("the server's cache has the pool", func(c *assert.CollectT) { assert.NotZero(c, conditionOf(s.get(md), admissible)) })
	s.create(copyOf(configTemplate, configTemplate.name, "apiVersion: bootstrap.cluster.x-k8s.io/v1beta1",
		`spec: {template: {spec: {joinConfiguration: {nodeRegistration: {kubeletExtraArgs: {max-pod: "50"}}}}}}`)).refused("will not start")
}

func TestAFleetIsJudgedForATargetVersion(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shopAt("v1.32.3").with(cluster, `metadata: {labels: {env: prod}}`).with(kcp, extraArg("apiServer", "cloud-provider", "external")))
	s.check(nil).exits(0)
	s.check(nil, "-l", "env=prod", "--target-version", "v1.36").exits(1, "kube-apiserver v1.33 will not start", "before that goes to v1.36")
	s.check(nil, "-l", "env=test", "--target-version", "v1.36").exits(2, "no Cluster has the labels env=test")
	s.check(nil, "--target-version", "v1.99").exits(2, "no table")
}
