package rules

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
)

func warningOn(title, field string) []string { return []string{"warning on " + title + " " + field} }

func TestNoCapacityLeft(t *testing.T) {
	limits := func(limits string) string { return `spec: {rollout: {strategy: {rollingUpdate: {` + limits + `}}}}` }
	roll, all := machines(`{infrastructureRef: {name: next}}`), limits(`maxSurge: 0, maxUnavailable: 2`)
	rolling := classic.with(md, `status: {upToDateReplicas: 1}`)
	const field = "spec.rollout.strategy.rollingUpdate.maxUnavailable"
	want := warningOn(md, field)
	reviewOf(t, NoCapacityLeft, []scenario{
		{name: "a new template may take both Machines", live: classic, applied: classic.just(md, roll, all), want: want, says: "all its 2"},
		{name: "a surge does not help", live: classic, applied: classic.just(md, roll, limits(`maxSurge: 2, maxUnavailable: 100%`)), want: want},
		{name: "the strategy was there before", live: classic.with(md, all), applied: classic.just(md, roll, all), want: want},
		{name: "the strategy changes in mid-rollout", live: rolling, applied: rolling.just(md, all), want: want},
		{name: "a topology's pool", live: classy, applied: classy.just(depotMD, roll, all), want: warningOn(depotMD, field)},
		{name: "one Machine stays", live: classic, applied: classic.just(md, roll, all, replicas(3))},
		{name: "a percentage is rounded down", live: classic, applied: classic.just(md, roll, limits(`maxUnavailable: 99%`))},
		{name: "nothing rolls", live: classic, applied: classic.just(md, all)},
		{name: "a pool of one has no choice", live: classic, applied: classic.just(md, roll, all, replicas(1))},
		{name: "a new pool has nothing to lose", live: classic.without(md), applied: classic.just(md, all)},
		{name: "nor has an empty one", live: classic.with(md, replicas(0)), applied: classic.just(md, roll, all)},
		{name: "OnDelete waits", live: classic, applied: classic.just(md, roll, all, `spec: {rollout: {strategy: {type: OnDelete}}}`)},
	})
}

func TestQuorumAtRisk(t *testing.T) {
	const joining = `status: {replicas: 2, upToDateReplicas: 1}`
	single, revert := classic.with(kcp, replicas(1), joining), versionAt("v1.34.2")
	reverted := func(name string, patches ...string) scenario {
		live := single.with(kcp, patches...)
		return scenario{name: name, live: live, applied: live.just(kcp, revert)}
	}
	topology, want := classy.with(depotKCP, replicas(1), joining), warningOn(kcp, "spec.replicas")
	reviewOf(t, QuorumAtRisk, []scenario{
		{name: "it is reverted while its second Machine starts", live: single, applied: single.just(kcp, revert), want: want, says: "etcd"},
		{name: "it changes again", live: single, applied: single.just(kcp, `spec: {kubeadmConfigSpec: {preKubeadmCommands: [a]}}`), want: want},
		{name: "a topology's", live: topology, applied: topology.just(depotKCP, revert), want: warningOn(depotKCP, "spec.replicas")},
		{name: "the change is in place", live: single, applied: single.just(kcp, `spec: {machineTemplate: {metadata: {labels: {a: b}}}}`)},
		{name: "nothing changes", live: single, applied: single.just(kcp)},
		reverted("it is at rest", `status: {replicas: 1}`),
		reverted("the second Machine was never made", `status: {replicas: 1, upToDateReplicas: 0}`),
		reverted("it has three Machines", replicas(3), `status: {replicas: 4}`),
		reverted("etcd is external", `spec: {kubeadmConfigSpec: {clusterConfiguration: {etcd: {external: {endpoints: [a]}}}}}`),
	})
}

const (
	leastSize  = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size"
	mostSize   = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size"
	autoscaled = `metadata: {annotations: {` + leastSize + `: "1", ` + mostSize + `: "9"}}`
)

