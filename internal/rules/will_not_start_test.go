package rules

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/graph"
)

const (
	inTreeFlag = `spec: {kubeadmConfigSpec: {clusterConfiguration: {apiServer: {extraArgs: [{name: cloud-provider, value: external}]}}}}`
	misspelt   = `{joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: max-pod, value: "50"}]}}}`
	pauseImage = `{joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: pod-infra-container-image, value: pause}]}}}`
	atKubelet  = "joinConfiguration.nodeRegistration.kubeletExtraArgs[0]"
)

func TestWillNotStart(t *testing.T) {
	const atServer = " spec.kubeadmConfigSpec.clusterConfiguration.apiServer.extraArgs[0]"
	old, initFlag := classic.with(kcp, inTreeFlag, versionAt("v1.32.3")), `spec: {kubeadmConfigSpec: {initConfiguration:
  {nodeRegistration: {kubeletExtraArgs: [{name: max-pod, value: "50"}]}}}}`
	initialised := classic.with(kcp, `status: {initialization: {controlPlaneInitialized: true}}`)
	reviewOf(t, WillNotStart, []scenario{
		{name: "the example starts", applied: classic},
		{name: "a flag is right at its version", live: old, applied: old},
		{
			name: "an upgrade keeps a flag that is gone", live: old, applied: old.just(kcp, versionAt("v1.33.4")),
			want: []string{"error on " + kcp + atServer},
			says: "kube-apiserver v1.33.4 will not start: the flag cloud-provider was removed in v1.33 (in apiServer.extraArgs). Remove it",
		},
		{
			name: "a template is edited under its owner", live: classic, applied: classic.just(configTemplate, machines(misspelt)),
			want: []string{"error on " + md + " spec.template.spec." + atKubelet}, says: "of KubeadmConfigTemplate shop-workers",
		},
		{
			name: "so is one in v1beta1", live: classic, want: []string{"error on " + md + " spec.template.spec." + atKubelet},
			applied: classic.just(configTemplate, "apiVersion: bootstrap.cluster.x-k8s.io/v1beta1",
				machines(`{joinConfiguration: {nodeRegistration: {kubeletExtraArgs: {max-pod: "50"}}}}`)),
		},
		{name: "a template that nothing uses has no version", applied: classic.just(configTemplate, machines(misspelt))},
		{
			name: "workers are upgraded over their template", live: classic.with(configTemplate, machines(pauseImage)),
			applied: classic.just(md, workersAt("v1.35.0")), want: []string{"error on " + md + " spec.template.spec." + atKubelet},
		},
		{
			name: "a MachinePool's config is judged", live: classic, applied: pool.with("KubeadmConfig spot", "spec: "+misspelt),
			want: []string{"error on MachinePool spot spec." + atKubelet},
		},
		{name: "a config that may not be read is skipped", live: classic.and(pool), applied: pool[:1], unreadable: "KubeadmConfig"},
		{
			name: "a new cluster reads initConfiguration", applied: classic.with(kcp, initFlag),
			want: []string{"error on " + kcp + " spec.kubeadmConfigSpec.initConfiguration.nodeRegistration.kubeletExtraArgs[0]"},
		},
		{
			name: "one that is up does not", live: initialised, applied: classic.just(kcp, initFlag),
			want: []string{"warning on " + kcp + " spec.kubeadmConfigSpec.initConfiguration.nodeRegistration.kubeletExtraArgs[0]"},
		},
	})
}

