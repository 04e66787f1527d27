package rules

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
)

const namespace = "fleet"

// Objects go by the names that messages give them.
const (
	shop           = "Cluster shop"
	awsCluster     = "AWSCluster shop"
	kcp            = "KubeadmControlPlane shop-cp"
	kcpTemplate    = "AWSMachineTemplate shop-cp"
	md             = "MachineDeployment shop-workers"
	mdTemplate     = "AWSMachineTemplate shop-workers"
	configTemplate = "KubeadmConfigTemplate shop-workers"

	depot         = "Cluster depot"
	class         = "ClusterClass standard"
	classTemplate = "KubeadmConfigTemplate standard-worker"
	depotKCP      = "KubeadmControlPlane depot-cp"
	depotMD       = "MachineDeployment depot-pool-a"
)

// Merge patches, in YAML.
const (
	pause    = `spec: {paused: true}`
	deleting = `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`
	zones    = `status: {failureDomains: [{name: zone-b}, {name: zone-a}]}`
)

func machines(spec string) string      { return `spec: {template: {spec: ` + spec + `}}` }
func workersAt(version string) string  { return machines(`{version: ` + version + `}`) }
func versionAt(version string) string  { return `spec: {version: ` + version + `}` }
func topologyAt(version string) string { return `spec: {topology: {version: ` + version + `}}` }
func replicas(n int) string            { return fmt.Sprintf(`spec: {replicas: %d}`, n) }
func named(name string) string         { return `metadata: {name: ` + name + `}` }
func annotated(key, value string) string {
	return fmt.Sprintf(`metadata: {annotations: {%s: %q}}`, key, value)
}
func ignoring(reasons string) string { return annotated(IgnoreAnnotation, reasons) }
func pools(entries string) string {
	return `spec: {topology: {workers: {machineDeployments: [` + entries + `]}}}`
}

func must[T any](value T, err error) T {
	utilruntime.Must(err)
	return value
}

// objects is a list whose methods return changed copies.
type objects []*unstructured.Unstructured

func parse(text string) (parsed objects) {
	for document := range strings.SplitSeq(text, "\n---\n") {
		object := &unstructured.Unstructured{}
		utilruntime.Must(object.UnmarshalJSON(must(yaml.YAMLToJSON([]byte(document)))))
		if object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
		parsed = append(parsed, object)
	}
	return parsed
}

func (o objects) get(title string) *unstructured.Unstructured {
	return o[slices.IndexFunc(o, func(object *unstructured.Unstructured) bool { return graph.KeyOf(object).String() == title })]
}

// just is one of the objects, with merge patches.
func (o objects) just(title string, patches ...string) objects {
	text := must(o.get(title).MarshalJSON())
	for _, patch := range patches {
		text = must(jsonpatch.MergePatch(text, must(yaml.YAMLToJSON([]byte(patch)))))
	}
	return parse(string(text))
}

func (o objects) with(title string, patches ...string) objects {
	return o.without(title).and(o.just(title, patches...))
}

func (o objects) without(titles ...string) objects {
	return slices.DeleteFunc(slices.Clone(o), func(object *unstructured.Unstructured) bool {
		return slices.Contains(titles, graph.KeyOf(object).String())
	})
}

func (o objects) and(more ...objects) objects { return slices.Concat(append([]objects{o}, more...)...) }

func example(name string) objects { return parse(string(must(os.ReadFile("../../examples/" + name)))) }

var (
	// classic is a classic cluster that has all its Machines.
	classic = example("cluster.yaml").with(kcp, `status: {replicas: 3, upToDateReplicas: 3}`).with(md,
		`status: {replicas: 2, upToDateReplicas: 2}`)

	// classy is a class and its Cluster, with what the topology controller makes of them.
	classy = example("topology.yaml").
		with(depot, `spec: {controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: depot-cp}}`).and(
		classic.just(kcp, named("depot-cp"), ownedByDepot, `spec: {machineTemplate: {spec: {infrastructureRef: {name: depot-cp}}}}`),
		classic.just(md, named("depot-pool-a"), ownedByDepot, `metadata: {labels: {topology.cluster.x-k8s.io/deployment-name: pool-a}}`,
			`spec: {clusterName: depot}`, machines(`{infrastructureRef: {name: depot-pool-a}, bootstrap: {configRef: {name: depot-pool-a}}}`)),
		classic.just(configTemplate, named("depot-pool-a"), ownedByDepot),
	)

	pool = parse(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachinePool, metadata: {name: spot},
  spec: {clusterName: shop, replicas: 2, template: {
  metadata: {labels: {pool: spot}},
  spec: {version: v1.34.3,
    infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachinePool, name: spot},
    bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: spot}}}}}}
