package rules

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
)

func TestAWriteIsToldOnlyOfWhatItBringsIn(t *testing.T) {
	skewed, runaway := classic.with(md, workersAt("v1.35.0")), selecting("cluster.x-k8s.io/deployment-name", "other")
	moving := classic.with(shop, pause).without(md)
	for _, test := range []struct {
		name                  string
		live, stored, written objects
		want                  []finding.Reason
	}{
		{"an edit brings in a skew", classic, classic.just(md), skewed.just(md), []finding.Reason{VersionSkew}},
		{"so can a creation", classic.without(md), nil, skewed.just(md), []finding.Reason{VersionSkew}},
		{"an unrelated edit does not", skewed, skewed.just(md), skewed.just(md, replicas(3)), nil},
		{"the stored object counts, and not the cache's copy", classic, skewed.just(md), skewed.just(md, replicas(3)), nil},
		{"an upgrade leaves other objects behind", classic, classic.just(kcp), classic.just(kcp, versionAt("v1.35.0")),
			[]finding.Reason{VersionSkew}},
		{"a creation may come before its partner", nil, nil, classic.just(shop), nil},
		{"an edit that points at nothing is told", classic, classic.just(shop), classic.just(shop, `spec: {controlPlaneRef: {name: none}}`),
			[]finding.Reason{ReferenceNotFound}},
		{"a creation takes another's objects", classic, nil, classic.just(shop, named("annex")), []finding.Reason{
			ReferenceTaken, ReferenceTaken,
		}},
		{"a move brings its skew along in silence", moving, nil, skewed.just(md), nil},
		{"but no runaway", moving, nil, classic.just(md, runaway), []finding.Reason{SelectorRunaway}},
		{"a deletion takes a template in use", classic, classic.just(mdTemplate), nil, []finding.Reason{TemplateInUse}},
		{"no Secret is asked for", classic, classic.just(md), classic.just(md, machines(`{bootstrap: {dataSecretName: data}}`)), nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			report := Write(t.Context(), partial{graph.NewSet(test.live...), "Secret"}, append(test.stored, nil)[0], append(test.written, nil)[0])
			assert.Equal(t, test.want, reasonsIn(report))
			assert.Empty(t, report.Skipped)
		})
	}
}

func TestAClusterAtRestReportsItsMembersWithErrorsFirst(t *testing.T) {
	live := classic.with(shop, zones).with(md, workersAt("v1.35.0"), machines(`{failureDomain: zone-q}`)).without(awsCluster).
		and(healthCheck("shop", `{pool: none}`), pool.just("MachinePool spot", workersAt("v1.33.0")), pool[1:], classy)
	report := Cluster(t.Context(), graph.NewSet(live...), namespace, "shop")
	assert.Equal(t, []finding.Reason{ReferenceNotFound, VersionSkew, HealthCheckMatchesNothing, UnknownFailureDomain}, reasonsIn(report))
	for _, found := range report.Findings {
		assert.Equal(t, "shop", found.Cluster)
	}
	assert.Empty(t, Cluster(t.Context(), graph.NewSet(live...), namespace, "depot"))
}

func TestATopologysObjectsAreSilencedOnItsCluster(t *testing.T) {
	live := classy.with(depot, zones).with(depotMD, machines(`{failureDomain: zone-q}`))
	assert.Len(t, Cluster(t.Context(), graph.NewSet(live...), namespace, "depot").Findings, 1)
	assert.Empty(t, Cluster(t.Context(), graph.NewSet(live.with(depot, ignoring("UnknownFailureDomain"))...), namespace, "depot"))
}

