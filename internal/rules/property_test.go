package rules

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/graph"
)

// design is the choices that make a sound cluster. Every value of it is sound.
type design struct {
	name           string
	topology       bool
	minor, patch   int
	cpRevision     int
	pools          []poolDesign
	healthChecks   bool
	secretsAreLive bool
}

type poolDesign struct {
	id, replicas, revision int
	// lag is how many minors it is behind, which only a pool without kubeadm can be.
	lag     int
	kubeadm bool
	zone    string
}

func randomPool(r *rand.Rand) poolDesign {
	p := poolDesign{id: r.Int(), replicas: r.IntN(5), kubeadm: r.IntN(3) > 0, zone: []string{`""`, "zone-a", "zone-b"}[r.IntN(3)]}
	if !p.kubeadm {
		p.lag = r.IntN(maxSkew + 1)
	}
	return p
}

func randomDesign(r *rand.Rand, name string) design {
	d := design{name: name, topology: r.IntN(2) == 0, minor: 30 + r.IntN(5), healthChecks: r.IntN(2) == 0, secretsAreLive: r.IntN(2) == 0}
	for range r.IntN(4) {
		d.pools = append(d.pools, randomPool(r))
	}
	return d
}

// edited is the design after one to three sound edits.
func (d design) edited(r *rand.Rand) design {
	d.pools = slices.Clone(d.pools)
	for range 1 + r.IntN(3) {
		switch edit, i := r.IntN(7), r.IntN(len(d.pools)+1); {
		case edit == 0:
			d.minor++
		case edit == 1:
			d.patch = r.IntN(9)
		case edit == 2:
			d.cpRevision++
		case i == len(d.pools):
			d.pools = append(d.pools, randomPool(r))
		case edit == 3:
			d.pools = slices.Delete(d.pools, i, i+1)
		case edit == 4:
			d.pools[i].revision++
		default:
			d.pools[i].replicas = r.IntN(9)
		}
	}
	return d
}

// objects are the design's file and, for a topology, what that renders.
func (d design) objects() objects {
	version := func(lag int) string { return fmt.Sprintf("v1.%d.%d", d.minor-lag, d.patch) }
	owned, cpTemplate := `{}`, fmt.Sprint(d.name, "-cp-", d.cpRevision)
	if d.topology {
		owned = `metadata: {labels: {topology.cluster.x-k8s.io/owned: "", cluster.x-k8s.io/cluster-name: ` + d.name + `}}`
	}
	all := classic.just(shop, named(d.name), zones, `spec: {controlPlaneRef: {name: `+d.name+`}, infrastructureRef: {name: `+d.name+`}}`)
	if d.topology {
		all = all.just("Cluster "+d.name, topologyAt(version(0)), `spec: {topology: {classRef: {name: standard}}}`)
	}
	all = all.and(
		classic.just(awsCluster, named(d.name), owned),
		classic.just(kcp, named(d.name), owned, versionAt(version(0)),
			`spec: {machineTemplate: {spec: {infrastructureRef: {name: `+cpTemplate+`}}}}`),
		classic.just(kcpTemplate, named(cpTemplate), owned),
	)
	for _, p := range d.pools {
		name := fmt.Sprint(d.name, "-", p.id)
		template, kind := fmt.Sprint(name, "-", p.revision),
			map[bool]string{true: "KubeadmConfigTemplate", false: "TalosConfigTemplate"}[p.kubeadm]
		all = all.and(
			classic.just(md, named(name), owned, replicas(p.replicas), `spec: {clusterName: `+d.name+`}`,
				selecting("cluster.x-k8s.io/deployment-name", name),
				machines(fmt.Sprintf(`{version: %s, failureDomain: %s, infrastructureRef: {name: %[3]s},
  bootstrap: {configRef: {kind: %s, name: %[3]s}}}`, version(p.lag), p.zone, template, kind))),
			classic.just(mdTemplate, named(template), owned),
			classic.just(configTemplate, named(template), owned, `kind: `+kind, machines(`{files: [{contentFrom: {secret: {name: `+name+`}}}]}`)),
			parse(`{apiVersion: v1, kind: `+map[bool]string{true: "Secret", false: "SealedSecret"}[d.secretsAreLive]+
				`, metadata: {name: `+name+`}}`),
		)
		if d.healthChecks {
			all = all.and(healthCheck(d.name, `{cluster.x-k8s.io/deployment-name: `+name+`}`).just("MachineHealthCheck health", named(name)))
		}
	}
	return all
}

func TestSoundClustersAndSoundEditsDrawNoFinding(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		d := randomDesign(r, "a")
		others := example("topology.yaml").without(depot).and(randomDesign(r, "b").objects(), quota("machines.cluster.x-k8s.io", 100, 20))
		file := d.objects()
		requireSilent(t, Review(t.Context(), Change{Live: graph.NewSet(others...), Applied: file}), "seed %d: a check of the new cluster", seed)

		r.Shuffle(len(file), func(i, j int) { file[i], file[j] = file[j], file[i] })
		for i, object := range file {
			requireSilent(t, Write(t.Context(), graph.NewSet(others.and(file[:i])...), nil, object),
				"seed %d: the first apply of %s", seed, graph.KeyOf(object))
		}

		for range 3 {
			d = d.edited(r)
			next := d.objects()
			change := Change{Live: graph.NewSet(others.and(file,
				machine("a", graph.ValueAt[string](file.get("KubeadmControlPlane a"), "spec.version"), "node"))...), Applied: next}
			change.Deleted = slices.DeleteFunc(keysOf(file), func(key graph.Key) bool { return slices.Contains(keysOf(next), key) })
			requireSilent(t, Review(t.Context(), change), "seed %d: a check of %+v", seed, d)
			requireSilent(t, Cluster(t.Context(), graph.NewSet(others.and(next)...), namespace, "a"), "seed %d: %+v at rest", seed, d)
			file = next
		}
	}
}

// requireSilent allows only that a bootstrap provider is named as not covered.
func requireSilent(t *testing.T, report Report, what ...any) {
	t.Helper()
	report.NotCovered = nil
	require.Empty(t, report, what...)
}
