package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/report"
)

// verdictsOf is a report without what only one of an online and an offline run has: what was skipped, and the words of a schema.
func verdictsOf(out report.Report) (lines []string) {
	add := func(title string, findings []finding.Finding) {
		for _, f := range findings {
			lines = append(lines, fmt.Sprint(title, ": ", f.Severity, " ", f.Reason, " at ", f.Location))
		}
	}
	add("the input", out.Findings)
	for _, o := range out.Objects {
		lines = append(lines, fmt.Sprint(o.Title(), " ", o.Verdict, " ", string(must(json.Marshal(o.Change)))))
		add(o.Title(), o.Findings)
	}
	return append(lines, string(must(json.Marshal(out.Plan))))
}

// servedCRDs writes those of Cluster API and the provider to a file.
func servedCRDs(t *testing.T) string {
	list := capi.NewList(capi.CRD)
	require.NoError(t, env.Client.List(t.Context(), list))
	var text []byte
	for _, crd := range list.Items {
		crd.SetManagedFields(nil)
		if strings.HasSuffix(crd.GetName(), capi.Cluster.Group) {
			text = append(text, must(crd.MarshalJSON())...)
		}
	}
	path := filepath.Join(t.TempDir(), "crds.json")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

func TestOfflineAndOnlineAgree(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	base := slices.Concat(living().with(kcp, replicas(1)).with(md, zoned("zone-a")), livingTopology(), manifests{healthCheckOf("workers")})
	s.kubectl(base.templatesFirst(), "apply").exits(0)
	for _, name := range []string{"shop", "depot"} {
		s.plugin("status cluster/" + name + " --wait --timeout=" + patience.String()).exits(0)
	}
	crds, asCI := servedCRDs(t), s.asCI()

	inTemplate := func(fields string) string { return `spec: {template: {spec: {` + fields + `}}}` }
	inKubeadm := func(fields string) string { return `spec: {kubeadmConfigSpec: {` + fields + `}}` }
	versions := func(version string) manifests {
		return base.with(kcp, `spec: {version: `+version+`}`).with(md, inTemplate("version: "+version))
	}
	rotated := func(fields string) manifests {
		return append(base.without(mdTemplate).with(md, pointMD("next")), copyOf(mdTemplate, "next", inTemplate(fields)))
	}
	upgradedTopology := base.with(depot, `spec: {topology: {version: v1.35.0}}`)
	kubeletArg := inTemplate(`joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: max-pod, value: "50"}]}}`)
	oldHealthCheck := patched(healthCheckOf("workers"), `{apiVersion: cluster.x-k8s.io/v1beta1, spec: {nodeStartupTimeout: 20m}}`)

	for name, test := range map[string]struct {
		after manifests
		// finds is the gravest finding, or "". NeedsCRDs says that only a schema finds it.
		finds     string
		needsCRDs bool
	}{
		"a label":                       {after: base.with(md, tier("batch"))},
		"a scale":                       {after: base.with(md, replicas(5)).with(kcp, replicas(3))},
		"a dropped field":               {after: base.with(md, zoned("null"))},
		"a new template":                {after: rotated("instanceType: m7i.large")},
		"a command":                     {after: base.with(kcp, inKubeadm("preKubeadmCommands: [sync]"))},
		"a restart":                     {after: base.with(md, `spec: {rollout: {after: "2099-01-01T00:00:00Z"}}`)},
		"an upgrade":                    {after: versions("v1.34.4")},
		"a new cluster":                 {after: slices.Concat(base, asAnnex(shop()))},
		"a removed pool":                {after: base.without(md, mdTemplate, configTemplate, healthCheck)},
		"a health check in v1beta1":     {after: append(base.without(healthCheck), oldHealthCheck)},
		"a forced replacement":          {after: base.with(md, annotated("argocd.argoproj.io/sync-options", "Force=true,Replace=true"))},
		"a variable":                    {after: base.with(depot, throughput(300))},
		"an edit of a class's template": {after: base.with(classWorkers, inTemplate("ntp: {enabled: false}"))},
		"an upgraded topology":          {after: upgradedTopology},
		"a renamed pool of a topology":  {after: base.with(depot, pools(`{class: general, name: pool-b, replicas: 2}`))},
		"a deferred upgrade": {after: upgradedTopology.with(depot,
			pools(`{class: general, name: pool-a, replicas: 1, metadata: {annotations: {topology.cluster.x-k8s.io/defer-upgrade: ""}}}`)),
			finds: "warning VersionSkew"},
		"dropped replicas":           {after: base.with(md, `spec: {replicas: null}`), finds: "warning ReplicasDropped"},
		"a pause":                    {after: base.with(cluster, pausedCluster).with(md, replicas(3)), finds: "warning Paused"},
		"an edited template":         {after: base.with(configTemplate, inTemplate("preKubeadmCommands: [a]")), finds: "warning TemplateEdited"},
		"a skipped minor version":    {after: versions("v1.36.0"), finds: "error Rejected"},
		"a downgrade":                {after: versions("v1.33.4"), finds: "error Downgrade"},
		"workers that are ahead":     {after: base.with(md, workersAhead), finds: "error VersionSkew"},
		"a field of v1beta1":         {after: base.with(kcp, `spec: {rolloutBefore: {certificatesExpiryDays: 30}}`), finds: "error Rejected"},
		"a label that is not valid":  {after: base.with(md, `metadata: {labels: {team: "a b"}}`), finds: "error Rejected"},
		"negative replicas":          {after: base.with(md, replicas(-2)), finds: "error Rejected"},
		"a missing template":         {after: base.with(md, pointMD("shop-wrokers")), finds: "error TemplateNotFound"},
		"a template that is in use":  {after: base.without(kcpTemplate), finds: "error TemplateInUse"},
		"a removed cluster":          {after: base.only(), finds: "error ClusterDeleted"},
		"a runaway selector":         {after: append(slices.Clip(base), copyOf(md, "copy", runawaySelector)), finds: "error SelectorRunaway"},
		"a misspelt flag":            {after: base.with(classWorkers, kubeletArg), finds: "error WillNotStart"},
		"a topology's downgrade":     {after: base.with(depot, `spec: {topology: {version: v1.34.2}}`), finds: "error Rejected"},
		"a pool of no class":         {after: base.with(depot, pools(`{class: other, name: pool-a}`)), finds: "error Rejected"},
		"a missing variable":         {after: base.with(depot, `spec: {topology: {variables: null}}`), finds: "error InvalidVariables"},
		"a provider's unknown field": {after: rotated("instanceTyp: m7i.large"), finds: "error Rejected", needsCRDs: true},
		"a value outside an enum":    {after: rotated("tenancy: shared"), finds: "error Rejected", needsCRDs: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := &sandbox{t: t, ns: s.ns}
			files := repository{"old.yaml": base.String(), "new.yaml": test.after.String()}
			check := func(args ...string) run {
				return s.checkIn(files, append(args, "-f", "new.yaml", "--base-file", "old.yaml", "-o", "json")...)
			}
			online := check(asCI)
			if test.finds == "" {
				online.exits(0)
			} else {
				assert.Contains(t, online.reasons(), test.finds)
			}

			// The topology controller's names are random.
			random := regexp.MustCompile(`(depot(-pool-a)?)-\w{5}\b`)
			steady := func(r run) string { return random.ReplaceAllString(strings.Join(verdictsOf(r.report()), "\n"), "$1") }
			assert.Equal(t, steady(online), steady(check("--offline", "--crds", crds).exits(online.code)), "with CRDs")
			if test.needsCRDs {
				check("--offline").exits(0, "the schemas of AWS")
			} else {
				assert.Equal(t, steady(online), steady(check("--offline").exits(online.code)))
			}
		})
	}

	// The provider's webhook is what only a management cluster has.
	slow := rotated("rootVolume: {throughput: 50}")
	s.pullRequest(base, slow).exits(1, "throughput must be between")
	s.pullRequest(base, slow, "--offline").exits(0, "not tried: admission policies, providers' webhooks")
}