func TestReplicasFightAutoscaler(t *testing.T) {
	entry := func(fields string) objects {
		return classy.just(depot, pools(`{class: general, name: pool-a, `+fields+`}`))
	}
	inEntry, byHand := warningOn(depot, "spec.topology.workers.machineDeployments[0].replicas"), classy.with(depotMD, autoscaled)
	reviewOf(t, ReplicasFightAutoscaler, []scenario{
		{name: "replicas are kept", live: classic, applied: classic.just(md, autoscaled), want: warningOn(md, "spec.replicas"), says: "Leave"},
		{
			name: "a MachinePool", live: classic, applied: pool.with("MachinePool spot", autoscaled),
			want: warningOn("MachinePool spot", "spec.replicas"),
		},
		{name: "a topology's entry", live: classy, applied: entry(`replicas: 2, ` + autoscaled), want: inEntry, says: "pool-a"},
		{
			name: "the class has the annotations", applied: classy.just(depot), want: inEntry,
			live: classy.with(class, `spec: {workers: {machineDeployments: [{class: general, `+autoscaled+`}]}}`),
		},
		{name: "a topology's pool was annotated by hand", live: byHand, applied: byHand.just(depot).and(byHand.just(depotMD)), want: inEntry},
		{name: "the entry takes the pool back", live: byHand.without(depot).and(entry(autoscaled)), applied: entry(`replicas: 2`)},
		{name: "the entry leaves replicas out", live: classy, applied: entry(autoscaled)},
		{name: "replicas are defaulted", live: classic, applied: classic.just(md, autoscaled), manifests: classic.just(md, `spec: null`)},
		{name: "one annotation does not scale", live: classic, applied: classic.just(md, annotated(leastSize, "1"))},
	})
	live := graph.NewSet(classic.with(md, autoscaled)...)
	assert.Empty(t, Cluster(t.Context(), live, namespace, "shop"))
	assert.Empty(t, Review(t.Context(), Change{Live: live, Applied: classic.just(md, autoscaled)}), "a live check has no manifests")
}

func TestOnlyAWriteThatAppliesReplicasFightsTheAutoscaler(t *testing.T) {
	const annotations = `"f:metadata": {"f:annotations": {"f:` + leastSize + `": {}}}`
	const (
		manifest        = `{fieldsV1: {` + annotations + `, "f:spec": {"f:clusterName": {}, "f:replicas": {}}}}`
		withoutReplicas = `{fieldsV1: {` + annotations + `, "f:spec": {"f:clusterName": {}}}}`
		unannotated     = `{fieldsV1: {"f:spec": {"f:clusterName": {}, "f:replicas": {}}}}, {fieldsV1: {` + annotations + `}}`
	)
	plain, scaled := classic.just(md), classic.just(md, autoscaled, replicas(7))
	for _, test := range []struct {
		name     string
		stored   objects
		managers string
		warns    bool
	}{
		{"a manifest creates the pool", nil, manifest, true},
		{"a manifest brings the annotations", plain, manifest, true},
		{"a manifest resets the replicas", scaled, manifest, true},
		{"so does one that lacks the annotations", scaled, unannotated, true},
		{"a manifest changes something else", classic.just(md, autoscaled), manifest, false},
		{"a manifest leaves replicas out", nil, withoutReplicas, false},
		{"someone only annotates", plain, unannotated, false},
		{"someone only scales", scaled, withoutReplicas + `, {fieldsV1: {"f:spec": {"f:replicas": {}}}}`, false},
	} {
		written := classic.just(md, autoscaled, `metadata: {managedFields: [`+test.managers+`]}`)[0]
		report := Write(t.Context(), graph.NewSet(classic...), append(test.stored, nil)[0], written)
		assert.Equal(t, map[bool][]finding.Reason{true: {ReplicasFightAutoscaler}}[test.warns], reasonsIn(report), test.name)
	}
}

func TestStartupTimeoutTooShort(t *testing.T) {
	const title = "MachineHealthCheck health"
	timeout := func(seconds int) objects {
		return healthCheck("shop", `{pool: workers}`).just(title, fmt.Sprintf(`spec: {checks: {nodeStartupTimeoutSeconds: %d}}`, seconds))
	}
	at := func(second int) string { return time.Date(2026, 1, 1, 0, 0, second, 0, time.UTC).Format(time.RFC3339) }
	since := func(condition string, second int) string {
		return fmt.Sprintf(`status: {conditions: [{type: %s, status: "True", lastTransitionTime: %q}]}`, condition, at(second))
	}
	started := func(name, pool string, provisioned, gotNode int) objects {
		return machine("shop", "v1.34.3", name).just("Machine at-v1.34.3", since("InfrastructureReady", provisioned),
			fmt.Sprintf(`{metadata: {name: %s, labels: {pool: %s}, creationTimestamp: %q}, status: {phase: Running, lastUpdated: %q}}`,
				name, pool, at(0), at(gotNode)))
	}
	up := classic.with(shop, since("ControlPlaneInitialized", 0))
	slow, fast, want := started("a", "workers", 20, 320), started("b", "workers", 20, 60), warningOn(title, string(startupTimeout))
	reviewOf(t, StartupTimeoutTooShort, []scenario{
		{name: "30 s with no evidence", live: up, applied: timeout(30), want: want, says: "two minutes"},
		{name: "a Machine without times is no evidence", live: up.and(machine("shop", "v1.34.3", "a")), applied: timeout(90), want: want},
		{name: "nor is one that was moved", live: up.and(started("a", "workers", 1, 2)), applied: timeout(90), want: want},
		{name: "the Machines took longer", live: up.and(slow), applied: timeout(240), want: want, says: "took 300 s"},
		{name: "their infrastructure took longer", live: up.and(started("a", "workers", 400, 420)), applied: timeout(240), want: want},
		{name: "another pool stands in", live: up.and(started("a", "metal", 20, 900)), applied: timeout(240), want: want},
		{name: "a stored timeout is told without a number", live: up.and(slow, timeout(90)), applied: timeout(90), want: want, says: "longer"},
		{name: "0 turns the check off", live: up.and(slow), applied: timeout(0)},
		{name: "two minutes with no evidence", live: up, applied: timeout(120)},
		{name: "the Machines were faster", live: up.and(fast), applied: timeout(45)},
		{name: "its own pool counts first", live: up.and(fast, started("a", "metal", 20, 900)), applied: timeout(90)},
		{name: "one slow Machine is not typical", live: up.and(slow, fast, started("c", "workers", 20, 70)), applied: timeout(90)},
		{name: "the control plane came late", live: up.with(shop, since("ControlPlaneInitialized", 280)).and(slow), applied: timeout(90)},
		{name: "a Machine was updated a day later", live: up.and(started("a", "workers", 20, 86400)), applied: timeout(600)},
		{name: "the Machines cannot be read", live: up, applied: timeout(30), unreadable: "Machine"},
	})
}

