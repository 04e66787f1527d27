package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/report"
)

func TestCheckFindsEachFaultBeforeAnythingExistsAndStoresNothing(t *testing.T) {
	s := parallel(t)
	s.kubectl(shop(), "capiguard", "check").exits(0, "Checked 2 objects: 2 admitted, 0 denied, 0 unchecked; 0 errors, 0 warnings.")

	// The capacity block's denial names a field that is not in the file, so it points at the object.
	lines := []string{"sshKeyName: old-laptop", "throughput: 50", "", "", "cost-center: none", "cost-center: none", ""}
	for i, f := range faults {
		file := shop().with(f.changed, f.patch)
		o := s.check(file, "-o", "json").exits(1).reportOn(f.owner)
		assert.Equal(t, "Denied", o.Verdict, f.name)
		require.NotEmpty(t, o.Findings, f.name)
		assert.Contains(t, o.Findings[0].Message, f.words)
		assert.Equal(t, f.reason, string(o.Findings[0].Reason))
		at, culprit := o.Findings[0].Location, file.only(f.changed).String()
		assert.Contains(t, at.Text, lines[i], f.name)
		assert.Equal(t, at.Text, strings.TrimSpace(strings.Split(file.String(), "\n")[at.Line-1]))
		assert.GreaterOrEqual(t, at.Line, lineOf(file, culprit), f.name)
		assert.Less(t, at.Line, lineOf(file, culprit)+strings.Count(culprit, "\n"), f.name)
	}

	for _, kind := range []schema.GroupVersionKind{
		capi.Cluster, kcp.kind, md.kind, capi.Machine, awsKind("AWSMachine"), mdTemplate.kind, bootstrapKind("KubeadmConfig"),
		configTemplate.kind,
	} {
		assert.Empty(t, s.list(kind), kind.Kind)
	}
}

func TestCheckGivesAllFindingsAtOnceInAFixedOrder(t *testing.T) {
	s := parallel(t)
	file := shop().with(kcpTemplate, badKey).with(mdTemplate, badKey).with(configTemplate, badUser).with(md, unbilledMD)
	for range 2 {
		var got []string
		for _, o := range s.check(file, "-o", "json").exits(1).report().Objects {
			for _, f := range o.Findings {
				got = append(got, o.Name+" "+string(f.Reason))
			}
		}
		assert.Equal(t, []string{"shop-cp InfrastructureDenied", "shop-workers InfrastructureDenied", "shop-workers BootstrapDenied",
			"shop-workers MachineDenied"}, got)
		slices.Reverse(file)
	}
}

