// Package metrics defines what the server exports. Every label has a small,
// fixed set of values: none holds the name of an object.
package metrics

import (
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/install/version"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// Every counter starts at 0 for each of these values. Prometheus sees no
// increase in a series that first appears as 1, so an alert would miss it.
var (
	answers    = []string{"allowed", "warned", "refused", "failed"}
	conditions = []string{preflight.ConditionType, convergence.ConditionType, rules.ConditionType}
	effects    = []history.Effect{history.Initial, history.InPlace, history.Rollout}
	causes     = map[preflight.Verdict][]preflight.Cause{
		preflight.Admitted: {""},
		preflight.Denied:   {preflight.BySchema, preflight.ByWebhook, preflight.ByPolicy, preflight.NotATemplate},
		preflight.Unchecked: {
			preflight.TemplateNotFound, preflight.KindNotInstalled, preflight.NamespaceNotFound, preflight.NoRights,
			preflight.Quota, preflight.Timeout, preflight.WebhookDown, preflight.AboutCaller, preflight.AboutStandIn,
			preflight.WaitsForCluster, preflight.Ignored, preflight.Failed,
		},
	}
)

// Metrics are the server's own.
type Metrics struct {
	Answers         *prometheus.CounterVec
	Conditions      *prometheus.GaugeVec
	ConditionErrors *prometheus.CounterVec

	revisions  *prometheus.CounterVec
	verdicts   *prometheus.CounterVec
	probeTimes *prometheus.HistogramVec
}

// New registers the metrics. Expiry tells when the serving certificate ends.
func New(registerer prometheus.Registerer, expiry func() time.Time) *Metrics {
	factory := promauto.With(registerer)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "capiguard_certificate_expiry_timestamp_seconds",
		Help: "When the serving certificate in use expires.",
	}, func() float64 { return float64(expiry().Unix()) })
	factory.NewGauge(prometheus.GaugeOpts{
		Name:        "capiguard_build_info",
		Help:        "1 for each running replica.",
		ConstLabels: prometheus.Labels{"version": version.String()},
	}).Set(1)
	m := &Metrics{
		Answers: counter("capiguard_admission_answers_total", "Answers to admission requests.", "webhook", "answer"),
		revisions: counter("capiguard_revisions_total", "Revisions stamped, also on writes that failed later.",
			"kind", "effect", "unobserved"),
		ConditionErrors: counter("capiguard_condition_write_errors_total", "Failures to write a condition.", "condition"),
		verdicts:        counter("capiguard_verdicts_total", "Verdicts on clones.", "origin", "verdict", "cause"),
		Conditions: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "capiguard_conditions",
			Help: "Objects by the leader's latest judgement, written or not.",
		}, []string{"kind", "condition", "status", "reason"}),
		probeTimes: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "capiguard_probe_duration_seconds",
			Help:    "Time to a verdict on one clone.",
			Buckets: []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2, 3},
		}, []string{"origin"}),
	}
	for _, condition := range conditions {
		m.ConditionErrors.WithLabelValues(condition)
	}
	for _, kind := range kinds.Builtin() {
		for _, effect := range effects {
			m.revisions.WithLabelValues(kind.Kind, string(effect), "false")
			m.revisions.WithLabelValues(kind.Kind, string(effect), "true")
		}
	}
	return m
}

// AddWebhook starts the counters of the handler at path.
func (m *Metrics) AddWebhook(path string) {
	for _, answer := range answers {
		m.Answers.WithLabelValues(path, answer)
	}
}

// CountRevision counts a revision. The kind comes from a request, which anyone
// who reaches the port can send, so templates count as one kind, and so do the other kinds of providers.
func (m *Metrics) CountRevision(kind string, effect history.Effect, unobserved bool) {
	switch {
	case kinds.IsTemplate(kind):
		kind = "Template"
	case slices.Contains([]string{"Cluster", "ClusterClass", "MachineHealthCheck", "MachinePool"}, kind):
	case !slices.ContainsFunc(kinds.All(), func(known *kinds.Kind) bool { return known.Kind == kind }):
		kind = "Other"
	}
	m.revisions.WithLabelValues(kind, string(effect), strconv.FormatBool(unobserved)).Inc()
}

// Observer counts the findings of one Checker.
func (m *Metrics) Observer(origin string) func(preflight.Finding, time.Duration) {
	m.probeTimes.WithLabelValues(origin)
	for verdict, causes := range causes {
		for _, cause := range causes {
			m.verdicts.WithLabelValues(origin, string(verdict), string(cause))
		}
	}
	return func(f preflight.Finding, took time.Duration) {
		m.verdicts.WithLabelValues(origin, string(f.Verdict), string(f.Cause)).Inc()
		m.probeTimes.WithLabelValues(origin).Observe(took.Seconds())
	}
}
