package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/test/lab"
)

// samples are the values of one scrape, by series.
type samples map[string]float64

// scrape labels each series with its target, and adds "up", as Prometheus does.
func (s *sandbox) scrape(job, url string) samples {
	_, body, err := fetch(must(rest.HTTPClientFor(env.Config)), url)
	require.NoError(s.t, err)
	found := samples{}
	for line := range strings.Lines(body + "up 1\n") {
		if line[0] != '#' {
			space := strings.LastIndex(line, " ")
			name, labels, _ := strings.Cut(strings.TrimSuffix(line[:space], "}"), "{")
			found[fmt.Sprintf(`%s{job=%q,instance=%[2]q,%s}`, name, job, labels)] = must(strconv.ParseFloat(strings.TrimSpace(line[space:]), 64))
		}
	}
	return found
}

func (s *sandbox) scrapeAPIServer() samples { return s.scrape("apiserver", env.Config.Host+"/metrics") }

var (
	// A word in a query is a metric unless it is a keyword, a function, or in a list of labels.
	queryWord   = regexp.MustCompile(`\b(?:by|on) \([^)]*\)|\b([a-z][a-z0-9_]+)(\{[^}]*\}|\()?`)
	keywords    = []string{"", "and", "or", "unless", "offset"}
	groupLabels = regexp.MustCompile(`\bby \(([^)]*)\)`)
)

// evidenceFor gives queries that find each series that query selects, and each label that it groups by.
func evidenceFor(query string) (metrics, queries []string) {
	query = strings.ReplaceAll(query, " by (", "(by (")
	for _, word := range queryWord.FindAllStringSubmatch(query, -1) {
		if !slices.Contains(keywords, word[1]) && word[2] != "(" {
			metrics, queries = append(metrics, word[1]), append(queries, word[0])
		}
	}
	for _, group := range groupLabels.FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(group[1], ", ") {
			queries = append(queries, fmt.Sprintf(`%s{%s!=""}`, metrics[0], label))
		}
	}
	return metrics, queries
}

// series holds each series of metrics at its first value for 14 minutes, and then at
// its last for two, so that one that is new has a rate too.
func series(metrics []string, first, last samples) (input []map[string]string) {
	for series, value := range last {
		if name, _, _ := strings.Cut(series, "{"); slices.Contains(metrics, name) {
			start := "_"
			if earlier, found := first[series]; found {
				start = strconv.FormatFloat(earlier, 'f', -1, 64)
			}
			end := strconv.FormatFloat(value, 'f', -1, 64)
			input = append(input, map[string]string{"series": series, "values": strings.Repeat(start+" ", 14) + end + " " + end})
		}
	}
	return input
}

func TestTheAlertsAndTheDashboardWorkOnRealMetrics(t *testing.T) {
	long(t)
	s := alone(t)
	apiServerBefore := s.scrapeAPIServer()
	restart := s.stop(lab.Capiguard)
	s.given(shop().with(kcpTemplate, badKey))
	restart()
	oursBefore := s.scrape("capiguard", metricsURL())
	s.edit(md, tier("batch")).allowed()
	s.edit(md, unbilledMD).refused()
	s.given(manifests{s.metal().workers("of-an-unknown-kind")})
	s.await(md.named("of-an-unknown-kind"), admissible, "Unknown", "Unchecked")
	s.given(manifests{copyOf(cluster, "second")})
	s.await(cluster.named("second"), specConsistent, "False", "ReferenceTaken")
	s.await(kcp, convergence.ConditionType, "False", "Blocked")
	var ours samples
	s.eventually("the leader has counted them", func(c *assert.CollectT) {
		assert.Positive(c, s.metric("capiguard_conditions{", "Unchecked"))
		assert.Positive(c, s.metric("capiguard_conditions{", "Blocked"))
		ours = s.scrape("capiguard", metricsURL())
	})
	for series := range ours {
		if strings.HasPrefix(series, "capiguard_") {
			assert.NotRegexp(t, s.ns+"|shop|example.com", series, "no label names an object")
		}
	}

	shipped := shippedIn("monitoring")
	field := func(kind, name, path string) gjson.Result {
		for _, object := range shipped {
			if object.GetKind() == kind && object.GetName() == name {
				return gjson.GetBytes(must(object.MarshalJSON()), path)
			}
		}
		return gjson.Result{}
	}
	rules := field("PrometheusRule", "capiguard", "spec")
	dashboard := field("ConfigMap", "capiguard-dashboard", `data.capiguard\.json`).Str
	require.True(t, gjson.Valid(dashboard))
	alerts := rules.Get("groups.#.rules.#.expr|@flatten").Array()
	panels := gjson.Get(strings.ReplaceAll(dashboard, "$__rate_interval", "5m"), "panels.#.targets.#.expr|@flatten").Array()
	require.NotEmpty(t, alerts)
	require.NotEmpty(t, panels)

	// Each of these must find something.
	queries := []string{
		`ALERTS{alertname="CapiguardWebhookSkipped", alertstate="firing", name="history.capiguard.io"}`,
		`ALERTS{alertname="CapiguardWebhookSkipped", alertstate="firing", name="templates.preflight.capiguard.io"}`,
		`absent(ALERTS{alertname=~"Capiguard(Down|NoLeader|SkipsNotWatched|CertificateExpiring)"})`,
	}
	var metrics []string
	for _, query := range slices.Concat(alerts, panels) {
		used, evidence := evidenceFor(query.Str)
		require.NotEmpty(t, used, query.Str)
		metrics, queries = append(metrics, used...), append(queries, evidence...)
	}
	for _, panel := range panels {
		queries = append(queries, panel.Str)
	}
	s.assertFound(rules.Raw, slices.Concat(series(metrics, apiServerBefore, s.scrapeAPIServer()), series(metrics, oursBefore, ours)), queries)
}

// assertFound has promtool run each query at the end of a timeline.
func (s *sandbox) assertFound(rules string, input []map[string]string, queries []string) {
	var checks []map[string]any
	for _, query := range queries {
		checks = append(checks, map[string]any{
			"expr": "count(" + query + ") > bool 0", "eval_time": "15m", "exp_samples": []map[string]any{{"labels": "{}", "value": 1}},
		})
	}
	promtool, err := lab.Promtool(s.t.Context(), os.Stderr)
	require.NoError(s.t, err)
	cmd := s.command(promtool, "test", "rules", "tests.yaml")
	cmd.Dir = s.t.TempDir()
	require.NoError(s.t, os.WriteFile(filepath.Join(cmd.Dir, "rules.yaml"), []byte(rules), 0o600))
	require.NoError(s.t, os.WriteFile(filepath.Join(cmd.Dir, "tests.yaml"), must(yaml.Marshal(map[string]any{
		"rule_files": []string{"rules.yaml"},
		"tests":      []map[string]any{{"interval": "1m", "input_series": input, "promql_expr_test": checks}},
	})), 0o600))
	s.run(cmd).exits(0, "SUCCESS")
}
