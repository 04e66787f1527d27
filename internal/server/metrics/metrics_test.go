package metrics_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/server/metrics"
	"github.com/capiguard/capiguard/preflight"
)

// series gives the value of each counter and gauge, by its name and its label values.
func series(t *testing.T, registry prometheus.Gatherer) map[string]float64 {
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.Metric {
			key := family.GetName()
			for _, label := range metric.Label {
				key += " " + label.GetName() + "=" + label.GetValue()
			}
			values[key] = metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
		}
	}
	return values
}

func TestAnEventRaisesASeriesThatWasThereAsZero(t *testing.T) {
	registry := prometheus.NewRegistry()
	m := metrics.New(registry, time.Now)
	m.AddWebhook("/history")
	observe := m.Observer("admission")
	before := series(t, registry)

	observe(preflight.Finding{Verdict: preflight.Unchecked, Cause: preflight.NoRights, Kind: "AWSMachine", Detail: "shop"}, time.Millisecond)
	observe(preflight.Finding{Verdict: preflight.Admitted}, time.Millisecond)
	m.CountRevision("MachineDeployment", history.Rollout, true)
	m.Answers.WithLabelValues("/history", "failed").Inc()
	m.ConditionErrors.WithLabelValues("ControlPlaneConverged").Inc()

	after := series(t, registry)
	assert.Len(t, after, len(before))
	for _, key := range []string{
		"capiguard_verdicts_total cause=NoRights origin=admission verdict=Unchecked",
		"capiguard_verdicts_total cause= origin=admission verdict=Admitted",
		"capiguard_revisions_total effect=Rollout kind=MachineDeployment unobserved=true",
		"capiguard_admission_answers_total answer=failed webhook=/history",
		"capiguard_condition_write_errors_total condition=ControlPlaneConverged",
	} {
		assert.Contains(t, before, key)
		assert.Equal(t, []float64{0, 1}, []float64{before[key], after[key]}, key)
	}
}

func TestProvidersKindsShareOneSeriesSoThatARequestCanAddNone(t *testing.T) {
	registry := prometheus.NewRegistry()
	m := metrics.New(registry, func() time.Time { return time.Unix(1, 0) })
	want := series(t, registry)
	for _, kind := range []string{"AWSCluster", "MadeUpCluster", "MachinePool"} {
		m.CountRevision(kind, history.InPlace, false)
	}
	want["capiguard_revisions_total effect=InPlace kind=Other unobserved=false"] = 2
	want["capiguard_revisions_total effect=InPlace kind=MachinePool unobserved=false"] = 1
	assert.Equal(t, want, series(t, registry))
}

func TestTheExpiryFollowsTheCertificateInUse(t *testing.T) {
	registry, expiry := prometheus.NewRegistry(), time.Unix(100, 0)
	metrics.New(registry, func() time.Time { return expiry })
	expiry = time.Unix(200, 0)
	assert.InDelta(t, 200, series(t, registry)["capiguard_certificate_expiry_timestamp_seconds"], 0)
}

// counting is a registry that knows how many metrics it was given, with series or not.
type counting struct {
	*prometheus.Registry
	registered int
}

func (c *counting) MustRegister(collectors ...prometheus.Collector) {
	c.registered += len(collectors)
	c.Registry.MustRegister(collectors...)
}

func TestTheReferenceListsEveryMetricWithItsTypeAndLabels(t *testing.T) {
	registry := &counting{Registry: prometheus.NewRegistry()}
	m := metrics.New(registry, time.Now)
	m.AddWebhook("/history")
	m.Observer("admission")
	m.Conditions.WithLabelValues("Cluster", "MachinesAdmissible", "True", "Admitted")
	families, err := registry.Gather()
	require.NoError(t, err)
	require.Len(t, families, registry.registered, "give each metric a series above")

	var rows []string
	for _, family := range families {
		var labels []string
		for _, label := range family.Metric[0].Label {
			labels = append(labels, "`"+label.GetName()+"`")
		}
		rows = append(rows, fmt.Sprintf("| `%s` | %s | %s |", family.GetName(), strings.ToLower(family.GetType().String()),
			strings.Join(labels, ", ")))
	}
	page, err := os.ReadFile("../../../docs/reference.md")
	require.NoError(t, err)
	documented := regexp.MustCompile("(?m)^\\| `capiguard_([^|]*\\|){3}").FindAllString(string(page), -1)
	slices.Sort(documented)
	assert.Equal(t, rows, documented)

	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
}