func TestRejected(t *testing.T) {
	failed := func(generation int, message string) objects {
		return classy.with(depot, `metadata: {generation: 2}`,
			fmt.Sprintf(`status: {conditions: [{type: TopologyReconciled, status: "False", reason: ReconcileFailed,
  observedGeneration: %d, message: %q}]}`, generation, message))
	}
	const denial = `admission webhook "a" denied the request: no`
	for _, test := range []struct {
		name string
		live objects
		want []finding.Reason
	}{
		{"the topology controller was refused", failed(2, denial), []finding.Reason{Rejected}},
		{"it was refused a creation", failed(2, "failed to create KubeadmControlPlane.cluster.x-k8s.io: FieldValueForbidden: spec.replicas: no"),
			[]finding.Reason{Rejected}},
		{"it was refused an earlier spec", failed(1, denial), nil},
		{"it could not reach a webhook", failed(2, "failed calling webhook: connection refused"), nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			assert.Equal(t, test.want, reasonsIn(Cluster(t.Context(), graph.NewSet(test.live...), namespace, "depot")))
		})
	}
}

func TestGraceRunsFromTheLatestEditOfEitherSpec(t *testing.T) {
	live := classic.with(md, workersAt("v1.35.0"), `metadata: {creationTimestamp: "2026-01-01T00:00:00Z"}`).with(kcp,
		`metadata: {managedFields: [
  {time: "2026-01-01T00:01:00Z", fieldsV1: {"f:spec": {}}},
  {time: "2026-01-01T00:02:00Z", fieldsV1: {"f:metadata": {}}},
  {time: "2026-01-01T00:03:00Z", fieldsV1: {"f:spec": {}}, subresource: scale}]}`)
	findings := Cluster(t.Context(), graph.NewSet(live...), namespace, "shop").Findings
	require.Len(t, findings, 1)
	assert.Equal(t, "00:01:11", findings[0].GraceEnds.UTC().Format(time.TimeOnly))
}

// counting is a graph.Reader that counts the objects that it hands out.
type counting struct {
	graph.Reader
	served *int
}

func (c counting) List(ctx context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error) {
	found, err := c.Reader.List(ctx, kind, namespace)
	*c.served += len(found)
	return found, err
}

func (c counting) Referrers(ctx context.Context, kind schema.GroupKind, target graph.Key) ([]*unstructured.Unstructured, error) {
	found, err := c.Reader.Referrers(ctx, kind, target)
	*c.served += len(found)
	return found, err
}

// fleetOf is n sound clusters in one namespace.
func fleetOf(n int) (fleet objects) {
	for _, object := range classic.and(healthCheck("shop", `{pool: workers}`).just("MachineHealthCheck health", named("shop"))) {
		text := string(must(object.MarshalJSON()))
		for i := range n {
			copied := &unstructured.Unstructured{}
			must(0, copied.UnmarshalJSON([]byte(strings.ReplaceAll(text, "shop", fmt.Sprint("shop", i)))))
			fleet = append(fleet, copied)
		}
	}
	return fleet
}

func TestTheWorkGrowsInStepWithAFleetInOneNamespace(t *testing.T) {
	served := func(clusters int) (n int) {
		fleet := fleetOf(clusters)
		require.Empty(t, Review(t.Context(), Change{Live: counting{graph.NewSet(fleet...), &n}, Applied: fleet}))
		return n
	}
	assert.Equal(t, 10*served(5), served(50))
}

func BenchmarkReviewOfAThousandClusters(b *testing.B) {
	fleet := fleetOf(1000)
	for b.Loop() {
		require.Empty(b, Review(b.Context(), Change{Live: graph.NewSet(fleet...), Applied: fleet}))
	}
}

func TestEveryReasonHasItsEntryInTheDocs(t *testing.T) {
	page := string(must(os.ReadFile("../../docs/rules.md")))
	var documented []finding.Reason
	for _, section := range strings.Split(page, "\n### ")[1:] {
		title, text, _ := strings.Cut(section, "\n")
		documented = append(documented, finding.Reason(title))
		assert.Regexp(t, "(?s)```.*\\*\\*Cure\\.\\*\\*.*\\*\\*Silence\\*\\*", text, title)
	}
	assert.ElementsMatch(t, Reasons(), documented)
}
