package check

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/manifest"
)

func objectOf(t *testing.T, text string) *unstructured.Unstructured {
	return inputOf(t, map[string]string{"": text}).Documents[0].Object
}

func TestWhichObjectsChangeWhatIsRendered(t *testing.T) {
	object := func(version, kind, name, rest string) string {
		return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, annotations: {}}, %s}", version, kind, name, rest)
	}
	repository := map[string]string{
		"release": object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "release",
			"spec: {x: 1, chartRef: {kind: OCIRepository, name: chart}, "+
				"valuesFrom: [{kind: ConfigMap, name: values}, {kind: Secret, name: sealed}]}"),
		"flux": object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux",
			"spec: {x: 1, postBuild: {substituteFrom: [{kind: Secret, name: variables}]}}"),
		"app":       object("argoproj.io/v1alpha1", "Application", "app", "spec: {x: 1}"),
		"apps":      object("argoproj.io/v1alpha1", "ApplicationSet", "apps", "spec: {x: 1}"),
		"chart":     object("source.toolkit.fluxcd.io/v1", "OCIRepository", "chart", "spec: {x: 1}"),
		"values":    object("v1", "ConfigMap", "values", "data: {x: 1}"),
		"variables": object("v1", "Secret", "variables", "stringData: {x: 1}"),
		"sealed":    object("bitnami.com/v1alpha1", "SealedSecret", "sealed", "spec: {x: 1}"),
		"unread":    object("v1", "ConfigMap", "unread", "data: {x: 1}"),
		"web":       object("apps/v1", "Deployment", "web", "spec: {x: 1}"),
	}
	changed := func(edit func(name, text string) string) (found []string) {
		now := map[string]string{}
		for name, text := range repository {
			now[name] = edit(name, text)
		}
		for _, change := range (&Run{Namespace: "home"}).renderChanges(inputOf(t, repository).Documents, inputOf(t, now).Documents) {
			found = append(found, change.changed.Object.GetName()+">"+change.renderers[0].Object.GetName())
		}
		return found
	}
	replacing := func(oldNew ...string) func(_, text string) string {
		return func(_, text string) string { return strings.NewReplacer(oldNew...).Replace(text) }
	}
	renderers := []string{"release>release", "flux>flux", "app>app", "apps>apps"}

	withTheirInputs := append([]string{"chart>release", "values>release", "sealed>release", "variables>flux"}, renderers...)
	assert.ElementsMatch(t, withTheirInputs, changed(replacing("x: 1", "x: 2")))
	assert.ElementsMatch(t, renderers, changed(func(_, _ string) string { return "" }), "all are deleted")
	assert.Empty(t, changed(replacing(annotated...)), "metadata renders nothing")
	assert.Empty(t, changed(replacing("x: 1", "x: 2", "annotations: {}", "annotations: {capiguard.io/ignore: NotRendered}")))
}

func TestWhichHelmReleasesMayHaveMadeALiveObject(t *testing.T) {
	release := objectOf(t, "{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: shop}, "+
		"spec: {targetNamespace: target}}")
	for metadata, want := range map[string]bool{
		"namespace: home": false,
		"namespace: home, managedFields: [{manager: helm-controller}]":        true,
		"namespace: target, labels: {app.kubernetes.io/managed-by: Helm}":     true,
		"namespace: far, labels: {helm.toolkit.fluxcd.io/name: shop}":         true,
		"namespace: far, annotations: {meta.helm.sh/release-namespace: home}": true,
		"namespace: far, annotations: {meta.helm.sh/release-namespace: far}":  false,
	} {
		live := objectOf(t, "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {"+metadata+"}}")
		assert.Equal(t, want, isAppliedByHelm(live) && helmObjects{live}.mayBeOf(graph.KeyAt("home", capi.RefTo(release)), release), metadata)
	}
}

func TestAFileOfHelmsThatIsNamedOutrightGetsAdvice(t *testing.T) {
	problem := manifest.Problem{Location: finding.Location{File: "shop/values-prod.yaml"}, Message: "no"}
	out := Unreadable(&manifest.Input{Problems: []manifest.Problem{problem}})
	assert.Contains(t, out.Findings[0].Message, "helm template")
}