---
{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachinePool, metadata: {name: spot}}
---
{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, metadata: {name: spot}}`)

	bareSet = classic.just(md, `kind: MachineSet`, named("bare"))
)

const ownedByDepot = `metadata: {labels: {topology.cluster.x-k8s.io/owned: "", cluster.x-k8s.io/cluster-name: depot}}`

// partial is a graph.Reader that cannot read one kind.
type partial struct {
	graph.Reader
	unreadable string
}

var errForbidden = errors.New("forbidden")

func (p partial) Get(ctx context.Context, key graph.Key) (*unstructured.Unstructured, error) {
	if key.Kind == p.unreadable {
		return nil, errForbidden
	}
	return p.Reader.Get(ctx, key)
}

func (p partial) List(ctx context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error) {
	if kind.Kind == p.unreadable {
		return nil, errForbidden
	}
	return p.Reader.List(ctx, kind, namespace)
}

func (p partial) Referrers(ctx context.Context, kind schema.GroupKind, target graph.Key) ([]*unstructured.Unstructured, error) {
	if kind.Kind == p.unreadable {
		return nil, errForbidden
	}
	return p.Reader.Referrers(ctx, kind, target)
}

// scenario is a change and all that a review finds in it.
type scenario struct {
	name          string
	live, applied objects
	deleted       []string
	// manifests are those of applied that were written otherwise than they would be stored.
	manifests objects
	// unreadable is a kind that the caller may not read. The rule under test is then skipped.
	unreadable string
	// want has the summary of each finding, and says is part of the first message.
	want []string
	says string
}

func summary(f finding.Finding) string {
	return strings.TrimSpace(fmt.Sprint(map[finding.Severity]string{finding.Error: "error", finding.Warning: "warning"}[f.Severity],
		" on ", f.Object, " ", f.Field))
}

func reasonsIn(report Report) (reasons []finding.Reason) {
	for _, found := range report.Findings {
		reasons = append(reasons, found.Reason)
	}
	return reasons
}

// reviewOf checks the findings of one rule, and that the annotation on their objects silences them.
func reviewOf(t *testing.T, reason finding.Reason, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			findings, skipped := s.review(t, reason)
			var got []string
			for _, found := range findings {
				got = append(got, summary(found))
			}
			assert.Equal(t, s.want, got)
			assert.Equal(t, s.unreadable != "", skipped, "whether the rule was skipped")
			if len(findings) == 0 {
				return
			}
			assert.Contains(t, findings[0].Message, s.says)
			for _, found := range findings {
				title := found.Object.String()
				if slices.Contains(keysOf(s.applied), found.Object) {
					s.applied = s.applied.with(title, ignoring("Other, "+string(reason)))
				} else {
					s.live = s.live.with(title, ignoring(string(reason)))
				}
			}
			findings, _ = s.review(t, reason)
			assert.Empty(t, findings, "with the annotation")
		})
	}
}

func (s scenario) review(t *testing.T, reason finding.Reason) (_ []finding.Finding, skipped bool) {
	change := Change{Live: partial{graph.Indexed(graph.NewSet(s.live...)), s.unreadable}, Applied: s.applied}
	change.Manifests = map[graph.Key]*unstructured.Unstructured{}
	for _, manifest := range s.applied.and(s.manifests) {
		change.Manifests[graph.KeyOf(manifest)] = manifest
	}
	for _, title := range s.deleted {
		change.Deleted = append(change.Deleted, graph.KeyOf(s.live.get(title)))
	}
	report := Review(t.Context(), change)
	return slices.DeleteFunc(report.Findings, func(f finding.Finding) bool { return f.Reason != reason }),
		slices.ContainsFunc(report.Skipped, func(skip Skip) bool { return skip.Reason == reason && errors.Is(skip.Err, errForbidden) })
}