func TestPatchReplacesList(t *testing.T) {
	const arguments, commands = "/spec/template/spec/joinConfiguration/nodeRegistration/kubeletExtraArgs", "/spec/template/spec/bootCommands"
	add := func(path, value string) string { return `{op: add, path: ` + path + `, ` + value + `}` }
	templated := func(template string) string {
		return add(arguments, fmt.Sprintf(`valueFrom: {template: %q}`, template))
	}
	patch := func(enabledIf string, operations ...string) string {
		return fmt.Sprintf(`{name: tune, enabledIf: %q, definitions: [{jsonPatches: [%s], selector: {kind: KubeadmConfigTemplate,
  apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, matchResources: {machineDeploymentClass: {names: ["gen*"]}}}}]}`,
			enabledIf, strings.Join(operations, ", "))
	}
	patched := func(patches ...string) objects {
		return classy.just(class, `spec: {patches: [`+strings.Join(patches, ", ")+`]}`)
	}
	at := func(patch int) []string {
		return warningOn(class, fmt.Sprintf("spec.patches[%d].definitions[0].jsonPatches[0].path", patch))
	}
	inV1beta1 := func(file objects) objects {
		const group = "bootstrap.cluster.x-k8s.io/"
		return parse(strings.ReplaceAll(string(must(file[0].MarshalJSON())), group+"v1beta2", group+"v1beta1"))
	}
	whole := add(arguments, `value: [{name: max-pods, value: "50"}]`)
	first, second := add(commands, `value: [login hunter2]`), add(commands, `value: [date]`)
	scenarios := []scenario{
		{name: "the template's flag goes", applied: patched(patch("", whole)), want: at(0), says: "drops cloud-provider from " + classTemplate},
		{name: "it goes whenever the patch is enabled", applied: patched(patch("{{ .a }}", whole)), want: at(0), says: "ends in /-"},
		{name: "a template fills in a value", applied: patched(patch("", templated("- name: max-pods\n  value: '{{ .n }}'"))), want: at(0)},
		{name: "an earlier patch's command goes", applied: patched(patch("", first), patch("", second)), want: at(1), says: "1 of the entries"},
		{name: "both have one condition", applied: patched(patch("{{ .a }}", first), patch("{{ .a }}", second)), want: at(1)},
		{
			name: "v1beta1 has a map of flags", applied: inV1beta1(patched(patch("", add(arguments, `value: {max-pods: "50"}`)))),
			want: at(0), says: "cloud-provider",
		},
		{
			name: "the template gains an entry", live: classy.without(class).and(patched(patch("", second))), want: at(0),
			applied: classy.just(classTemplate, machines(`{bootCommands: [sync]}`)),
		},
		{name: "the condition is not known", applied: patched(patch("{{ .a }}", whole)), want: at(0), says: "wherever the patch is enabled"},
		{name: "one patch is always enabled", applied: patched(patch("{{ .a }}", first), patch("true", second)), want: at(1)},
		{name: "the patch is switched off", applied: patched(patch("false", whole))},
		{name: "the earlier patch is", applied: patched(patch("false", first), patch("", second))},
		{name: "an entry is appended", applied: patched(patch("", add(arguments+"/-", `value: {name: max-pods}`)))},
		{name: "the flag only gets another value", applied: patched(patch("", add(arguments, `value: [{name: cloud-provider, value: x}]`)))},
		{name: "the flag is put back", applied: patched(patch("", whole, add(arguments+"/-", `value: {name: cloud-provider}`)))},
		{name: "the flag was removed on purpose", applied: patched(patch("", `{op: remove, path: `+arguments+`}`, whole))},
		{name: "replace says that it is meant", applied: patched(patch("", strings.Replace(whole, "add", "replace", 1)))},
		{name: "the template has no such list", applied: patched(patch("", first))},
		{name: "the patch selects another pool", applied: patched(strings.Replace(patch("", whole), "gen*", "gpu", 1))},
		{name: "two conditions may exclude each other", applied: patched(patch("{{ .a }}", first), patch("{{ not .a }}", second))},
		{name: "a variable may have the flag", applied: patched(patch("", add(arguments, `valueFrom: {variable: flags}`)))},
		{name: "so may a loop", applied: patched(patch("", templated("{{ range .flags }}\n- name: a\n{{ end }}")))},
		{name: "so may a name", applied: patched(patch("", templated("- name: {{ .flag }}")))},
		{name: "the template cannot be read", applied: patched(patch("", whole)), unreadable: "KubeadmConfigTemplate"},
	}
	for i := range scenarios {
		if scenarios[i].live == nil {
			scenarios[i].live = classy
		}
	}
	reviewOf(t, PatchReplacesList, scenarios)
}

