package compat

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/yaml"
)

var metrics = promise{
	name:   "the metrics and their labels",
	broken: nothingLost(documentedMetrics),
	sabotage: []edit{
		{"docs/reference.md", "| counter | `answer`, `webhook` |", "| gauge | `answer` |"},
		{"docs/reference.md", "`admission` or `background`", "`admission`"},
	},
	noticed: []string{
		"capiguard_admission_answers_total is a counter",
		"capiguard_admission_answers_total has the label webhook",
		"the label origin can be background",
	},
}

var (
	metricRow = regexp.MustCompile("(?m)^\\| `(capiguard_\\w+)` \\| (\\w+) \\|([^|]*)\\|")
	labelRow  = regexp.MustCompile("(?m)^\\| `(\\w+)`[^|]*\\|([^|]*)\\|$")
	quoted    = regexp.MustCompile("`([^`]+)`")
)

// documentedMetrics reads the reference. In each version, a test of the package
// metrics holds its table of metrics equal to what the server registers.
func documentedMetrics(t *testing.T, tr tree) offer {
	_, section, _ := strings.Cut(tr.read(t, "docs/reference.md"), "\n## Metrics\n")
	facts := offer{}
	for _, row := range metricRow.FindAllStringSubmatch(section, -1) {
		facts.Insert(row[1] + " is a " + row[2])
		for _, label := range quoted.FindAllStringSubmatch(row[3], -1) {
			facts.Insert(row[1] + " has the label " + label[1])
		}
	}
	for _, row := range labelRow.FindAllStringSubmatch(section, -1) {
		for _, value := range quoted.FindAllStringSubmatch(row[2], -1) {
			facts.Insert("the label " + row[1] + " can be " + value[1])
		}
	}
	return facts
}

var webhookPaths = promise{
	name:     "the webhooks and their paths",
	broken:   nothingLost(configuredWebhooks),
	sabotage: []edit{{"config/webhook/manifests.yaml", "path: /preflight/owners", "path: /owners"}},
	noticed:  []string{"the ValidatingWebhookConfiguration capiguard has owners.preflight.capiguard.io at /preflight/owners"},
}

// configuredWebhooks reads the configurations that the integration tests run the server under.
func configuredWebhooks(t *testing.T, tr tree) offer {
	facts := offer{}
	for manifest := range strings.SplitSeq(tr.read(t, "config/webhook/manifests.yaml"), "\n---\n") {
		// A mutating configuration has the same fields, as far as they are read here.
		var c admissionv1.ValidatingWebhookConfiguration
		require.NoError(t, yaml.Unmarshal([]byte(manifest), &c))
		for _, webhook := range c.Webhooks {
			facts.Insert("the " + c.Kind + " " + c.Name + " has " + webhook.Name + " at " + *webhook.ClientConfig.Service.Path)
		}
	}
	return facts
}
