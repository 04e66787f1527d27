package rules

import (
	"testing"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestReferenceNotFound(t *testing.T) {
	misspelt := classic.just(shop, `spec: {controlPlaneRef: {name: shop-pc}}`)
	reviewOf(t, ReferenceNotFound, []scenario{
		{name: "a new cluster finds all in the input", applied: classic.and(pool)},
		{
			name: "a misspelt control plane gets the nearest name", live: classic.without(shop), applied: misspelt,
			want: []string{"error on Cluster shop spec.controlPlaneRef.name"},
			says: "KubeadmControlPlane shop-pc, which does not exist; did you mean shop-cp?",
		},
		{
			name: "missing infrastructure gets no far-fetched name", live: classic,
			applied: classic.just(shop, `spec: {infrastructureRef: {name: warehouse}}`),
			want:    []string{"error on Cluster shop spec.infrastructureRef.name"}, says: "Create it, or correct spec.infrastructureRef.name",
		},
		{name: "a class is missing", applied: example("topology.yaml").without(class),
			want: []string{"error on Cluster depot spec.topology.classRef.name"}, says: class},
		{
			name: "a class may be in another namespace", live: classy.with(class, `metadata: {namespace: shared}`),
			applied: classy.just(depot, `spec: {topology: {classRef: {namespace: shared}}}`),
		},
		{
			name: "an owner's Cluster is missing", live: classic, applied: classic.just(md, `spec: {clusterName: shpo}`),
			want: []string{"error on " + md + " spec.clusterName"}, says: "did you mean shop?",
		},
		{
			name: "a MachinePool's objects are missing", live: classic, applied: pool.just("MachinePool spot"),
			want: []string{"error on MachinePool spot spec.template.spec.infrastructureRef.name",
				"error on MachinePool spot spec.template.spec.bootstrap.configRef.name"},
		},
		{name: "a missing template is left to preflight", applied: classic.without(mdTemplate)},
		{name: "a control plane may wait for its Cluster", applied: classic.just(kcp)},
		{
			name: "a live Cluster's control plane is deleted", live: classic, deleted: []string{kcp},
			want: []string{"error on Cluster shop spec.controlPlaneRef.name"}, says: "which this change deletes",
		},
		{name: "a live Cluster's class is deleted", live: classy, deleted: []string{class}, want: []string{
			"error on Cluster depot spec.topology.classRef.name",
		}},
		{name: "live workers go with their Cluster", live: classic, deleted: []string{shop, kcp}},
		{name: "workers in the input would outlive their Cluster", live: classic, applied: classic.just(md),
			deleted: []string{shop}, want: []string{"error on " + md + " spec.clusterName"}},
		{name: "a Cluster that is being deleted loses its control plane first", applied: classic.with(shop, deleting).without(kcp)},
		{name: "what cannot be read is not missing", live: classic, applied: misspelt, unreadable: "KubeadmControlPlane"},
	})
}

func TestReferenceTaken(t *testing.T) {
	const ownInfrastructure = `spec: {infrastructureRef: {name: own}}`
	annex := classic.just(shop, named("annex"), ownInfrastructure)
	adopted := classic.with(kcp, `metadata: {ownerReferences: [{kind: Cluster, name: shop}, {kind: Cluster, name: annex}]}`)
	taken := []string{"error on Cluster annex spec.controlPlaneRef.name"}
	reviewOf(t, ReferenceTaken, []scenario{
		{name: "a new Cluster names a live one's control plane", live: classic, applied: annex, want: taken, says: "belongs to Cluster shop"},
		{name: "the first Cluster is not blamed, even in the input", live: classic, applied: classic.and(annex), want: taken},
		{name: "of two live Clusters, the first owner keeps it", live: adopted.and(annex), applied: adopted.and(annex), want: taken},
		{name: "of two new Clusters, one is blamed", applied: classic.and(annex), want: []string{
			"error on Cluster shop spec.controlPlaneRef.name",
		}},
		{
			name: "a copy shares the infrastructure too", live: classic, applied: classic.just(shop, named("annex")),
			want: append(taken, "error on Cluster annex spec.infrastructureRef.name"),
		},
		{
			name: "a classic Cluster names a topology's control plane", live: classy,
			applied: annex.just("Cluster annex", `spec: {controlPlaneRef: {name: depot-cp}}`), want: taken, says: "belongs to Cluster depot",
		},
		{name: "the same name in another namespace is another object", live: classic,
			applied: annex.just("Cluster annex", `metadata: {namespace: other}`)},
		{name: "the other Clusters cannot be read", live: classic, applied: annex, unreadable: "Cluster"},
	})
}

func selecting(label, value string) string {
	labels := `{` + label + `: ` + value + `}`
	return `spec: {selector: {matchLabels: ` + labels + `}, template: {metadata: {labels: ` + labels + `}}}`
}

func TestSelectorRunaway(t *testing.T) {
	const deployment, set = clusterv1.MachineDeploymentNameLabel, clusterv1.MachineSetNameLabel
	runaway := []string{"error on MachineDeployment copy spec.selector"}
	reviewOf(t, SelectorRunaway, []scenario{
		{name: "a pool may select its own name", applied: classic.just(md, selecting(deployment, "shop-workers"))},
		{name: "a copy selects the original's name", applied: classic.just(md, named("copy"), selecting(deployment, "shop-workers")),
			want: runaway, says: deployment + "=shop-workers"},
		{
			name: "an expression can fix the label too",
			applied: classic.just(md, named("copy"),
				`spec: {selector: {matchExpressions: [{key: `+deployment+`, operator: In, values: [shop-workers]}]}}`), want: runaway,
		},
		{name: "a pool cannot know the names of its sets", applied: classic.just(md, named("copy"), selecting(set, "copy")), want: runaway},
		{name: "Cluster API corrects the hash in the selector as well",
			applied: classic.just(md, selecting(clusterv1.MachineDeploymentUniqueLabel, "abc"))},
		{name: "a bare set may select its own name, and any pool's",
			applied: bareSet.just("MachineSet bare", selecting(set, "bare"), selecting(deployment, "any"))},
		{name: "a bare set selects another's name", applied: bareSet.just("MachineSet bare", selecting(set, "other")), want: []string{
			"error on MachineSet bare spec.selector",
		}},
		{name: "a pool's own set is never judged", applied: bareSet.just("MachineSet bare", selecting(set, "other"),
			`metadata: {ownerReferences: [{kind: MachineDeployment, name: a}]}`)},
	})
}

func TestTemplateInUse(t *testing.T) {
	reviewOf(t, TemplateInUse, []scenario{
		{name: "a control plane still uses it", live: classic, deleted: []string{kcpTemplate},
			want: []string{"error on " + kcpTemplate}, says: "in use by " + kcp},
		{name: "a pool still uses it", live: classic, deleted: []string{configTemplate}, want: []string{"error on " + configTemplate}, says: md},
		{name: "a bare set still uses it", live: classic.without(md).and(bareSet), deleted: []string{mdTemplate},
			want: []string{"error on " + mdTemplate}, says: "MachineSet bare"},
		{name: "a class still uses it", live: classy, deleted: []string{classTemplate}, want: []string{"error on " + classTemplate}, says: class},
		{name: "its owner moves on in the same change", live: classic, applied: classic.just(md, machines(`{infrastructureRef: {name: next}}`)),
			deleted: []string{mdTemplate}},
		{name: "its owner goes too", live: classic, deleted: []string{md, mdTemplate}},
		{name: "its Cluster goes too", live: classic, deleted: []string{shop, kcpTemplate, mdTemplate}},
		{name: "its Cluster is being deleted", live: classic.with(shop, deleting), deleted: []string{kcpTemplate, mdTemplate}},
		{name: "its owner silences the rule", live: classic.with(md, ignoring("TemplateInUse")), deleted: []string{mdTemplate}},
		{name: "the classes cannot be read", live: classy, deleted: []string{classTemplate}, unreadable: "ClusterClass"},
	})
}

func TestVersionSkew(t *testing.T) {
	const field = " spec.template.spec.version"
	skipping := func(checks string) string {
		return annotated(clusterv1.MachineSetSkipPreflightChecksAnnotation, checks)
	}
	ahead, otherBootstrap := workersAt("v1.35.0"), machines(`{bootstrap: {configRef: {kind: TalosConfigTemplate}}}`)
	mdError, mdWarning := []string{"error on " + md + field}, []string{"warning on " + md + field}
	attached := func(patches ...string) objects {
		return classic.just(md, append(patches, `spec: {clusterName: depot}`)...)
	}
	upgrade := func(entries string) objects {
		return classy.just(depot, topologyAt("v1.35.0"), pools(entries)).and(classy.just(depotKCP, versionAt("v1.35.0")),
			classy.just(depotMD, ahead))
	}
	leftByTopology := []string{"warning on Cluster depot spec.topology.version"}
	reviewOf(t, VersionSkew, []scenario{
		{name: "workers are ahead", live: classic, applied: classic.just(md, ahead), want: mdError,
			says: "is at v1.35.0 and the control plane at v1.34.3: workers may not be newer"},
		{name: "a newer patch is no skew", live: classic, applied: classic.just(md, workersAt("v1.34.9"))},
		{name: "both are upgraded together", live: classic, applied: classic.with(md, ahead).with(kcp, versionAt("v1.35.0"))},
		{name: "workers are four minors behind", live: classic, applied: classic.just(md, workersAt("v1.30.0"), otherBootstrap),
			want: mdError, says: "at most 3"},
		{name: "three behind is fine without kubeadm", live: classic, applied: classic.just(md, workersAt("v1.31.0"), otherBootstrap)},
		{name: "kubeadm workers are one behind", live: classic, applied: classic.just(md, workersAt("v1.33.0")),
			want: mdWarning, says: "kubeadm joins only"},
		{
			name: "a control plane's upgrade leaves live workers behind", live: classic, applied: classic.just(kcp, versionAt("v1.35.0")),
			want: []string{"warning on " + kcp + " spec.version"}, says: md + " is at v1.34.3",
		},
		{name: "an old skew is not blamed on an unrelated change", live: classic.with(md, ahead), applied: classic.just(kcp, replicas(5))},
		{
			name: "a control plane of another provider counts", applied: classic.just(md, ahead), want: mdError,
			live: classic.with(shop, `spec: {controlPlaneRef: {kind: RKE2ControlPlane}}`).with(kcp, `kind: RKE2ControlPlane`,
				versionAt("v1.34.3+rke2r1")),
		},
		{name: "the pool skips all checks", live: classic, applied: classic.just(md, ahead, skipping("All"))},
		{name: "kubeadm's check still holds when Kubernetes' is skipped", live: classic,
			applied: classic.just(md, ahead, skipping("KubernetesVersionSkew")), want: mdError},
		{name: "the template skips both checks", live: classic.with(configTemplate, skipping("KubeadmVersionSkew, KubernetesVersionSkew")),
			applied: classic.just(md, ahead)},
		{
			name: "the pool's annotation hides the template's", live: classic.with(configTemplate, skipping("All")),
			applied: classic.just(md, ahead, skipping("ControlPlaneIsStable")), want: mdError,
		},
		{name: "the template cannot be read", live: classic, applied: classic.just(md, ahead), unreadable: "KubeadmConfigTemplate"},
		{name: "no check holds a MachinePool back", live: classic, applied: pool.with("MachinePool spot", ahead),
			want: []string{"warning on MachinePool spot" + field}, says: "does not support"},

		{name: "a topology upgrades its own pools", live: classy, applied: upgrade(`{name: pool-a}`)},
		{name: "a topology's upgrade is under way", live: classy.with(depot, topologyAt("v1.35.0")).with(depotKCP, versionAt("v1.35.0")),
			applied: classy.just(depotMD)},
		{name: "a topology defers a pool", live: classy,
			applied: upgrade(`{name: pool-a, metadata: {annotations: {topology.cluster.x-k8s.io/defer-upgrade: ""}}}`), want: leftByTopology},
		{name: "a topology defers another pool", live: classy,
			applied: upgrade(`{name: b, metadata: {annotations: {topology.cluster.x-k8s.io/defer-upgrade: ""}}}, {name: pool-a}`)},
		{
			name: "an earlier pool holds the sequence", live: classy, want: leftByTopology,
			applied: upgrade(`{name: b, metadata: {annotations: {topology.cluster.x-k8s.io/hold-upgrade-sequence: ""}}}, {name: pool-a}`),
		},
		{name: "a hand-made pool is ahead of a topology", live: classy, applied: attached(ahead), want: mdError},
		{name: "the topology's upgrade ends that", live: classy.with(depot, topologyAt("v1.35.0")), applied: attached(ahead)},
		{name: "a topology's upgrade leaves a hand-made pool behind", live: classy.and(attached()),
			applied: upgrade(`{name: pool-a}`), want: leftByTopology},
	})
}