func TestImageNotUpgraded(t *testing.T) {
	const field, pinned = "spec.template.spec.version", `{ami: {id: ami-0a1b}}`
	upgraded, want := classic.just(md, workersAt("v1.35.0")), warningOn(md, field)
	imaged := func(image string) objects { return classic.with(mdTemplate, machines(image)) }
	booted := func(config string) objects { return imaged(pinned).with(configTemplate, machines(config)) }
	moved := func(image string) objects {
		return upgraded.with(md, machines(`{infrastructureRef: {name: next}}`)).and(classic.just(mdTemplate, named("next"), machines(image)))
	}
	rendered := func(image string) objects {
		return classic.just(mdTemplate, named("depot-pool-a"), ownedByDepot, machines(image))
	}
	rotated := func(image string) objects {
		return classy.just(depotMD, workersAt("v1.35.0"), machines(`{infrastructureRef: {name: rotated}}`)).
			and(classic.just(mdTemplate, named("rotated"), ownedByDepot, machines(image)))
	}
	reviewOf(t, ImageNotUpgraded, []scenario{
		{name: "the lookup is stale", live: imaged(`{imageLookupFormat: ubuntu-2404-kube-v1.34.3}`), applied: upgraded, want: want, says: "old"},
		{name: "a new template is stale", live: classic, applied: moved(`{template: ubuntu-kube-1-34-1}`), want: want},
		{name: "a patch release", live: imaged(`{image: kube-v1.34.3}`), applied: classic.just(md, workersAt("v1.34.4")), want: want},
		{name: "the image is pinned", live: imaged(pinned), applied: upgraded, want: want, says: "ami.id"},
		{name: "a new template pins it too", live: imaged(pinned), applied: moved(pinned), want: want},
		{name: "commands install something else", live: booted(`{preKubeadmCommands: [apt install nfs-common]}`), applied: upgraded, want: want},
		{
			name: "a control plane", live: classic.with(kcpTemplate, machines(pinned)), applied: classic.just(kcp, versionAt("v1.35.0")),
			want: warningOn(kcp, "spec.version"),
		},
		{name: "a topology's pool", live: classy.and(rendered(pinned)), applied: rotated(pinned), want: warningOn(depotMD, field)},
		{name: "a topology's image follows", live: classy.and(rendered(pinned)), applied: rotated(`{ami: {id: ami-2c3d}}`)},
		{name: "the image changes too", live: imaged(pinned), applied: moved(`{ami: {id: ami-2c3d}}`)},
		{name: "the image went ahead", live: imaged(`{image: kube-v1.35.0}`), applied: upgraded},
		{name: "the lookup follows the version", live: imaged(`{imageLookupFormat: "kube-{{.K8sVersion}}"}`), applied: upgraded},
		{name: "a tag is no image", live: imaged(`{additionalTags: {since: v1.34.3}}`), applied: upgraded},
		{name: "a command installs Kubernetes", live: booted(`{preKubeadmCommands: [apt install kubelet]}`), applied: upgraded},
		{name: "a file does", live: booted(`{files: [{path: /a, content: "curl https://dl.k8s.io/a"}]}`), applied: upgraded},
		{name: "a script of the image may", live: booted(`{preKubeadmCommands: [/etc/prepare.sh]}`), applied: upgraded},
		{name: "K3s installs itself", live: imaged(pinned), applied: upgraded.with(md, machines(`{bootstrap: {configRef: {kind: KThrees}}}`))},
		{name: "an upgrade is undone", live: imaged(pinned), applied: classic.just(md, workersAt("v1.33.0"))},
		{name: "the template cannot be read", live: imaged(pinned), applied: upgraded, unreadable: "AWSMachineTemplate"},
	})
}