func TestCheckProbesForAMissingNamespaceInAStandIn(t *testing.T) {
	long(t)
	like := parallel(t)
	like.label("team", like.ns)
	s := &sandbox{t: t, ns: unique("absent")}
	declared := func(team string) manifests {
		return parse(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {house-rules: "on", team: %s}}}`, s.ns, team))
	}
	forbidden := shop().with(kcpTemplate, badKey)

	s.check(forbidden).exits(0, "warning: the namespace "+s.ns+" does not exist yet, so its machines were tried in default",
		"Not covered: policies, webhooks and quotas that pick the namespace by its name or labels")
	s.check(shop().with(kcpTemplate, faults[1].patch)).exits(1, tooSlow)
	s.check(topology().with(depot, throughput(50))).exits(1, "(control plane)", "(pool pool-a)", tooSlow)
	s.check(append(declared(like.ns), forbidden...)).exits(1, "were tried in "+like.ns, "sshKeyName must be one of")
	s.check(forbidden, "--stand-in-namespace", like.ns).exits(1, "sshKeyName must be one of")
	s.check(append(declared("other"), forbidden...), "--stand-in-namespace", like.ns).
		exits(3, "the refusal may hold only in the namespace "+like.ns)
	s.check(shop(), "--stand-in-namespace", "nowhere").exits(3, "the namespace nowhere does not exist")

	like.given(shop().only(mdTemplate))
	s.check(shop().without(mdTemplate), "--stand-in-namespace", like.ns).exits(1, "AWSMachineTemplate shop-workers is neither")
	err := env.Client.Get(t.Context(), client.ObjectKey{Name: s.ns}, declared("")[0])
	assert.True(t, apierrors.IsNotFound(err), "the namespace is not made")
}

func TestCheckTakesTheInputOverWhatIsLiveAndReadsTheRest(t *testing.T) {
	s := parallel(t)
	s.givenDespite(append(workersInCluster().with(mdTemplate, badKey), copyOf(md, "batch"), copyOf(mdTemplate, "good")))

	s.check(shop().only(md)).exits(1, "sshKeyName must be one of")
	s.check(shop().with(md, pointMD("good")).only(md)).exits(0)
	replaced := shop().with(mdTemplate, annotated("kustomize.toolkit.fluxcd.io/force", "enabled"))
	s.check(replaced.only(mdTemplate)).exits(0, "Admitted   MachineDeployment "+s.ns+"/batch", "3 admitted")

	changed := replaced.with(configTemplate, badUser).only(mdTemplate, configTemplate)
	s.check(changed).exits(1, "Denied     MachineDeployment "+s.ns+"/batch", "Denied     MachineDeployment "+s.ns+"/shop-workers",
		"must be ssh-ed25519 keys")
	s.check(manifests{copyOf(mdTemplate, "spare", badKey)}).exits(0, "warning: ", "nothing refers to it yet", "sshKeyName must be one of")
}

func TestCheckSaysWhereTheWebhookWouldLetADenialThrough(t *testing.T) {
	s := parallel(t)
	const onlyWarned = "an apply would only draw a warning, because "
	forbidden := workers().with(mdTemplate, badKey)
	assert.NotContains(t, s.check(forbidden).exits(1, "sshKeyName must be one of").stdout, onlyWarned)
	s.check(forbidden.with(md, mode("warn"))).exits(1, onlyWarned+"capiguard.io/preflight is warn on MachineDeployment shop-workers")

	s.givenDespite(forbidden)
	s.check(forbidden.with(md, tier("batch"))).exits(1, onlyWarned+"it was not admitted before this change either")
}

func TestCheckSuggestsTheNearestNameForAReferenceToNothing(t *testing.T) {
	s := parallel(t)
	s.given(manifests{copyOf(mdTemplate, "large-workers")})

	file := shop().with(md, pointMD("shop-wrokers")).with(kcp, pointKCP("unheard-of"))
	s.check(file).exits(1,
		atLineOf(file, "shop-wrokers")+"AWSMachineTemplate shop-wrokers is neither in the input nor in the cluster; did you mean shop-workers?",
		"AWSMachineTemplate unheard-of is neither in the input nor in the cluster\n")
	s.check(shop().with(md, pointMD("large-worker"))).exits(1, "did you mean large-workers?")
	s.check(shop().with(md, `spec: {template: {spec: {infrastructureRef: {kind: AWSMachine}}}}`)).
		exits(1, "did you mean the kind AWSMachineTemplate?")
	s.check(shop().with(md, `spec: {template: {spec: {infrastructureRef: {kind: AwsMachneTemplate}}}}`)).
		exits(1, "did you mean AWSMachineTemplate.")
	s.check(shop().with(md, `kind: MachineDeploymnet`)).exits(3, "the API server has no such kind")
}

func TestCheckJudgesAnOwnerWithItsDefaultsAndInV1beta1(t *testing.T) {
	s := parallel(t)
	s.policy("machines", "object.spec.version.startsWith('v') && 'cluster.x-k8s.io/cluster-name' in object.metadata.labels", "not defaulted")
	s.check(shop().with(kcp, `spec: {version: 1.34.3}`).with(md, `spec: {template: {spec: {version: 1.34.3}}}`)).exits(0, "2 admitted")

	file := published(publishedByAWS(t, "cluster-template.yaml"))
	s.check(file).exits(0, "0 denied, 0 unchecked; 0 errors, 0 warnings")
	s.check(append(shop().without(md), patched(oldStyleMD(), unbilledMD))).exits(1, "cost-center must not be none", "| cost-center: none")
	s.check(verbatim(strings.ReplaceAll(string(file), `sshKeyName: "ops"`, "sshKeyName: old-laptop"))).
		exits(1, "2 denied", "| sshKeyName: old-laptop")
}

// It runs alone, because -A probes in every test's namespace.
func TestCheckAuditsWhatIsLive(t *testing.T) {
	s, other := alone(t), alone(t)
	s.givenDespite(shop().with(cluster, pausedCluster).with(kcpTemplate, badKey))
	other.given(workers().without(mdTemplate))

	s.check(nil, "md/shop-workers").exits(0, "Checked 1 object: 1 admitted")
	s.check(nil, "kcp", "shop-cp").exits(1, "sshKeyName must be one of")
	s.check(nil, "cluster/shop").exits(1, "Checked 2 objects: 1 admitted, 1 denied")
	s.check(nil, "md/absent").exits(2, `"absent" not found`)

	all := s.check(nil, "-A", "-o", "json").exits(1, "AWSMachineTemplate shop-workers does not exist").report().Objects
	var denied []string
	for _, o := range all {
		if o.Verdict == "Denied" && (o.Namespace == s.ns || o.Namespace == other.ns) {
			denied = append(denied, o.Title())
		}
	}
	assert.ElementsMatch(t, []string{"KubeadmControlPlane " + s.ns + "/shop-cp", "MachineDeployment " + other.ns + "/shop-workers"}, denied)
	assert.Contains(t, all, report.Object{Kind: "MachineDeployment", Namespace: s.ns, Name: "shop-workers", Cluster: "shop",
		Verdict: "Admitted"})
}