func TestOnlyAWriteThatBringsASettingInIsRefused(t *testing.T) {
	broken := classic.with(kcp, inTreeFlag).with(configTemplate, machines(misspelt))
	for name, test := range map[string]struct {
		written        objects
		found, refused int
	}{
		"a scale":               {written: broken.just(kcp, replicas(5))},
		"a label":               {written: broken.just(md, `spec: {template: {metadata: {labels: {a: b}}}}`)},
		"a write of a Cluster":  {written: broken.just(shop, zones)},
		"a repair":              {written: classic.just(kcp)},
		"a patch release":       {broken.just(kcp, versionAt("v1.34.4")), 1, 0},
		"an edit beside it":     {broken.just(configTemplate, machines(`{preKubeadmCommands: [date]}`)), 1, 0},
		"a second bad setting":  {broken.just(kcp, `spec: {kubeadmConfigSpec: `+misspelt+`}`), 2, 1},
		"a new user of the old": {broken.just(md, named("more")), 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			live := graph.NewSet(broken...)
			var found, refused int
			for _, f := range Write(t.Context(), live, must(live.Get(t.Context(), graph.KeyOf(test.written[0]))), test.written[0]).Findings {
				if f.Reason == WillNotStart {
					found++
				}
				if Refuses(f) && f.Excuse == "" {
					refused++
				}
			}
			assert.Equal(t, []int{test.found, test.refused}, []int{found, refused})
		})
	}
}

func TestWhatNoTableCoversIsNamed(t *testing.T) {
	for words, applied := range map[string]objects{
		"v1.99, for which capiguard has no table": classic.just(kcp, versionAt("v1.99.0")),
		"the settings of a TalosConfigTemplate":   classic.just(md, machines(`{bootstrap: {configRef: {kind: TalosConfigTemplate}}}`)),
	} {
		report := Review(t.Context(), Change{Live: graph.NewSet(classic...), Applied: applied})
		require.Len(t, report.NotCovered, 1)
		require.ErrorContains(t, report.NotCovered[0].Err, words)
		assert.Empty(t, report.Skipped)
	}
}

func TestWhatStandsInTheWayOfAnUpgrade(t *testing.T) {
	old := classic.with(kcp, inTreeFlag, versionAt("v1.32.3")).with(md, workersAt("v1.32.3")).with(configTemplate, machines(pauseImage))
	for name, test := range map[string]struct {
		live   objects
		owner  string
		target int
		want   []string
	}{
		"nothing":                          {classic, kcp, 36, nil},
		"a flag, at the first minor":       {old, kcp, 35, []string{"error WillNotStart: .*kube-apiserver v1.33 will not start"}},
		"a deprecation before the removal": {old, md, 34, []string{"warning DeprecatedSetting: .*kubelet v1.34 still starts"}},
		"the removal, and no deprecation":  {old, md, 35, []string{"error WillNotStart: .*kubelet v1.35 will not start"}},
		"workers that hold up the next step": {
			classic.with(md, workersAt("v1.31.4")), md, 35, []string{"error VersionSkew: .*before that goes to v1.35"},
		},
		"workers that hold up a later one": {
			classic.with(md, workersAt("v1.33.4")), md, 37, []string{"warning VersionSkew: .*before that goes to v1.37"},
		},
		"a vendor's build stays one": {old.with(kcp, versionAt("v1.32.3+vmware.1")), kcp, 33, []string{"warning WillNotStart: "}},
		"what is silenced":           {old.with(kcp, ignoring("WillNotStart")), kcp, 35, nil},
	} {
		t.Run(name, func(t *testing.T) {
			findings := Upgrade(t.Context(), graph.NewSet(test.live...), test.live.get(test.owner), test.target, nil).Findings
			require.Len(t, findings, len(test.want))
			for i, f := range findings {
				assert.Regexp(t, test.want[i], string(f.Severity)+" "+f.String())
			}
		})
	}
}

func TestATopologyIsRenderedForEachMinorOnTheWay(t *testing.T) {
	live := classy.with(depotKCP, inTreeFlag, versionAt("v1.32.3"))
	var versions []string
	report := Upgrade(t.Context(), graph.NewSet(live...), live.get(depotKCP), 34,
		func(_, _ *unstructured.Unstructured, version string) (Nodes, error) {
			versions = append(versions, version)
			return Nodes{Owner: classy.get(depotKCP)}, nil // A patch drops the flag.
		})
	assert.Empty(t, report.Findings)
	assert.Equal(t, []string{"v1.33.0", "v1.34.0"}, versions)
}
