package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const helmRelease = `{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: annex},
  spec: {values: {version: v1.34.3}}}`

func upgraded(text string) string { return strings.ReplaceAll(text, "v1.34.3", "v1.37.0") }

func TestAChangedFileThatWasNotRenderedIsNeverGreen(t *testing.T) {
	s := parallel(t)
	s.given(shop())
	before := repository{
		"clusters/shop.yaml": shop().String(), "clusters/kustomization.yaml": "resources: [shop.yaml]",
		"clusters/annex/values.yaml": "version: v1.34.3", "classes/standard.yaml": topology().without(depot).String(),
	}
	check := func(edits repository, args ...string) run {
		return s.changeOfFiles(before, edits, append(args, "-f", "clusters", "-R")...)
	}
	values, dropped := repository{"clusters/annex/values.yaml": "version: v1.37.0"}, repository{"clusters/kustomization.yaml": "resources: []"}

	for name, test := range map[string]struct {
		edits repository
		words []string
	}{
		"values":        {values, []string{"clusters/annex/values.yaml:1: ", "helm template", "--exclude clusters/annex/values.yaml"}},
		"kustomization": {dropped, []string{"with -k clusters"}},
		"class outside": {
			repository{"classes/standard.yaml": strings.Replace(before["classes/standard.yaml"], "m6i.large", "m6i.xlarge", 1)},
			[]string{"classes/standard.yaml:1: ", "outside the paths that were checked"},
		},
	} {
		assert.NotContains(t, check(test.edits).exits(3, test.words...).stdout, "does not reach", name)
	}
	assert.Equal(t, []string{"unchecked NotRendered"}, check(values, "-o", "json").reasons())
	check(values, "--exclude", "clusters/annex").exits(0, "that --exclude names: clusters/annex/values.yaml", "does not reach")
	check(repository{"clusters/README.md": "Ours"}).exits(0, "does not reach")
	s.changeOfFiles(before, repository{"clusters/kustomization.yaml": "{resources: [], namePrefix: a}"}, "-k", "clusters").
		exits(1, "this change deletes Cluster shop")
}

func TestAChangedHelmReleaseIsNotGreenWhereHelmMakesClusters(t *testing.T) {
	s := parallel(t)
	s.given(shop())
	asCI := s.asCI()
	// Releases are looked for in every namespace, so no other test may label an object with this name.
	release := strings.Replace(helmRelease, "annex", "outpost", 1)
	before := repository{"shop.yaml": shop().String(), "outpost.yaml": release}
	check := func(name, text string, args ...string) run {
		return s.changeOfFiles(before, repository{name: text}, append(args, asCI, "-f", ".")...)
	}

	check("outpost.yaml", upgraded(release)).exits(0, "does not reach")
	check("new.yaml", strings.Replace(release, "outpost", "new", 1)).exits(3, "HelmRelease new changed")

	s.edit(mdTemplate, `metadata: {labels: {helm.toolkit.fluxcd.io/name: outpost}}`).allowed()
	check("outpost.yaml", upgraded(release)).exits(3, "helm template", "--exclude outpost.yaml", "capiguard.io/ignore: NotRendered")
	check("outpost.yaml", "").exits(3, "HelmRelease outpost is deleted")
	check("outpost.yaml", "", "--prune=false").exits(0)
	check("outpost.yaml", strings.Replace(upgraded(release), "outpost", "outpost, annotations: {capiguard.io/ignore: NotRendered}", 1)).
		exits(0)
}

func TestInputThatIsAllForARendererSaysHowToRenderIt(t *testing.T) {
	s := parallel(t)
	chart := repository{"Chart.yaml": "apiVersion: v2", "values.yaml": "version: v1.34.3"}

	s.checkIn(chart, "-f", ".").exits(2, "helm template")
	s.check(verbatim(`{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: a}}`)).exits(2, "what Argo CD makes")
	s.check(verbatim(`{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: a}}`)).exits(2, "flux build")
	s.changeOfFiles(chart, repository{"values.yaml": upgraded(chart["values.yaml"])}, "-f", ".").exits(3, "helm template")
}

func TestWhatMayMakeClustersFromAfarIsNotGreen(t *testing.T) {
	s := parallel(t)
	s.given(shop())
	s.edit(cluster, `metadata: {labels: {helm.toolkit.fluxcd.io/name: annex}}`).allowed()
	object := func(apiVersion, kind, name, spec string) string {
		return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}}", apiVersion, kind, name, spec)
	}
	flux := func(name string) string {
		return object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, "prune: true, path: ./"+name)
	}
	crd := func(name string) string {
		return object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, "")
	}
	before := repository{
		"clusters/shop.yaml":  shop().String(),
		"clusters/app.yaml":   object("argoproj.io/v1alpha1", "Application", "a", "sources: [{helm: {valueFiles: [$v/envs/prod.yaml]}}]"),
		"clusters/crd.yaml":   crd("clusters.cluster.x-k8s.io"),
		"clusters/crd2.yaml":  crd("machines.cluster.x-k8s.io"),
		"clusters/claim.yaml": object("kro.run/v1alpha1", "WorkloadCluster", "a", ""),
		"clusters/env.yaml":   object("example.com/v1", "Environment", "a", "version: v1.34.3"),
		"clusters/db.yaml":    object("postgresql.cnpg.io/v1", "Cluster", "a", ""),
		"envs/prod.yaml":      "size: 1", "envs/values.yaml": "version: v1.34.3", "web/values.yaml": "version: v1.2.3", "web/make.sh": "make",
		"apps/annex.yaml": helmRelease, "apps/web.yaml": strings.Replace(helmRelease, "annex", "web", 1),
		"flux/clusters.yaml": flux("clusters"), "flux/apps.yaml": flux("apps"),
	}
	for name, test := range map[string]struct {
		file, text string
		code       int
		says       string
	}{
		"values that an Application names":  {"envs/prod.yaml", "size: 2", 3, "Application a names it"},
		"values with a cluster's version":   {"envs/values.yaml", "version: v1.37.3", 3, "--exclude envs/values.yaml"},
		"the HelmRelease of a live Cluster": {"apps/annex.yaml", "", 3, "--exclude apps/annex.yaml"},
		"what applies the input":            {"flux/clusters.yaml", "", 3, "Kustomization clusters is deleted"},
		"the CRD of Clusters":               {"clusters/crd.yaml", "", 1, "--ignore ClusterDeleted"},
		"another CRD of Cluster API":        {"clusters/crd2.yaml", "", 3, "every live object of that kind"},
		"a claim for a cluster":             {"clusters/claim.yaml", "", 3, "WorkloadCluster a is deleted"},
		"a kind with a Kubernetes version":  {"clusters/env.yaml", upgraded(before["clusters/env.yaml"]), 3, "Environment a changed"},
		"an application's values":           {"web/values.yaml", "version: v1.2.4", 0, "in the manifests that were read"},
		"its script":                        {"web/make.sh", "make all", 0, "in the manifests that were read"},
		"its HelmRelease":                   {"apps/web.yaml", "", 0, "in the manifests that were read"},
		"what applies it":                   {"flux/apps.yaml", "", 0, "in the manifests that were read"},
		"an add-on's own kind of cluster":   {"clusters/db.yaml", "", 0, "does not reach"},
	} {
		s.stage(name, func(s *sandbox) {
			r := s.changeOfFiles(before, repository{test.file: test.text}, "-f", "clusters", "-R").exits(test.code, test.says)
			assert.Equal(s.t, test.says == "does not reach", strings.Contains(r.stdout, "does not reach"))
		})
	}
}
