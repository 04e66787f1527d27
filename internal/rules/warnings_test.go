package rules

import (
	"fmt"
	"testing"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// machine is one of a control plane's. It runs if it has a node.
func machine(cluster, version, node string) objects {
	return parse(fmt.Sprintf(
		`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, spec: {clusterName: %[1]s, version: %[2]s}, status: {nodeRef: {name: %[3]q}},
  metadata: {name: at-%[2]s, ownerReferences: [{apiVersion: controlplane.cluster.x-k8s.io/v1beta2,
    kind: KubeadmControlPlane, name: %[1]s-cp, controller: true}]}}`, cluster, version, node))
}

func TestTemplateEdited(t *testing.T) {
	edited := classic.just(configTemplate, machines(
		`{preKubeadmCommands: [reboot], joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: cloud-provider, value: none}]}}}`))
	resized := classic.just(kcpTemplate, machines(`{instanceType: m7i.8xlarge}`))
	const argument = "spec.template.spec.joinConfiguration.nodeRegistration.kubeletExtraArgs[0].value"
	reviewOf(t, TemplateEdited, []scenario{
		{
			name: "the fields and the owner are named", live: classic, applied: edited, want: []string{
				"warning on " + configTemplate + " " + argument,
			},
			says: "(" + argument + " and spec.template.spec.preKubeadmCommands[0]): the existing Machines of " + md,
		},
		{name: "a label is no edit", live: classic, applied: classic.just(configTemplate, `metadata: {labels: {team: a}}`)},
		{name: "a zero value is no edit", live: classic,
			applied: classic.just(mdTemplate, machines(`{publicIP: false, ami: {}, additionalSecurityGroups: []}`))},
		{name: "its owner rolls anyway", live: classic, applied: edited.and(classic.just(md, workersAt("v1.34.4")))},
		{name: "its control plane rolls anyway", live: classic,
			applied: resized.and(classic.just(kcp, `spec: {kubeadmConfigSpec: {preKubeadmCommands: [reboot]}}`))},
		{
			name: "its control plane changes, but does not roll", live: classic, want: []string{
				"warning on " + kcpTemplate + " spec.template.spec.instanceType",
			},
			applied: resized.and(classic.just(kcp, `spec: {kubeadmConfigSpec: {clusterConfiguration: {dns: {imageTag: v1.12.0}}}}`)),
		},
		{name: "its first Machine may be replaced", live: classic,
			applied: resized.and(classic.just(kcp, `spec: {kubeadmConfigSpec: {initConfiguration: {skipPhases: [addon/kube-proxy]}}}`))},
		{name: "its owner is new", live: classic.without(md), applied: edited.and(classic.just(md))},
		{name: "nothing uses it", live: classic.without(md), applied: edited},
		{name: "a class's template rolls its Clusters", live: classy,
			applied: classy.just(classTemplate, machines(`{preKubeadmCommands: [reboot]}`))},
		{name: "a topology rotates its own", live: classy,
			applied: classy.just("KubeadmConfigTemplate depot-pool-a", machines(`{preKubeadmCommands: [reboot]}`))},
		{name: "the stored one cannot be read", live: classic, applied: edited, unreadable: "KubeadmConfigTemplate"},
	})
}

func TestSecretNotFound(t *testing.T) {
	fileFrom := func(name string) string {
		return machines(`{files: [{path: /a}, {contentFrom: {secret: {name: ` + name + `, key: a}}}]}`)
	}
	needy := classic.just(configTemplate, fileFrom("token"))
	object := func(kind, name, spec string) objects {
		return parse(`{apiVersion: v1, kind: ` + kind + `, metadata: {name: ` + name + `}, spec: ` + spec + `}`)
	}
	const field = " spec.template.spec.files[1].contentFrom.secret.name"
	warning := []string{"warning on " + configTemplate + field}
	reviewOf(t, SecretNotFound, []scenario{
		{name: "a file comes from nowhere", applied: needy, want: warning, says: "Secret token"},
		{
			name:    "a control plane's password does",
			applied: classic.just(kcp, `spec: {kubeadmConfigSpec: {users: [{passwdFrom: {secret: {name: pw}}}]}}`),
			want:    []string{"warning on " + kcp + " spec.kubeadmConfigSpec.users[0].passwdFrom.secret.name"},
		},
		{name: "ready-made data does", applied: classic.just(md, machines(`{bootstrap: {dataSecretName: data}}`)), want: []string{
			"warning on " + md + " spec.template.spec.bootstrap.dataSecretName",
		}},
		{name: "an empty name asks for no Secret", applied: classic.just(md, machines(`{bootstrap: {dataSecretName: ""}}`))},
		{name: "the reference is not new", live: needy, applied: needy},
		{name: "it is live", live: object("Secret", "token", "{}"), applied: needy},
		{name: "it is in the input", applied: needy.and(object("Secret", "token", "{}"))},
		{name: "a SealedSecret stands for it", applied: needy.and(object("SealedSecret", "token", "{}"))},
		{name: "an ExternalSecret targets it", applied: needy.and(object("ExternalSecret", "other", "{target: {name: token}}"))},
		{name: "an ExternalSecret of its name targets another", applied: needy.and(object("ExternalSecret", "token", "{target: {name: other}}")),
			want: warning},
		{name: "a Certificate makes it", applied: needy.and(object("Certificate", "other", "{secretName: token}"))},
		{name: "a SopsSecret makes it", applied: needy.and(object("SopsSecret", "other", "{secretTemplates: [{name: token}]}"))},
		{name: "Cluster API makes it for a new Cluster", applied: classic.with(configTemplate, fileFrom("shop-ca"))},
		{name: "Azure's provider makes it", applied: classic.just(configTemplate, fileFrom("shop-workers-azure-json"))},
		{name: "a class's template may hold a placeholder", applied: classy.with(classTemplate, fileFrom("replace-me"))},
		{
			name: "what a topology renders may not", live: classy, applied: classy.just("KubeadmConfigTemplate depot-pool-a", fileFrom("token")),
			want: []string{"warning on KubeadmConfigTemplate depot-pool-a" + field},
		},
		{name: "the caller may not read Secrets", applied: needy, unreadable: "Secret"},
	})
}

func TestUnknownFailureDomain(t *testing.T) {
	const field = " spec.template.spec.failureDomain"
	inZoneQ := machines(`{failureDomain: zone-q}`)
	zoned := classic.with(shop, zones)
	reviewOf(t, UnknownFailureDomain, []scenario{
		{name: "the Cluster's domains are listed", live: zoned, applied: classic.with(md, inZoneQ),
			want: []string{"warning on " + md + field}, says: "zone-q, but Cluster shop has only zone-a and zone-b"},
		{name: "it is one of them", live: zoned, applied: classic.just(md, machines(`{failureDomain: zone-a}`))},
		{name: "the Cluster lists none", live: classic, applied: classic.just(md, inZoneQ)},
		{name: "the change may add it to the infrastructure", live: zoned,
			applied: classic.with(md, inZoneQ).with(awsCluster, `spec: {network: {subnets: [{availabilityZone: zone-q}]}}`)},
		{name: "a MachinePool has a list", live: zoned, applied: pool.with("MachinePool spot", `spec: {failureDomains: [zone-a, zone-q]}`),
			want: []string{"warning on MachinePool spot spec.failureDomains[1]"}},
		{
			name: "a topology's is told once, on its entry", live: classy.with(depot, zones),
			applied: classy.with(depot, pools(`{name: pool-a, failureDomain: zone-q}`)).with(depotMD, inZoneQ),
			want:    []string{"warning on Cluster depot spec.topology.workers.machineDeployments[0].failureDomain"},
		},
		{name: "a class's shows on the rendered pool", live: classy.with(depot, zones), applied: classy.just(depotMD, inZoneQ), want: []string{
			"warning on " + depotMD + field,
		}},
		{name: "the Cluster cannot be read", live: zoned, applied: classic.just(md, inZoneQ), unreadable: "Cluster"},
	})
}

func quota(resource string, hard, used int) objects {
	return parse(fmt.Sprintf(
		`{apiVersion: v1, kind: ResourceQuota, metadata: {name: cap}, spec: {hard: {count/%[1]s: %[2]d}},
  status: {used: {count/%[1]s: "%[3]d"}}}`, resource, hard, used))
}

func TestOverQuota(t *testing.T) {
	const counted = "machines.cluster.x-k8s.io"
	full, oneLeft := classic.and(quota(counted, 5, 5)), classic.and(quota(counted, 6, 5))
	roll, warning := workersAt("v1.34.4"), []string{"warning on " + md + " spec.replicas"}
	strategy := func(s string) string { return `spec: {rollout: {strategy: ` + s + `}}` }
	const rke2 = "RKE2ControlPlane shop-cp"
	onRKE2 := classic.just(kcp, `{kind: RKE2ControlPlane, spec: {kubeadmConfigSpec: null}}`).and(quota(counted, 7, 5))
	reviewOf(t, OverQuota, []scenario{
		{name: "scaling is no rollout, though the bootstrap configuration is the whole spec", live: onRKE2,
			applied: onRKE2.just(rke2, replicas(5))},
		{
			name: "a change to that configuration is one", live: onRKE2,
			applied: onRKE2.just(rke2, replicas(5), `spec: {preRKE2Commands: [reboot]}`),
			want:    []string{"warning on " + rke2 + " spec.replicas"}, says: "6 Machines",
		},
		{name: "a kubeadm change that rolls nothing needs no room", live: full,
			applied: classic.just(kcp, `spec: {kubeadmConfigSpec: {clusterConfiguration: {dns: {imageTag: v1.12.0}}}}`)},
		{name: "a scale-up fits", live: oneLeft, applied: classic.just(md, replicas(3))},
		{name: "a scale-up does not", live: oneLeft, applied: classic.just(md, replicas(4)), want: warning,
			says: "4 Machines, but ResourceQuota cap, which allows 6 of count/" + counted},
		{name: "a full quota does not trouble a cluster at rest", live: full, applied: classic},
		{name: "a surge needs room", live: full, applied: classic.just(md, roll), want: warning, says: "3 Machines"},
		{name: "a surge may be a percentage", live: oneLeft, applied: classic.just(md, roll, strategy(`{rollingUpdate: {maxSurge: 100%}}`)),
			want: warning, says: "4 Machines"},
		{name: "a rollout that may delete first needs none", live: full,
			applied: classic.just(md, roll, strategy(`{rollingUpdate: {maxUnavailable: 1}}`))},
		{name: "nor does OnDelete", live: full, applied: classic.just(md, roll, strategy(`{type: OnDelete}`))},
		{name: "a provider's machines are counted", live: classic.and(quota("awsmachines.infrastructure.cluster.x-k8s.io", 5, 5)),
			applied: classic.just(md, replicas(3)), want: warning},
		{
			name: "so are a control plane's configs", live: classic.and(quota("kubeadmconfigs.bootstrap.cluster.x-k8s.io", 5, 5)),
			applied: classic.just(kcp, versionAt("v1.34.4")), want: []string{"warning on " + kcp + " spec.replicas"},
		},
		{name: "the owners of a change share the room", live: oneLeft, applied: classic.with(md, replicas(3)).with(kcp, versionAt("v1.34.4")),
			want: []string{"warning on " + kcp + " spec.replicas", warning[0]}},
		{name: "a pool that goes makes room", live: full, applied: classic.just(md, named("next")), deleted: []string{md}},
		{name: "the change raises the quota", live: full, applied: classic.just(md, replicas(4)).and(quota(counted, 7, 0))},
		{name: "a topology's pool grows", live: classy.and(quota(counted, 5, 5)), applied: classy.just(depotMD, replicas(3)), want: []string{
			"warning on " + depotMD + " spec.replicas",
		}},
		{name: "the quotas cannot be read", live: full, applied: classic.just(md, replicas(4)), unreadable: "ResourceQuota"},
	})
}

func TestPaused(t *testing.T) {
	held, heldTopology := classic.with(shop, pause), classy.with(depot, pause)
	annotation := annotated(clusterv1.PausedAnnotation, "")
	reviewOf(t, Paused, []scenario{
		{name: "the Cluster is paused", live: held, applied: held.with(md, replicas(3)),
			want: []string{"warning on " + md + " spec.replicas"}, says: "Cluster shop is paused. Remove spec.paused"},
		{name: "a control plane has the annotation", live: classic, applied: classic.just(kcp, annotation, versionAt("v1.34.4")),
			want: []string{"warning on " + kcp + " spec.version"}, says: clusterv1.PausedAnnotation},
		{name: "nothing changes", live: held, applied: held},
		{name: "the change only pauses", live: classic, applied: held.with(md, pause)},
		{name: "the change ends the pause", live: held, applied: classic.with(md, replicas(3))},
		{name: "a new Cluster is paused on purpose", applied: held},
		{name: "a paused pool does not roll", live: classic, applied: classic.just(md, pause, workersAt("v1.34.4")), want: []string{
			"warning on " + md + " spec.template.spec.version",
		}},
		{name: "nor does it restart", live: classic, applied: classic.just(md, pause, `spec: {rollout: {after: "2026-01-01T00:00:00Z"}}`),
			want: []string{"warning on " + md + " spec.rollout.after"}},
		{name: "a new one makes no Machine", live: classic.without(md), applied: classic.just(md, pause), want: []string{
			"warning on " + md + " spec.template.metadata.labels.node.cluster.x-k8s.io/tier",
		}},
		{name: "but it scales", live: classic, applied: classic.just(md, pause, replicas(3))},
		{
			name: "a topology's change is told once", live: heldTopology,
			applied: heldTopology.with(depot, topologyAt("v1.34.4")).with(depotMD, workersAt("v1.34.4")),
			want:    []string{"warning on Cluster depot spec.topology.version"},
		},
		{name: "a class's change shows on the rendered pool", live: heldTopology, applied: classy.just(depotMD, replicas(3)), want: []string{
			"warning on " + depotMD + " spec.replicas",
		}},
	})
}

func healthCheck(cluster, labels string) objects {
	return parse(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineHealthCheck, metadata: {name: health}, spec: {clusterName: ` +
		cluster + `, selector: {matchLabels: ` + labels + `}}}`)
}

func TestHealthCheckMatchesNothing(t *testing.T) {
	warning := []string{"warning on MachineHealthCheck health spec.selector"}
	labelled := func(labels string) objects {
		return machine("shop", "v1.34.3", "a").just("Machine at-v1.34.3", `metadata: {labels: `+labels+`}`)
	}
	watched := classic.and(healthCheck("shop", `{pool: workers}`), labelled(`{pool: workers, cluster.x-k8s.io/deployment-name: shop-workers}`))
	reviewOf(t, HealthCheckMatchesNothing, []scenario{
		{name: "no owner has the label", live: classic, applied: healthCheck("shop", `{pool: wrokers}`),
			want: warning, says: "no Machine of Cluster shop"},
		{name: "a pool's template has it", live: classic, applied: healthCheck("shop", `{pool: workers}`)},
		{name: "Cluster API gives it to a pool's Machines", live: classic,
			applied: healthCheck("shop", `{cluster.x-k8s.io/deployment-name: shop-workers}`)},
		{name: "or to a control plane's", live: classic,
			applied: healthCheck("shop", `{cluster.x-k8s.io/control-plane: "", cluster.x-k8s.io/cluster-name: shop}`)},
		{name: "a MachinePool has it", live: classic.and(pool), applied: healthCheck("shop", `{pool: spot}`)},
		{name: "a bare set has it", live: classic.and(bareSet), applied: healthCheck("shop", `{cluster.x-k8s.io/set-name: bare}`)},
		{name: "someone has labelled a Machine", live: classic.and(labelled(`{by: hand}`)), applied: healthCheck("shop", `{by: hand}`)},
		{name: "only another Cluster's pool has it", live: classic.and(classy),
			applied: healthCheck("depot", `{cluster.x-k8s.io/deployment-name: shop-workers}`), want: warning},
		{name: "a topology has made no owners yet", applied: example("topology.yaml").and(healthCheck("depot", `{pool: any}`))},
		{name: "the pool that it watched loses the label", live: watched,
			applied: classic.just(md, `spec: {template: {metadata: {labels: {pool: other}}}}`), want: warning},
		{name: "the pool that it watched is deleted", live: watched, deleted: []string{md}, want: warning},
		{name: "the MachinePools cannot be read", live: classic, applied: healthCheck("shop", `{pool: spot}`), unreadable: "MachinePool"},
	})
}
